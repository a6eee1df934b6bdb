"""The nodes of a typed graph that are asked about, and as of when."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_sage.graph.attributes import node_ids
from pyg_sage.graph.typed import NodeType, naming
from pyg_sage.training.model.typed.graph import TypedGraph, on_one_scale


def chosen(graph: TypedGraph, nodes: Any, kinds: Sequence[NodeType]) -> tuple[NodeType, Tensor]:
    """The type and the ids of `nodes`, which are of the first of the `kinds` unless named."""
    kind = kinds[0]
    if isinstance(nodes, tuple) and len(nodes) == 2 and isinstance(nodes[0], str):
        kind, nodes = nodes
        if kind not in kinds:
            raise ValueError(f"the type of nodes must be one of {list(kinds)}, not {kind!r}")
    count = graph.nodes[kind].count
    with naming(kind):
        return kind, torch.arange(count) if nodes is None else node_ids(nodes, count, "nodes")


class Seeds(NamedTuple):
    kind: NodeType
    nodes: Tensor
    time: Tensor | None  #: None in a graph without times.

    @classmethod
    def of(cls, graph: TypedGraph, kind: NodeType) -> "Seeds":
        """Those that the labels describe: the type's `input_nodes` at `input_time`, or all."""
        nodes, time = (graph.others[kind].get(name) for name in ("input_nodes", "input_time"))
        if nodes is not None:
            nodes = node_ids(nodes, graph.nodes[kind].count, "input_nodes")
        return cls.at(graph, kind, nodes, time, "input_time")

    @classmethod
    def at(
        cls, graph: TypedGraph, kind: NodeType, nodes: Tensor | None, time: Any, name: str = "time"
    ) -> "Seeds":
        """By default all the nodes, each at its `input_time`, its own or the graph's latest."""
        own, others = graph.nodes[kind].time, graph.others[kind]
        nodes = torch.arange(graph.nodes[kind].count) if nodes is None else nodes
        if not graph.all_times:
            if time is not None:
                raise ValueError(f"{name} would be ignored: no node or edge has a time")
            return cls(kind, nodes, None)
        if time is None and "input_time" in others and "input_nodes" not in others:
            own = graph.times(others["input_time"], graph.nodes[kind].count, "input_time")
        if time is None:
            return cls(kind, nodes, graph.latest.expand(len(nodes)) if own is None else own[nodes])
        if isinstance(time, Tensor) and time.dim() == 0:
            time = time.expand(len(nodes))
        elif np.ndim(time) == 0:
            is_number = isinstance(time, int | float | np.number)
            time = np.full(len(nodes), np.asarray(time, dtype=None if is_number else "M8[us]"))
        return cls(kind, nodes, graph.times(time, len(nodes), name))

    def take(self, rows: Tensor) -> "Seeds":
        return Seeds(self.kind, self.nodes[rows], None if self.time is None else self.time[rows])

    def check_born(self, graph: TypedGraph) -> None:
        """A node's own features must not lie in its future."""
        own = graph.nodes[self.kind].time
        if own is not None and self.time is not None:
            born, asked = on_one_scale([own[self.nodes], self.time])
            if len(early := self.nodes[born > asked]):
                raise ValueError(
                    f"node {int(early[0])} of {self.kind!r} is asked about at a time before its own"
                )
