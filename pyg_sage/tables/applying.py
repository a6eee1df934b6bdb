"""A model on a graph of tables, whichever form the graph has."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.tables.building.examples import Examples
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.typed.pair_model import TypedPairModel

_MOMENTS = 64  # For pairs, each takes a pass over the graph.


@dataclass
class Applied:
    model: Model
    graph: TableGraph
    rows: Any = None  #: The `ids` that the model's methods take.

    def __post_init__(self) -> None:
        """A model that holds the labels up to some time refuses earlier ones, unless it is told."""
        self.learnt_until = None
        if isinstance(self.model, TypedPairModel) and self.model.shape.num_summaries:
            self.learnt_until, self.model = self.model.schema.until, copy.copy(self.model)
            self.model.schema = replace(self.model.schema, until=None)

    def embed(self, table: str, nodes: np.ndarray, time: np.ndarray | None = None) -> Tensor:
        """The embeddings of some of a table's nodes."""
        graph, chosen = self.graph, torch.tensor(nodes).long() + self.graph.first(table)
        asked: Any = (table, chosen) if graph.typed else chosen
        return self.model.embed(graph.data, self.rows, nodes=asked, **self.when(time)).cpu()

    def predict(self, examples: Examples) -> Tensor:
        """Each example's class probabilities, its number, or its score as a link."""
        graph, when = self.graph, self.when(examples.time)
        if len(examples.nodes) == 2:
            return self.model.score(graph.data, graph.pairs(examples), self.rows, **when).cpu()
        nodes = torch.tensor(examples.nodes[0]).long()
        return self.model.predict(graph.data, self.rows, nodes=nodes, **when).cpu()

    def classes(self, probabilities: Tensor) -> Tensor:
        """As `Model.classify` decides, without another pass over the graph."""
        logits, calibration = probabilities.log(), self.model.calibration
        return (logits if calibration is None else calibration.for_decisions(logits)).argmax(1)

    def when(self, time: np.ndarray | None = None) -> dict[str, Any]:
        """The model's keyword for these times. Without any, it sees all that is known."""
        latest, declaration = self.graph.latest, self.graph.schema.declaration
        if latest is None:
            return {}
        if len(declaration.ends) == 1:
            return {"time": latest if time is None else torch.tensor(time)}
        if time is None:
            return {"time": torch.tensor(latest + 1)}  # A pair sees only what is before its time.
        if self.learnt_until is not None and (early := (time <= self.learnt_until).sum()):
            self.graph.notes.append(
                f"{early:,} rows are from the time of training and validation, whose labels the "
                "model has learnt, so their predictions are no forecasts"
            )
        if not any(declaration.tables[end].time for end in declaration.ends):
            time = self._fewer(time)
        return {"time": torch.tensor(time)}

    def _fewer(self, time: np.ndarray) -> np.ndarray:
        """Moves close times back to the first of them. No later time has a say in that."""
        assert self.model.shape.schema is not None
        distinct = np.unique(time)
        stretch = distinct // (self.model.shape.schema.span / _MOMENTS)
        kept = np.diff(stretch, prepend=-np.inf) > 0
        kept[:_MOMENTS] = True
        if not kept.all():
            self.graph.notes.append(
                f"The rows have {len(distinct):,} times, so each is predicted from the graph at "
                f"the last of {kept.sum():,} moments up to its own"
            )
        return distinct[kept][distinct[kept].searchsorted(time, side="right") - 1]
