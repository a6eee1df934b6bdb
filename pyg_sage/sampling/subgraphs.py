"""The edges of a batch whose `subgraph_type` is not "directional", on the CPU."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.pair_keys import contains, pack
from pyg_sage.kernels.cpu import csr
from pyg_sage.kernels.cpu.neighbors import Edges
from pyg_sage.kernels.cpu.relabel import RowTable
from pyg_sage.kernels.cpu.runtime import array


def induced(
    graph: Graph, sources: RowTable, targets: RowTable, hidden: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The `edge_index` and ids of every edge between the tables' nodes that is not hidden."""
    edges = Edges(graph.ptr, graph.src, graph.edge_id)
    src_nodes, dst_nodes = (table.nodes[: table.size] for table in (sources, targets))
    hop = edges.among(src_nodes, dst_nodes, graph.num_src)
    sources.add(hop.sources)
    edge_index, ids = edges.join([hop])
    if hidden is None:
        return edge_index, ids
    ends = array(edge_index)
    src, dst = ends[:, : ends[1].searchsorted(targets.nodes_per_hop[0])]  # Into seeds.
    kept = np.ones(len(ids), np.bool_)
    kept[: len(src)] = ~contains(
        np.sort(pack(*array(hidden))), pack(src_nodes[src], dst_nodes[dst])
    )
    return torch.from_numpy(ends.compress(kept, 1)), torch.from_numpy(array(ids)[kept])


def bidirectional(num_nodes: int, edge_index: Tensor, ids: Tensor) -> tuple[Tensor, Tensor]:
    """Each pair once in each direction. A reverse that was not drawn takes the drawn edge's id."""
    ptr, grouped, order = csr.group_by(edge_index.flip(0).view(-1), edge_index.view(-1), num_nodes)
    src, within = map(array, csr.sort_groups(ptr, grouped))
    dst = np.repeat(np.arange(num_nodes), np.diff(array(ptr)))
    is_first = np.ones(len(src), np.bool_)
    is_first[1:] = (src[1:] != src[:-1]) | (dst[1:] != dst[:-1])
    kept = is_first.nonzero()[0]
    origin = within.take(kept) if order is None else array(order).take(within.take(kept))
    ends = np.array([src.take(kept), dst.take(kept)])
    return torch.from_numpy(ends), torch.from_numpy(array(ids).take(origin, mode="wrap"))
