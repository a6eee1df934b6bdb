"""The first layer, from neighbour sums that are taken once for all steps.

A mean or a sum commutes with Q, and fixed features have fixed sums. Given a row of
`[n ‖ x ‖ s]`, where n aggregates the neighbours' raw features and s their weights, the layer is one
matrix product and reads no edge.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import take_rows
from pyg_sage.kernels.cpu.matmul import without_autocast
from pyg_sage.kernels.pool import empty
from pyg_sage.nn._fused.dense import dense
from pyg_sage.nn._fused.layer import finished
from pyg_sage.nn.aggregate import edge_factors, neighbor_sum

_CHUNK_VALUES = 1 << 22
_ALIGNMENT = 4  # Columns. A GPU's matrix units want rows of whole 16 bytes.


def presummed_width(num_features: int) -> int:
    """The columns of `[n ‖ x ‖ s]`, with the zeros that pad it."""
    return (2 * num_features // _ALIGNMENT + 1) * _ALIGNMENT


def presum(x: Tensor, whole: Block, mean: bool) -> Tensor:
    """Every node's `[n ‖ x ‖ s]` in float32, from dense features and the whole graph."""
    x, width = x.float().contiguous(), x.size(1)
    out = empty(len(x), presummed_width(width), dtype=x.dtype, device=x.device)
    ptr, step = whole.graph.ptr.cpu(), max(1, _CHUNK_VALUES // width)
    for start in range(0, len(x), step):
        rows = slice(start, min(start + step, len(x)))
        block = whole.part(rows, slice(int(ptr[rows.start]), int(ptr[rows.stop])), len(x))
        weight, scale = edge_factors(block, mean, x.dtype)
        out[rows, : 2 * width] = neighbor_sum(x, block, weight, scale, beside=x[rows])
        out[rows, 2 * width :] = 0
        if weight is None:
            degree = block.graph.ptr.diff()
            out[rows, 2 * width] = degree.sign() if mean else degree
        else:
            out[rows, 2 * width] = block.row_sums(weight)
    return out


class PresummedLayer:
    """Takes the place of `FusedLayer`, for a conv with no `q_act` whose input is from `presum`."""

    def __init__(self, conv: Any) -> None:
        self.conv = conv
        neighbor_weight, root_weight = conv.W.weight.tensor_split([conv.aggr_channels], 1)
        with without_autocast(root_weight.device.type):
            folded = neighbor_weight.mm(conv.Q.weight), neighbor_weight.mv(conv.Q.bias)
        matrix = torch.cat([folded[0], root_weight, folded[1][:, None]], 1)
        self.matrix = F.pad(matrix, (0, presummed_width(root_weight.size(1)) - matrix.size(1)))

    def send(self, x: Tensor) -> Tensor:
        return x

    def receive(self, sent: Tensor, x: Tensor, block: Block | None, p: float = 0.0) -> Tensor:
        """The block's destinations, or else all the rows of `x`. No edge is read."""
        rows = x if block is None else take_rows(x, 0, block.graph.num_dst)
        return finished(self.conv, p, dense, rows, self.matrix, self.conv.W.bias)
