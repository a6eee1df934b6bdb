"""Replaces a graph by its diffusion, so that one layer reaches as far as many would."""

import copy

import numpy as np
import scipy.sparse
import torch

from pyg_sage.graph.csr import CompressedData, Graph

_SMALLEST = 1e-3  # Lighter entries are dropped, which bounds a node's neighbours on average.
_ROWS_AT_ONCE = 4096


def diffused(data: CompressedData, hops: int) -> CompressedData:
    """The weighted graph (I + S + ... + S^hops) / (hops + 1), where S = D^-½ (A + I) D^-½."""
    graph, nodes = data.adjacency.to("cpu"), data.num_nodes
    weight = data.edge_weight.cpu().numpy() if "edge_weight" in data else np.ones(graph.num_edges)
    if (weight < 0).any():
        raise ValueError("diffusion needs edge weights of at least 0")
    identity = scipy.sparse.eye_array(nodes, dtype=np.float32, format="csr")
    arrays = weight.astype(np.float32), graph.src.numpy(), graph.ptr.numpy()
    step = scipy.sparse.csr_array(arrays, shape=(nodes, nodes)) + identity
    scale = scipy.sparse.diags_array(step.sum(1) ** -0.5)
    step = (scale @ step @ scale).tocsr()
    parts = []
    for start in range(0, nodes, _ROWS_AT_ONCE):
        total = power = identity[start : start + _ROWS_AT_ONCE]
        for _ in range(hops):
            power = _pruned(power @ step)
            total = total + power
        parts.append(_pruned(total / (hops + 1)))
    matrix = scipy.sparse.vstack(parts, format="csr").sorted_indices()
    out, device = copy.copy(data), data.adjacency.ptr.device
    ptr, src = torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).int()
    out.adjacency = Graph(ptr, src, nodes, rows_sorted=True).to(device)
    out.edge_weight = torch.from_numpy(matrix.data).to(device, torch.float32)
    return out


def _pruned(matrix: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
    matrix.data[matrix.data < _SMALLEST] = 0
    matrix.eliminate_zeros()
    return matrix
