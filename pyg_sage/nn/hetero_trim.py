"""Which rows and edges of a typed graph or batch each layer needs."""

from collections.abc import Callable, Collection, Mapping
from itertools import accumulate
from typing import Any

import torch
from torch_geometric.typing import EdgeType, NodeType

from pyg_sage._compat import assert_async
from pyg_sage.graph.block import Block, counts_add_up, edge_list

Rows = dict[NodeType, int]  #: How many of each type's first nodes.


def needed_rows(
    wanted: Rows,
    edge_types: Collection[EdgeType],
    num_layers: int,
    reach: Callable[[EdgeType, int], int],
) -> list[Rows]:
    """The rows of each layer's input and, last, those `wanted` of the output.

    `reach` says how many first sources a relation reads for that many first destinations.
    """
    layers = [wanted]
    for _ in range(num_layers):
        rows = dict(layers[0])
        for kind in edge_types:
            if destinations := layers[0][kind[2]]:
                rows[kind[0]] = max(rows[kind[0]], reach(kind, destinations))
        layers.insert(0, rows)
    return layers


def listed_reach(edges: Any, rows: int) -> int:
    """The reach of an `edge_index` or a sparse matrix, in torch operations."""
    src, dst = edge_list(edges, None)[0]
    return int(torch.cat([torch.where(dst < rows, src + 1, 0), src.new_zeros(1)]).max())


class Trimmer:
    """Cuts each relation down to the edges into its first destinations.

    As in `graph.block.trim`, the edges themselves are read, except on a GPU where counts add up.
    """

    def __init__(
        self,
        blocks: dict[EdgeType, Block],
        nodes_per_hop: Mapping[NodeType, list[int]] | None,
        edges_per_hop: Mapping[EdgeType, list[int]] | None,
    ) -> None:
        self.blocks, self.nodes, self.edges = blocks, nodes_per_hop, edges_per_hop or {}
        self._parts: dict[tuple[EdgeType, int], Block] = {}

    def reach(self, kind: EdgeType, rows: int) -> int:
        graph = self.part(kind, rows).graph
        return graph.num_src if graph.num_edges else 0

    def part(self, kind: EdgeType, rows: int) -> Block:
        if self.nodes is None:  # Without seeds, a type is needed whole or not at all.
            return self.blocks[kind]
        if (kind, rows) not in self._parts:
            block = self.blocks[kind]
            edges, sources = self._counted(kind, rows, self.nodes) or _read(block, rows)
            self._parts[kind, rows] = block.part(slice(0, rows), slice(0, edges), sources)
        return self._parts[kind, rows]

    def _counted(self, kind: EdgeType, rows: int, nodes: Any) -> tuple[int, int] | None:
        graph = self.blocks[kind].graph
        if graph.num_edges == 0:
            return 0, 0
        if not graph.src.is_cuda:
            return None
        src, dst, per_hop = nodes.get(kind[0], []), nodes.get(kind[2], []), self.edges.get(kind)
        ends, fits = list(accumulate(dst)), sum(src) == graph.num_src
        if not (
            fits and rows in ends and counts_add_up(dst, per_hop, graph.num_dst, graph.num_edges)
        ):
            return None
        hop, sampled = ends.index(rows), self.blocks[kind].sampled
        edges, sources = sum(self.edges[kind][: hop + 1]), sum(src[: hop + 2])
        if sampled is None or (sampled.nodes_per_hop, sampled.edges_per_hop) != (dst, per_hop):
            assert_async((graph.ptr[rows] == edges) & (graph.src[:edges] < sources).all())
        return edges, sources if edges else 0


def _read(block: Block, rows: int) -> tuple[int, int]:
    ptr, src = (t.numpy() if t.is_cpu else t for t in (block.graph.ptr, block.graph.src))
    edges = int(ptr[rows])
    return edges, int(src[:edges].max()) + 1 if edges else 0
