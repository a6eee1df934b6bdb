"""A user's graph with types, times or edge features, checked and compressed."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.datasets.splits import checked_times
from pyg_sage.graph import Graph
from pyg_sage.graph.arrays import as_dates, as_numbers
from pyg_sage.graph.attributes import Level, select, split_attributes, take_apart
from pyg_sage.graph.typed import EdgeType, NodeType, naming, typed_graphs
from pyg_sage.training.model import features
from pyg_sage.training.model.graphs import checked_weights, subgraph_edges
from pyg_sage.training.model.typed.schema import EdgeSchema, NodeSchema, Schema
from pyg_sage.training.settings import Settings

PLAIN: NodeType = "node"  #: The one node type of a `Data`.


def is_typed(data: object) -> bool:
    """Whether `data` has what only a typed model reads."""
    names = {"edge_attr", "time", "node_time", "edge_time"}
    return isinstance(data, HeteroData) or (isinstance(data, Data) and bool(names & {*data.keys()}))


@dataclass(frozen=True, eq=False)
class Nodes:
    count: int
    x: Tensor | None
    time: Tensor | None
    dates: Tensor | None  #: float64 [count, D], with NaN for a missing one.

    def take(self, ids: Tensor) -> "Nodes":
        return Nodes(len(ids), *(_take(value, ids) for value in (self.x, self.time, self.dates)))


@dataclass(frozen=True, eq=False)
class Edges:
    """The attributes are in the order of `graph`, which has no `edge_id`."""

    graph: Graph
    weight: Tensor | None
    attr: Tensor | None
    time: Tensor | None

    def along(self, graph: Graph) -> "Edges":
        """Those of another graph, whose `edge_id` refers to these edges."""
        values = self.weight, self.attr, self.time
        return Edges(replace(graph, edge_id=None), *(_take(v, graph.edge_id) for v in values))


@dataclass(eq=False)
class TypedGraph:
    """On the CPU. A `Data` is the case of one node type and one edge type."""

    nodes: dict[NodeType, Nodes] = field(default_factory=dict)
    edges: dict[EdgeType, Edges] = field(default_factory=dict)
    #: The attributes that were not read, such as labels, by type. None has the whole graph's.
    others: dict[Any, dict[str, Any]] = field(default_factory=dict)
    dated: bool | None = None  #: Whether its times are dates; None without any.
    home: torch.device | str = "cpu"  #: Where the user keeps the edges, and so gets results.

    @classmethod
    def of(cls, data: Data | HeteroData) -> "TypedGraph":
        if not isinstance(data, Data | HeteroData):
            raise ValueError(f"data must be a Data or a HeteroData, not {type(data).__name__}")
        out = cls()
        if isinstance(data, HeteroData):
            out._add_types(data)
        else:
            graph, on_edges, on_nodes = take_apart(data)
            out._add_nodes(PLAIN, graph.num_dst, on_nodes)
            out._add_edges((PLAIN, "to", PLAIN), graph, on_edges)
        if any(nodes.dates is not None for nodes in out.nodes.values()) and not out.all_times:
            raise ValueError("dates are read as of a seed's time, and no node or edge has a time")
        return out

    def _add_types(self, data: HeteroData) -> None:
        (counts, graphs), stores = typed_graphs(data), dict(data.node_items())
        self.others[None] = dict(data.stores[0].items())
        for kind, count in counts.items():
            with naming(kind):
                found = split_attributes(data, stores[kind], count, None) if kind in stores else ()
                self._add_nodes(kind, count, found[1] if found else {})
        for edge, store in data.edge_items():
            with naming(edge):
                on_edges, rest = split_attributes(data, store, None, graphs[edge].num_edges)
                rest.pop("num_edges", None)  # An opened store has it.
                self._add_edges(edge, graphs[edge], on_edges | rest)

    def _add_nodes(self, kind: NodeType, count: int, values: dict[str, Any]) -> None:
        x, dates = _matrix(values.pop("x", None), count, "x"), values.pop("dates", None)
        if dates is not None:
            if (found := as_dates(dates)) is not None:
                dates = np.where(np.isnat(found), np.nan, found.astype(np.int64))
            self._note_unit(found is not None, "dates")
            dates = as_numbers(dates, "dates").cpu().double()
            dates = dates[:, None] if dates.dim() == 1 else dates
            if dates.dim() != 2 or len(dates) != count:
                raise ValueError(f"dates must have {count} rows, not shape {list(dates.shape)}")
        time = self._time_among(values, ("time", "node_time"), count)
        dates = dates if dates is not None and dates.size(1) else None
        self.nodes[kind], self.others[kind] = Nodes(count, x, time, dates), values

    def _add_edges(self, kind: EdgeType, graph: Graph, values: dict[str, Any]) -> None:
        self.home = graph.ptr.device
        graph, count, weight = graph.cpu(), graph.num_edges, values.pop("edge_weight", None)
        weight = None if weight is None else checked_weights(weight, count).cpu()
        if (attr := values.pop("edge_attr", None)) is not None:
            attr = as_numbers(attr, "edge_attr")
            attr = _matrix(attr[:, None] if attr.dim() == 1 else attr, count, "edge_attr")
        time = self._time_among(values, ("time", "edge_time"), count)
        self.edges[kind], self.others[kind] = Edges(graph, weight, attr, time).along(graph), values

    def _time_among(self, values: dict[str, Any], names: tuple[str, ...], count: int) -> Any:
        found = [name for name in names if name in values]
        if len(found) > 1:
            raise ValueError(f"{' and '.join(found)} both give times: keep one")
        return self.times(values.pop(found[0]), count, found[0]) if found else None

    def times(self, time: Any, count: int, name: str) -> Tensor:
        """`count` times on this graph's scale, as int64 or float64."""
        self._note_unit(as_dates(time) is not None, name)
        time = checked_times(time, count, name)
        return time.double() if time.is_floating_point() else time.long()

    def _note_unit(self, dated: bool, name: str) -> None:
        if self.dated not in (None, dated):
            raise ValueError(f"{name} and the other times must all be dates, or all be numbers")
        self.dated = dated

    def unread(self, is_read: Callable[[Any, str, Any], bool]) -> list[str]:
        """The paths of the `others`, but for those whose type, name and value pass `is_read`."""
        typed = None in self.others
        return [
            f"data[{kind!r}].{key}" if typed and kind is not None else f"data.{key}"
            for kind, values in self.others.items()
            for key, value in values.items()
            if not is_read(kind, key, value)
        ]

    @property
    def all_times(self) -> list[Tensor]:
        parts: list[Nodes | Edges] = [*self.nodes.values(), *self.edges.values()]
        return [part.time for part in parts if part.time is not None]

    @cached_property
    def latest(self) -> Tensor:
        return latest_of(self.all_times)

    def span(self, until: Tensor | None) -> float:
        """The length of the period that ends then, or 1 if it has none; 0 without times."""
        if until is None or not self.all_times:
            return 0.0
        times = torch.cat(on_one_scale([until[None], *self.all_times]))
        return float(times[0] - times.min()) or 1.0

    def features_until(self, kind: Any, until: Tensor | None) -> Tensor:
        """The rows of a type's `x` or `edge_attr` that are dated up to then."""
        if kind in self.nodes:
            x, time = self.nodes[kind].x, self.nodes[kind].time
        else:
            x, time = self.edges[kind].attr, self.when(kind)
        past = None if time is None or until is None else torch.le(*on_one_scale([time, until]))
        return _take(x, None if past is None else past.nonzero()[:, 0])

    @property
    def tensors(self) -> list[Tensor | None]:
        """All that it holds, but for the edges themselves."""
        found = [value for n in self.nodes.values() for value in (n.x, n.time, n.dates)]
        return found + [value for e in self.edges.values() for value in (e.weight, e.attr, e.time)]

    def when(self, kind: EdgeType) -> Tensor | None:
        """From when on each edge and both its ends exist; None for always."""
        edges = self.edges[kind]
        ends = (self.nodes[kind[0]].time, edges.graph.src), (self.nodes[kind[2]].time, None)
        found = [] if edges.time is None else [edges.time]
        for time, ids in ends:
            found += [] if time is None else [time[edges.graph.dst() if ids is None else ids]]
        return torch.stack(on_one_scale(found)).amax(0) if found else None

    def schema(
        self, settings: Settings, target: NodeType | EdgeType, until: Tensor | None = None
    ) -> Schema:
        """For training on this graph, up to `until`. The target's types come first."""
        first = [target] if isinstance(target, str) else [target[0], target[2]]
        nodes, edges = {}, []
        for kind in dict.fromkeys([*first, *self.nodes]):
            n = self.nodes[kind]
            scaling = _scaling(self.features_until(kind, until), settings)
            timed = n.time is not None
            nodes[kind] = NodeSchema(n.count, _width(n.x), scaling, _width(n.dates), timed)
        for edge, e in self.edges.items():
            weighted = e.weight is not None and settings.edge_weight != "ignore"
            reverse = (edge[0] != edge[2] or settings.reverse_edges) and not self.mirrors[edge]
            scaling = _scaling(self.features_until(edge, until), settings)
            timed = e.time is not None
            edges.append(EdgeSchema(edge, _width(e.attr), scaling, weighted, timed, reverse))
        return Schema(nodes, tuple(edges), target, dated=bool(self.dated))

    @cached_property
    def mirrors(self) -> dict[EdgeType, list[EdgeType]]:
        """For each relation, those that hold just its edges' reverses. It may be one itself."""
        graphs, out = {kind: edges.graph for kind, edges in self.edges.items()}, {}
        for kind, graph in graphs.items():
            flipped = kind[2], kind[0], graph.num_edges
            found = [k for k, other in graphs.items() if (k[0], k[2], other.num_edges) == flipped]
            wanted = graph.transpose().edge_stats().edge_hash if found else None
            out[kind] = [k for k in found if graphs[k].edge_stats().edge_hash == wanted]
        return out

    def check(self, schema: Schema) -> None:
        """Raises ValueError unless this graph has the types and columns that training had."""
        relations = {edge.kind: edge for edge in schema.edges}
        for kind in {*self.nodes, *self.edges} ^ {*schema.nodes, *relations}:
            has = "has" if kind in self.others else "lacks"
            raise ValueError(f"data {has} the type {kind!r}, unlike the graph of training")
        found: list[tuple[Any, str, int, int]] = []
        for kind, n in schema.nodes.items():
            own = self.nodes[kind]
            found += [(kind, "x", n.width, _width(own.x))]
            found += [(kind, "dates", n.dates, _width(own.dates))]
            found += [(kind, "time", n.timed, own.time is not None)]
        for edge, e in relations.items():
            edges = self.edges[edge]
            found += [(edge, "edge_attr", e.width, _width(edges.attr))]
            found += [(edge, "time", e.timed, edges.time is not None)]
            found += [(edge, "edge_weight", e.weighted, e.weighted and edges.weight is not None)]
        for kind, name, wanted, given in found:
            if wanted and given and wanted != given:
                raise ValueError(f"{kind!r} has {given} columns of {name}, and needs {wanted}")
            if wanted != given:
                has = "has" if given else "lacks"
                raise ValueError(f"{kind!r} {has} {name}, unlike in the graph of training")
        if bool(self.dated) != schema.dated:
            raise ValueError(f"the model takes times as {'dates' if schema.dated else 'numbers'}")

    def subgraph(self, kept: dict[NodeType, Tensor]) -> "TypedGraph":
        """Those nodes, in that order, and all of the other types."""
        ids = {kind: kept.get(kind, torch.arange(n.count)) for kind, n in self.nodes.items()}
        nodes = {kind: n.take(kept[kind]) if kind in kept else n for kind, n in self.nodes.items()}
        edges = {
            kind: own.along(subgraph_edges(own.graph, ids[kind[0]], ids[kind[2]]))
            for kind, own in self.edges.items()
        }
        return replace(self, nodes=nodes, edges=edges)


def on_one_scale(times: list[Tensor]) -> list[Tensor]:
    """As float64 if any of them is. Integers stay, since nanoseconds would lose digits."""
    floating = any(time.is_floating_point() for time in times)
    return [time.double() for time in times] if floating else times


def latest_of(times: list[Tensor]) -> Tensor:
    """0 if all are empty."""
    found = [time.max() for time in times if len(time)]
    return torch.stack(on_one_scale(found)).max() if found else torch.tensor(0)


def _take(value: Tensor | None, ids: Tensor | None) -> Any:
    return value if value is None or ids is None else select(value, ids.long(), Level("node"))


def _width(x: Tensor | None) -> int:
    return 0 if x is None else x.size(1)


def _matrix(x: Any, count: int, name: str) -> Tensor | None:
    if x is None or getattr(x, "shape", None) == (count, 0):
        return None
    if count == 0 and isinstance(x, Tensor) and x.dim() == 2:
        return x.detach().cpu().float()
    try:
        return features.checked(x, count).cpu()
    except ValueError as error:
        cause = str(error) if name == "x" else str(error).replace("node", "edge")
        raise ValueError(cause.replace("x must", f"{name} must")) from None


def _scaling(x: Tensor | None, settings: Settings) -> str:
    """Under "mixed", a dense matrix is all numbers."""
    if x is None or len(x) == 0:
        return "none"
    dense = settings.scaling == "mixed" and not features.is_sparse(x)
    return "robust" if dense else settings.scaling
