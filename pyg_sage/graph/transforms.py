"""Changes the edges of a `CompressedData`. Its `edge_weight` is in the order of its adjacency."""

import copy

import torch
from torch import Tensor

from pyg_sage.graph.csr import CompressedData, Graph
from pyg_sage.graph.pair_keys import contains, distinct, pack, unpack
from pyg_sage.graph.sides import user_first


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
    return only_edges(data, ~among(data.adjacency.edge_index(), pairs))


def as_edges(data: CompressedData, pairs: Tensor) -> Tensor:
    """The [2, P] `pairs` as this graph would list them: both ways, if it is undirected."""
    graph, pairs = data.adjacency, pairs.cpu().long()
    if graph.edge_stats().symmetric:
        return unpack(distinct(pack(*torch.cat([pairs, pairs.flip(0)], 1).numpy())))
    if "side" in data and data.side.cpu()[graph.src.cpu()].all():  # All lead to users.
        return user_first(pairs, data.side).flip(0)
    return pairs


def with_pairs(data: CompressedData, pairs: Tensor) -> CompressedData:
    """Adds the [2, P] `pairs` as edges of the median weight; see `as_edges`."""
    edges, weight = data.adjacency.edge_index(), data.get("edge_weight")
    added = as_edges(data, pairs).to(edges.device)
    if weight is not None:
        weight = torch.cat([weight, weight.median().expand(added.size(1))])
    return _with_edges(data, torch.cat([edges, added], 1), weight)


def only_edges(data: CompressedData, kept: Tensor) -> CompressedData:
    """Keeps the edges that the mask marks."""
    weight = data.get("edge_weight")
    edges = data.adjacency.edge_index()[:, kept]
    return _with_edges(data, edges, None if weight is None else weight[kept])


def degree_normalized(data: CompressedData) -> CompressedData:
    """Divides each weight by the roots of its source's out-degree and its target's in-degree."""
    out, ends = copy.copy(data), data.adjacency.edge_index()
    weight = data.get("edge_weight", torch.ones(data.num_edges, device=ends.device))
    out.edge_weight = weight.clone()
    for end in ends:
        degree = weight.new_zeros(data.num_nodes).index_add_(0, end, weight.abs())
        out.edge_weight *= degree.masked_fill_(degree == 0, 1).rsqrt_()[end]
    return out


def _with_edges(data: CompressedData, edges: Tensor, weight: Tensor | None) -> CompressedData:
    out, nodes = copy.copy(data), data.num_nodes
    graph = Graph.from_edges(edges, nodes, nodes)
    out.adjacency = Graph(graph.ptr, graph.src, nodes)
    out.edge_weight = None if weight is None else graph.arrange(weight)
    return out
