"""What links and pairs' labels share on a graph with types, times or edge features."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph.typed import EdgeType
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.flat_ids import flat_ids
from pyg_sage.training.model.typed.flat_inputs import input_width
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.pair_model import TypedPairModel
from pyg_sage.training.model.typed.schema import Schema
from pyg_sage.training.problems.edges import is_among
from pyg_sage.training.problems.problem import NODE_LABELS, Problem
from pyg_sage.training.problems.relations import mirrors_of, target_relation
from pyg_sage.training.settings import Settings


class TypedPairs(Problem):
    flat: FlatGraph  #: What training may see. Its horizon is the end of the training period.
    forms: list[FlatGraph]  #: Other forms of the graph, which per-node state serves too.
    until: Tensor | None = None  #: See `Schema.until`.

    def read(
        self, data: Data | HeteroData, edge_type: Any, passed: Sequence[Any] = ()
    ) -> FlatGraph:
        """All of `data`. The `passed` pairs, labels and times may be attributes of it too."""
        typed, self.notes = TypedGraph.of(data), []
        target = target_relation(typed, edge_type, may_be_new=bool(passed))
        plain = not isinstance(data, HeteroData)
        self.mirrors = mirrors_of(typed, target)
        for mirror, kind in self.mirrors.items():
            self.notes.append(f"{mirror} is not read: the model makes it by reversing {kind}.")

        def is_read(kind: Any, key: str, value: Any) -> bool:
            usual = key in NODE_LABELS or (plain and key == "side")
            return usual or kind in self.mirrors or is_among(value, passed)

        self.note_unread(typed.unread(is_read))
        whole = FlatGraph.of(typed, self._schema(typed, Settings(), target))
        self.given, self.forms = whole.messages, [whole]
        self.identity = [*typed.tensors, whole.pairs(target), whole.side]
        return whole

    def _schema(
        self, typed: TypedGraph, settings: Settings, target: EdgeType, until: Tensor | None = None
    ) -> Schema:
        schema, mirrored = typed.schema(settings, target, until), self.mirrors.values()
        edges = tuple(
            replace(edge, reverse=edge.kind[0] != edge.kind[2] or edge.kind in mirrored)
            for edge in schema.edges
            if edge.kind not in self.mirrors
        )
        return replace(schema, edges=edges, mirrors=tuple(self.mirrors))

    def check(self, candidates: Sequence[Settings], metric: Metric) -> None:
        super().check(candidates, metric)
        if not self.flat.schema.has_columns and any(s.scaling != "none" for s in candidates):
            raise ValueError("scaling needs features, but the graph has no x and no edge_attr")

    def shape(self, settings: Settings) -> Shape:
        flat = self.flat
        schema = self._schema(flat.typed, settings, flat.target, flat.horizon)
        span = flat.typed.span(flat.now if flat.horizon is None else flat.horizon)
        until = None if self.until is None else self.until.item()
        names = (form.fingerprint for form in self.forms)
        return replace(
            Shape.of(settings, flat.messages, names, self.target),
            num_features=input_width(schema) * settings.use_features,
            two_sided=flat.side is not None,
            schema=replace(schema, span=span, until=until),
        )

    def new_model(
        self, settings: Settings, shape: Shape, labels: Tensor | None = None
    ) -> TypedPairModel:
        model, typed, start = TypedPairModel(settings, shape), self.flat.typed, self.start
        typed.check(model.schema)
        model.moments.fit(typed, self.flat.horizon)
        model.fit_inputs(graph := model.flattened(self.flat))
        if start.init is not None:
            start.transfer(model, graph, flat_ids(typed, model.schema, start.init.shape, start.ids))
        return model
