"""The conv without Q and W: the neighbours' sum or mean, plus the node's own row."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import take_rows, to_dense
from pyg_sage.nn._fused.dense import dropout
from pyg_sage.nn._fused.layer import edge_factors
from pyg_sage.nn.aggregate import neighbor_sum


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
        weight, scale = edge_factors(block, self.conv.reduce == "mean", sent.dtype)
        root = to_dense(take_rows(x_dst, 0, block.graph.num_dst))
        out = torch.addcmul(
            neighbor_sum(to_dense(sent), block, weight, scale), root, self.conv.W.weight
        )
        return dropout(self.conv.finish(out), p)
