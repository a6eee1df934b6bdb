"""Turns a user's `Data` into the checked, compressed form that training and inference share."""

import zlib
from collections.abc import Iterable

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, Graph, sparse
from pyg_sage.graph.attributes import Level, select, take_apart
from pyg_sage.graph.block import edge_weights
from pyg_sage.graph.sides import checked_side
from pyg_sage.training.model import features


def compress(data: Data, sided: bool = False) -> CompressedData:
    """The edges, features and edge weights of `data` and, if `sided`, its sides; all checked.

    Edge weights are float32, in the order of `adjacency`.
    """
    graph, on_edges, others = take_apart(data)
    if graph.num_dst == 0:
        raise ValueError("the graph has no nodes")
    out = CompressedData(num_nodes=graph.num_dst)
    out.adjacency = Graph(graph.ptr, graph.src, graph.num_src, rows_sorted=graph.rows_sorted)
    if "x" in others:
        out.x = features.checked(others["x"], graph.num_dst)
    if sided and "side" in others:
        out.side = checked_side(others["side"], graph.num_dst)
    if (weight := on_edges.get("edge_weight")) is not None:
        out.edge_weight = graph.arrange(checked_weights(weight, graph.num_edges))
    return out


def checked_weights(weight: Tensor, num_edges: int) -> Tensor:
    weight = edge_weights(weight, num_edges).detach().float()
    if len(bad := (~weight.isfinite()).nonzero()):
        raise ValueError(f"edge {int(bad[0])} has a NaN or infinite weight")
    return weight


def subgraph_edges(graph: Graph, sources: Tensor, targets: Tensor) -> Graph:
    """The edges among these nodes, which are numbered anew. `edge_id` refers to `graph`'s order."""
    ends, device = graph.edge_index(), graph.ptr.device
    for end, ids, count in zip(
        ends, (sources, targets), (graph.num_src, graph.num_dst), strict=True
    ):
        place = torch.full((count,), -1).index_put_((ids,), torch.arange(len(ids)))
        end.copy_(place.to(device)[end])
    kept = (ends >= 0).all(0).nonzero()[:, 0]
    out = Graph.from_edges(ends[:, kept], len(sources), len(targets))
    return Graph(out.ptr, out.src, out.num_src, out.arrange(kept))


def subgraph(data: CompressedData, nodes: Tensor) -> CompressedData:
    """These nodes, in this order, with their features and the edges among them."""
    graph = subgraph_edges(data.adjacency, nodes, nodes)
    out = CompressedData(adjacency=Graph(graph.ptr, graph.src, len(nodes)), num_nodes=len(nodes))
    out.x = select(data.x, nodes, Level("node")) if "x" in data else None
    out.edge_weight = graph.arrange(data.edge_weight) if "edge_weight" in data else None
    return out


def fingerprint(graph: Graph, added: Tensor | None = None) -> str:
    """Names a graph, with any [2, E] `added` edges, by its nodes and edges in whatever order."""
    parts, nodes = [graph], graph.num_dst
    if added is not None:
        parts.append(Graph.from_edges(added, nodes, nodes))
    total = sum(part.edge_stats().edge_hash for part in parts) % 2**64
    return f"{nodes}-{sum(part.num_edges for part in parts)}-{total:016x}"


def checksum(data: CompressedData, others: Iterable[Tensor | None]) -> str:
    """Changes with any edge, weight or feature of `data`, and with any of the other tensors."""
    x, total = features.narrowed(data.x) if "x" in data else None, 0
    for tensor in data.adjacency.ptr, data.adjacency.src, data.get("edge_weight"), x, *others:
        for part in () if tensor is None else sparse.parts(tensor):
            for chunk in features.chunks(torch.atleast_1d(part)) if part.numel() else ():
                flat = chunk.cpu().contiguous().view(-1)
                total = zlib.crc32(flat.view(torch.uint8).numpy().data, total)
    return f"{total:08x}"
