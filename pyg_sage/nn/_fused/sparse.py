"""Node features that may be a sparse CSR matrix, such as bags of words."""

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.nn._fused.dense import dense
from pyg_sage.nn.aggregate import neighbor_sum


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
