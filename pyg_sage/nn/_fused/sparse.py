"""Node features that may be a sparse CSR matrix, such as bags of words."""

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.nn._fused.aggregate import neighbor_sum
from pyg_sage.nn._fused.dense import dense


def to_dense(x: Tensor) -> Tensor:
    """`x.to_dense()` that leaves no trace in an exported graph when `x` is dense already."""
    return x if x.layout == torch.strided else x.to_dense()


def dense_or_csr(x: Tensor) -> Tensor:
    """`x`, with any other sparse layout converted to CSR."""
    return x if x.layout in (torch.strided, torch.sparse_csr) else x.to_sparse_csr()


def take_rows(x: Tensor, start: int, stop: int) -> Tensor:
    """`x[start:stop]`, for CSR too."""
    if start == 0 and stop >= x.size(0):
        return x
    if x.layout != torch.sparse_csr:
        return x[start:stop]
    ptr = x.crow_indices()[start : stop + 1]
    first, last = ptr[[0, -1]].tolist()
    return torch.sparse_csr_tensor(
        ptr - first,
        x.col_indices()[first:last],
        x.values()[first:last],
        (len(ptr) - 1, x.size(1)),
        check_invariants=False,
    )


def sparse_product(x: Tensor, weight: Tensor) -> Tensor:
    """`x @ weight.T` for a CSR `x`: each row sums the weight's columns that it names."""
    graph, values = Graph.from_adjacency(x, wait=False)
    return neighbor_sum(weight.t().contiguous(), Block(graph), values)


def linear(x: Tensor, weight: Tensor, bias: Tensor, relu: bool = False) -> Tensor:
    """`F.linear` and an optional ReLU, for a dense or CSR `x`."""
    if x.layout != torch.sparse_csr:
        return dense(x, weight, bias, relu=relu)
    out = sparse_product(x, weight).add_(bias)
    return out.relu_() if relu else out
