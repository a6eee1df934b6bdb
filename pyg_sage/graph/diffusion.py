"""Replaces a graph by its diffusion, so that one layer reaches as far as many would."""

import copy

import numpy as np
import torch
from scipy.sparse import csr_array, diags_array, eye_array, vstack

from pyg_sage.graph.csr import CompressedData, Graph

_SMALLEST = 1e-3  # Lighter entries are dropped, which bounds a node's neighbours on average.
_SMALLEST_PUSH = 1e-4  # An entry spreads only with this much a neighbour, which bounds the work.
_ROWS_AT_ONCE = 1024


def diffused(data: CompressedData, hops: int, lossy: bool = False) -> CompressedData:
    """The weighted graph (I + S + ... + S^hops) / (hops + 1), where S = D^-½ (A + I) D^-½.

    The weight of the entries that are too light to keep goes to the node's own edges, so every
    edge stays and every row has its exact sum. With `lossy`, as in format 1, that weight is lost.
    """
    graph, nodes = data.adjacency.to("cpu"), data.num_nodes
    weight = data.edge_weight.cpu().numpy() if "edge_weight" in data else np.ones(graph.num_edges)
    if (weight < 0).any():
        raise ValueError("diffusion needs edge weights of at least 0")
    identity = eye_array(nodes, dtype=np.float32, format="csr")
    arrays = weight.astype(np.float32), graph.src.numpy(), graph.ptr.numpy()
    step = csr_array(arrays, shape=(nodes, nodes)) + identity
    scale = diags_array(step.sum(1) ** -0.5)
    step = (scale @ step @ scale).tocsr()
    least = np.diff(step.indptr) * (0 if lossy else _SMALLEST_PUSH)
    parts, rows = [], max(_ROWS_AT_ONCE, nodes // 64)  # Each product also costs O(nodes).
    for start in range(0, nodes, rows):
        total = identity[start : start + rows]
        power = total.copy()
        for _ in range(hops):
            power = _at_least(_at_least(power, least[power.indices]) @ step, _SMALLEST)
            total = total + power
        parts.append(_at_least(total / (hops + 1), _SMALLEST))
    matrix = vstack(parts, format="csr")
    if not lossy:
        sums = [np.ones(nodes)]
        for _ in range(hops):
            sums.append(step @ sums[-1])
        lost = (np.mean(sums, axis=0) - matrix.sum(1)).clip(min=0)
        matrix = matrix + diags_array(lost / sums[1]) @ step
    matrix = matrix.tocsr().sorted_indices()
    out, device = copy.copy(data), data.adjacency.ptr.device
    ptr, src = torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).int()
    out.adjacency = Graph(ptr, src, nodes, rows_sorted=True).to(device)
    out.edge_weight = torch.from_numpy(matrix.data).to(device, torch.float32)
    return out


def _at_least(matrix: csr_array, least: float | np.ndarray) -> csr_array:
    """Drops the lighter entries, in place."""
    matrix.data[matrix.data < least] = 0
    matrix.eliminate_zeros()
    return matrix
