"""A graph of tables, and the `Data` or `HeteroData` that the trainer takes."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.typing import EdgeType

from pyg_sage.datasets.links import two_sided
from pyg_sage.tables.building.edges import Edges
from pyg_sage.tables.building.examples import Examples
from pyg_sage.tables.building.schema import Schema


@dataclass
class Nodes:
    """One table's nodes."""

    ids: pa.Array
    x: Tensor | None = None  #: Dense or CSR.
    time: Tensor | None = None
    dates: Tensor | None = None


@dataclass
class TableGraph:
    """A graph read from tables."""

    #: `Data` where one kind of edge is all there is, and then a second table's nodes follow the
    #: first's. Nodes that are learnt have their labels and masks in it.
    data: Data | HeteroData
    ids: dict[str, pa.Array]  #: Each node's id, by table.
    examples: Examples | None  #: None where links are learnt, or no rows are asked about.
    schema: Schema
    notes: list[str]  #: Lines for the user: what was left out or decided.
    names: dict[str, str]  #: What messages call each table that has a file.
    #: For edges within one table: 1 for a node that is only a source, 2 only a target, 3 both.
    roles: np.ndarray | None = None
    latest: int | None = None  #: When a node without a time of its own is predicted.

    @property
    def typed(self) -> bool:
        return isinstance(self.data, HeteroData)

    @property
    def relation(self) -> EdgeType:
        """The edge type that is learnt."""
        source, target = self.schema.declaration.ends
        return source, self.schema.declaration.subject, target

    def first(self, table: str) -> int:
        """The number that a table's first node has in `data`."""
        sizes = [len(ids) for ids in self.ids.values()]
        return 0 if self.typed else sum(sizes[: list(self.ids).index(table)])

    def pairs(self, examples: Examples) -> Tensor:
        """The examples' two ends, as `data` numbers them."""
        ends = zip(examples.nodes, self.schema.declaration.ends, strict=True)
        return torch.stack([torch.from_numpy(nodes).long() + self.first(n) for nodes, n in ends])

    def describe(self, examples: Examples) -> dict[str, pa.Array]:
        """The columns by which an output names its rows."""
        ends = self.schema.declaration.ends
        names = ["id"] if len(ends) == 1 else ["source", "target"]
        ids = [self.ids[table].take(n) for table, n in zip(ends, examples.nodes, strict=True)]
        stamp = {} if examples.stamp is None else {"time": examples.stamp}
        return dict(zip(names, ids, strict=True)) | stamp


def plain_data(nodes: list[Nodes], edges: Edges) -> Data:
    """Of one table of nodes, or of two with edges from the first to the second."""
    if len(nodes) == 1:
        on_edges = {"edge_weight": edges.edge_weight, "edge_time": edges.time}
        return Data(nodes[0].x, edges.edge_index, num_nodes=len(nodes[0].ids), **on_edges)
    return two_sided(
        edges.edge_index,
        *(len(side.ids) for side in nodes),
        user_x=nodes[0].x,
        item_x=nodes[1].x,
        edge_weight=edges.edge_weight,
        edge_time=edges.time,
    )


def typed_data(nodes: dict[str, Nodes], edges: dict[EdgeType, Edges]) -> HeteroData:
    data = HeteroData()
    for kind, part in (*nodes.items(), *edges.items()):
        data[kind].update({k: v for k, v in vars(part).items() if isinstance(v, Tensor)})
    for name, table in nodes.items():
        data[name].num_nodes = len(table.ids)
    return data


def attach_labels(graph: TableGraph, examples: Examples) -> None:
    """Puts nodes' labels and masks into the data: one a node or, with times, one an example."""
    table = graph.schema.declaration.subject
    store = graph.data[table] if graph.typed else graph.data
    nodes, y = torch.from_numpy(examples.nodes[0]).long(), torch.tensor(examples.y)
    parts = {f"{name}_mask": examples.mask(k) for k, name in enumerate(("train", "val", "test"))}
    if examples.time is not None:
        store.update(parts | {"y": y, "input_nodes": nodes})
        store.input_time = torch.from_numpy(examples.time)
        return
    size = (len(graph.ids[table]),)
    store.y = y.new_full(size, torch.nan if y.is_floating_point() else -1).index_copy(0, nodes, y)
    for name, mask in parts.items():
        store[name] = mask.new_zeros(size).index_copy(0, nodes, mask)
