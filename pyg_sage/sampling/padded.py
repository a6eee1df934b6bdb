"""Batches of fixed shapes, which a CUDA graph needs."""

from importlib import import_module

from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.block import PaddedBlock


class PaddedSampler:
    """Gives the blocks of a `NeighborLoader`'s batch for the same key, on the GPU.

    With `direct`, the first block's sources are the graph's nodes, and a batch's nodes end with
    that block's destinations. The outermost hop then needs no relabelling, and its features no
    copy. Only the last fan-out may be 0.
    """

    def __init__(self, graph: Graph, fanouts: tuple[int, ...], direct: bool) -> None:
        self.graph, self.fanouts, self.direct = graph, fanouts, direct

    def bounds(self, seeds: int) -> tuple[list[int], list[int]]:
        """The most rows that a batch can have after 0 or more hops, and edges after 1 or more."""
        rows, edges, frontier = [seeds], [0], seeds
        for fanout in self.fanouts:
            # Only seeds can occur twice, and no other node is expanded twice.
            frontier = min(frontier * fanout, self.graph.num_edges + seeds * fanout)
            edges.append(edges[-1] + frontier)
            frontier = min(frontier, self.graph.num_dst)
            rows.append(min(rows[-1] + frontier, seeds + self.graph.num_dst))
        return rows[:-1] if self.direct else rows, edges[1:]

    def sample(self, seeds: Tensor, key: Tensor) -> tuple[Tensor, list[PaddedBlock]]:
        """The loader's `n_id`, padded with node 0, and a block for each layer.

        `seeds` are checked int64 ids and `key` has one element, both on the graph's device.
        """
        graph, (rows, edges) = self.graph, self.bounds(len(seeds))
        kernels = import_module("pyg_sage.kernels.cuda.padded")  # It imports Triton.
        found = kernels.sample(graph.ptr, graph.src, seeds, key, self.fanouts, rows, edges)
        blocks = []
        for hop, ptr in enumerate(found.ptr):
            relabelled = hop + 1 < len(rows)
            src, sources = found.drawn, graph.num_src
            if relabelled:
                src, sources = found.sources, rows[hop + 1]
            part = Graph(ptr[: rows[hop] + 1], src[: edges[hop]], sources)
            blocks.append(PaddedBlock(part, real_rows=found.rows[hop]))
        return found.nodes, blocks[::-1]
