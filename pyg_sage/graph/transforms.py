"""Changes the edges of a `CompressedData`. Its `edge_weight` is in the order of its adjacency."""

import copy

import torch
from torch import Tensor

from pyg_sage.graph.csr import CompressedData, Graph
from pyg_sage.graph.pair_keys import contains, distinct, pack


def among(pairs: Tensor, others: Tensor) -> Tensor:
    """The mask of the [2, P] `pairs` that are also among the [2, M] `others`."""
    if others.size(1) == 0:
        return pairs.new_zeros(pairs.size(1), dtype=torch.bool)
    found = contains(distinct(pack(*others.cpu().numpy())), pack(*pairs.cpu().numpy()))
    return torch.from_numpy(found).to(pairs.device)


def with_self_loops(data: CompressedData) -> CompressedData:
    """Adds a loop of weight 1 to each node that has none."""
    edges, weight = data.adjacency.edge_index(), data.get("edge_weight")
    bare = torch.ones(data.num_nodes, dtype=torch.bool, device=edges.device)
    bare[edges[0, edges[0] == edges[1]]] = False
    loops = bare.nonzero()[:, 0].expand(2, -1)
    if weight is not None:
        weight = torch.cat([weight, weight.new_ones(loops.size(1))])
    return _with_edges(data, torch.cat([edges, loops], 1), weight)


def with_reverses(data: CompressedData) -> CompressedData:
    """Adds the reverse, with the same weight, of each edge that has none."""
    if data.adjacency.edge_stats().symmetric:
        return data
    edges, weight = data.adjacency.edge_index(), data.get("edge_weight")
    lone = ~among(edges.flip(0), edges)
    if weight is not None:
        weight = torch.cat([weight, weight[lone]])
    return _with_edges(data, torch.cat([edges, edges[:, lone].flip(0)], 1), weight)


def without_edges(data: CompressedData, pairs: Tensor) -> CompressedData:
    """Removes every edge that is among the [2, P] `pairs`."""
    edges, weight = data.adjacency.edge_index(), data.get("edge_weight")
    kept = ~among(edges, pairs)
    return _with_edges(data, edges[:, kept], None if weight is None else weight[kept])


def _with_edges(data: CompressedData, edges: Tensor, weight: Tensor | None) -> CompressedData:
    out, nodes = copy.copy(data), data.num_nodes
    graph = Graph.from_edges(edges, nodes, nodes)
    out.adjacency = Graph(graph.ptr, graph.src, nodes)
    out.edge_weight = None if weight is None else graph.arrange(weight)
    return out
