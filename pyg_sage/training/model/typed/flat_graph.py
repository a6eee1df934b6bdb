"""A graph with types, times or edge features in one id space, as a model of pairs reads it.

The types that the target relation joins come first, so its links are a graph of the first nodes.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.graph.arrays import as_numbers
from pyg_sage.graph.csr import as_pairs
from pyg_sage.graph.sides import checked_side
from pyg_sage.graph.transforms import as_edges, with_pairs
from pyg_sage.graph.typed import EdgeType, NodeType
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.links import DatedLinks, Links
from pyg_sage.training.model.typed.flat_ids import offsets
from pyg_sage.training.model.typed.graph import PLAIN, TypedGraph, latest_of, on_one_scale
from pyg_sage.training.model.typed.schema import Schema


@dataclass(frozen=True, eq=False)
class FlatGraph:
    """On the CPU. A snapshot has fewer edges, and the same ids."""

    typed: TypedGraph
    schema: Schema
    side: Tensor | None  #: Of the first nodes.
    horizon: Tensor | None = None  #: Nodes whose time is later than this do not exist yet.
    added: Tensor | None = None  #: Further links, which have no attributes.

    @classmethod
    def of(cls, typed: TypedGraph, schema: Schema) -> "FlatGraph":
        edges = {kind: own for kind, own in typed.edges.items() if kind not in schema.mirrors}
        typed, side = replace(typed, edges=edges), None
        typed.check(schema)
        sources, targets = (typed.nodes[kind].count for kind in schema.target[::2])
        if schema.target[0] != schema.target[2]:
            side = torch.arange(sources + targets) >= sources
        elif list(typed.nodes) == [PLAIN] and "side" in typed.others[PLAIN]:
            side = checked_side(typed.others[PLAIN]["side"], sources)
        return cls(typed, schema, side)

    @property
    def target(self) -> EdgeType:
        assert not isinstance(self.schema.target, str)
        return self.schema.target

    @property
    def num_nodes(self) -> int:
        return sum(nodes.count for nodes in self.typed.nodes.values())

    def rows(self, kind: NodeType) -> slice:
        """Where a type's nodes are."""
        start = offsets(self.typed, self.schema)[kind]
        return slice(start, start + self.typed.nodes[kind].count)

    def placed(self, ids: Tensor, kind: NodeType, name: str) -> Tensor:
        """A type's own ids, checked, in this id space."""
        name = name if kind == PLAIN else f"{name}, for {kind!r},"
        check_ids(ids, self.typed.nodes[kind].count, name)
        return ids.cpu().long() + self.rows(kind).start

    def placed_pairs(self, pairs: Any, name: str) -> Tensor:
        """The same for [2, P] pairs of the target relation."""
        ends = zip(as_pairs(as_numbers(pairs, name), name), self.target[::2], strict=True)
        return torch.stack([self.placed(ids, kind, name) for ids, kind in ends])

    def pairs(self, kind: EdgeType) -> Tensor:
        """A relation's edges. That of labelled pairs need not be in the graph."""
        if kind not in self.typed.edges:
            return torch.empty(2, 0, dtype=torch.long)
        starts = torch.tensor([[self.rows(end).start] for end in kind[::2]])
        return self.typed.edges[kind].graph.edge_index() + starts

    @cached_property
    def links(self) -> CompressedData:
        """The target relation alone. Between two types, it goes both ways."""
        pairs, count = self.pairs(self.target), self.rows(self.target[2]).stop
        if self.target[0] != self.target[2]:
            pairs = torch.cat([pairs, pairs.flip(0)], 1)
        out = _compressed(pairs, None, count)
        out.side = self.side
        return out if self.added is None else with_pairs(out, self.added)

    @cached_property
    def messages(self) -> CompressedData:
        """All the relations and their reverses. One without weights has weights of 1."""
        parts, weights = [torch.empty(2, 0, dtype=torch.long)], []
        for edge in self.schema.edges:
            pairs, weight = self.pairs(edge.kind), self.typed.edges[edge.kind].weight
            weight = weight if weight is not None and edge.weighted else torch.ones(pairs.size(1))
            if edge.kind == self.target and self.added is not None:
                within = edge.kind[0] == edge.kind[2]
                added = as_edges(self.links, self.added) if within else self.added
                pairs = torch.cat([pairs, added], 1)
                weight = torch.cat([weight, weight.median().expand(added.size(1))])
            parts += [pairs, pairs.flip(0)][: 1 + edge.reverse]
            weights += [weight] * (1 + edge.reverse)
        weighted = any(edge.weighted for edge in self.schema.edges)
        weight = torch.cat(weights) if weighted else None
        return _compressed(torch.cat(parts, 1), weight, self.num_nodes)

    @property
    def fingerprint(self) -> str:
        return fingerprint(self.messages.adjacency)

    @cached_property
    def times(self) -> dict[EdgeType, Tensor]:
        """From when on each edge exists, for the relations that have not always been there."""
        found = {kind: self.typed.when(kind) for kind in self.typed.edges}
        return {kind: time for kind, time in found.items() if time is not None}

    @cached_property
    def now(self) -> Tensor:
        """The time of the latest edge."""
        return latest_of(list(self.times.values()))

    def only(self, kept: dict[EdgeType, Tensor]) -> "FlatGraph":
        """Of those relations, the edges that the masks mark; and all the other relations."""
        edges = dict(self.typed.edges)
        for kind, mask in kept.items():
            graph, ids = edges[kind].graph, mask.nonzero()[:, 0]
            ptr = F.pad(mask.cumsum(0), (1, 0))[graph.ptr]
            edges[kind] = edges[kind].along(Graph(ptr, graph.src[ids], graph.num_src, ids))
        return replace(self, typed=replace(self.typed, edges=edges))

    def before(self, time: Tensor, horizon: Tensor | None) -> "FlatGraph":
        """The edges from strictly before `time`, and the nodes that exist by `horizon`."""
        kept = {kind: torch.lt(*on_one_scale([own, time])) for kind, own in self.times.items()}
        return replace(self.only(kept), horizon=horizon)

    def through(self, time: Tensor) -> "FlatGraph":
        """All that is dated up to `time`."""
        kept = {kind: torch.le(*on_one_scale([own, time])) for kind, own in self.times.items()}
        return replace(self.only(kept), horizon=time)

    def existing(self, time: Tensor | None) -> Tensor:
        """The mask of the nodes that exist by then, or ever."""
        mask = torch.ones(self.num_nodes, dtype=torch.bool)
        for kind, nodes in self.typed.nodes.items():
            if nodes.time is not None and time is not None:
                mask[self.rows(kind)] = torch.le(*on_one_scale([nodes.time, time]))
        return mask

    def known(self, eligible: Tensor | None = None) -> Links:
        """The links, for a recommender. With times, the `eligible` nodes or all that exist are."""
        if (time := self.times.get(self.target)) is None:
            return Links(self.links)
        eligible = self.existing(self.horizon) if eligible is None else eligible
        return DatedLinks(self.links, self.pairs(self.target), time, eligible)


def _compressed(pairs: Tensor, weight: Tensor | None, count: int) -> CompressedData:
    graph = Graph.from_edges(pairs, count, count)
    out = CompressedData(adjacency=replace(graph, edge_id=None), num_nodes=count)
    out.edge_weight = None if weight is None else graph.arrange(weight)
    return out
