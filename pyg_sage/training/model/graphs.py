"""Turns a user's `Data` into the checked, compressed form that training and inference share."""

import copy
import zlib
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.attributes import take_apart
from pyg_sage.graph.block import edge_weights
from pyg_sage.graph.pair_keys import contains, distinct, pack
from pyg_sage.training.model import features

_CHUNK_VALUES = 1 << 24


def compress(data: Data) -> CompressedData:
    """The edges, features and edge weights of `data`, checked; no label comes along.

    Edge weights are float32, in the order of `adjacency`.
    """
    graph, on_edges, others = take_apart(data)
    if graph.num_dst == 0:
        raise ValueError("the graph has no nodes")
    out = CompressedData(num_nodes=graph.num_dst)
    out.adjacency = Graph(graph.ptr, graph.src, graph.num_src, rows_sorted=graph.rows_sorted)
    if (x := others.get("x", on_edges.get("x"))) is not None:
        out.x = features.checked(x, graph.num_dst)
    if (weight := on_edges.get("edge_weight")) is not None:
        weight = edge_weights(weight, graph.num_edges).detach().float()
        if len(bad := (~weight.isfinite()).nonzero()):
            raise ValueError(f"edge {int(bad[0])} has a NaN or infinite weight")
        out.edge_weight = graph.arrange(weight)
    return out


def with_self_loops(data: CompressedData) -> CompressedData:
    """Adds a loop of weight 1 to each node that has none."""
    edges = data.adjacency.edge_index()
    bare = torch.ones(data.num_nodes, dtype=torch.bool, device=edges.device)
    bare[edges[0, edges[0] == edges[1]]] = False
    loops = bare.nonzero()[:, 0].expand(2, -1)
    return _extended(data, edges, loops, lambda weight: weight.new_ones(loops.size(1)))


def with_reverses(data: CompressedData) -> CompressedData:
    """Adds the reverse, with the same weight, of each edge that has none."""
    if data.adjacency.edge_stats().symmetric:
        return data
    edges = data.adjacency.edge_index()
    src, dst = edges.cpu().numpy()
    lone = torch.from_numpy(~contains(distinct(pack(src, dst)), pack(dst, src))).to(edges.device)
    return _extended(data, edges, edges[:, lone].flip(0), lambda weight: weight[lone])


def _extended(
    data: CompressedData, edges: Tensor, added: Tensor, weigh: Callable[[Tensor], Tensor]
) -> CompressedData:
    out, nodes = copy.copy(data), data.num_nodes
    graph = Graph.from_edges(torch.cat([edges, added], 1), nodes, nodes)
    out.adjacency = Graph(graph.ptr, graph.src, nodes)
    if "edge_weight" in data:
        out.edge_weight = graph.arrange(torch.cat([data.edge_weight, weigh(data.edge_weight)]))
    return out


def fingerprint(graph: Graph) -> str:
    """Names a graph by its numbered nodes and its edges, in whatever order they are listed."""
    return f"{graph.num_dst}-{graph.num_edges}-{graph.edge_stats().edge_hash:016x}"


def checksum(data: CompressedData, others: Iterable[Tensor | None]) -> str:
    """Changes with any edge, weight or feature of `data`, and with any of the other tensors."""
    x, total = data.x, 0
    sparse = x is not None and x.layout == torch.sparse_csr
    parts = (x.crow_indices(), x.col_indices(), x.values()) if sparse else (x,)
    for tensor in data.adjacency.ptr, data.adjacency.src, data.get("edge_weight"), *parts, *others:
        if tensor is not None and tensor.numel():
            for chunk in tensor.split(max(1, _CHUNK_VALUES * len(tensor) // tensor.numel())):
                flat = chunk.cpu().contiguous().view(-1)
                total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
