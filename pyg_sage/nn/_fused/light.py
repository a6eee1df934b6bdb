"""The conv without Q and W: the neighbours' sum or mean, plus the node's own row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import take_rows, to_dense
from pyg_sage.nn._fused.dense import dropout
from pyg_sage.nn.aggregate import edge_factors, neighbor_sum


class AddRoot(torch.nn.Module):
    """Stands where W would, as the fixed matrix [I ‖ scale · I]."""

    def __init__(self, scale: float) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([float(scale)]), requires_grad=False)

    def forward(self, both: Tensor) -> Tensor:
        neighbors, root = both.chunk(2, -1)
        return neighbors + self.weight * root


class LightLayer:
    """Takes the place of `FusedLayer`."""

    aggregates_first, can_narrow = True, False

    def __init__(self, conv: Any) -> None:
        self.conv = conv

    def send(self, x_src: Tensor) -> Tensor:
        return to_dense(x_src)

    def receive(self, sent: Tensor, x_dst: Tensor, block: Block, p: float = 0.0) -> Tensor:
        root = to_dense(take_rows(x_dst, 0, block.graph.num_dst))
        out = torch.addcmul(_neighbors(self.conv, sent, block), root, self.conv.W.weight)
        return dropout(self.conv.finish(out), p)


def light_sum(relations: Sequence[tuple[Any, Tensor, Block]], root: Tensor) -> Tensor:
    """`Σ (n + scale · root)` over such convs, with their sources and blocks."""
    out = root * sum(conv.W.weight for conv, _, _ in relations)
    for conv, x_src, block in relations:
        if block.graph.num_edges:
            out = out + _neighbors(conv, x_src, block)
    return out


def _neighbors(conv: Any, x_src: Tensor, block: Block) -> Tensor:
    weight, scale = edge_factors(block, conv.reduce == "mean", x_src.dtype)
    return neighbor_sum(to_dense(x_src), block, weight, scale)
