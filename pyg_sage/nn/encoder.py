"""The network's input from learned id embeddings, features, or both."""

import torch
from torch import Tensor

from pyg_sage.nn._fused.dense import dropout, linear

_INITIAL_LENGTH = 0.8


class Encoder(torch.nn.Module):
    """The sum of a node's id embedding and a projection of its features.

    The table takes no gradient. A step differentiates only the rows that it reads, and the trainer
    updates just those.

    Args:
        channels: The output width.
        num_ids: The table's rows; 0 for no table.
        num_features: The features' width; 0 for none.
        id_dropout: The fraction of nodes whose id embedding a training step hides, which teaches
            the network to do without, as it must for a new node.
        input_dropout: The dropout rate of the features or, without any, of the id embeddings.
        feature_scale: Multiplies the projection. All nodes share it, so it moves them far faster
            than their own embeddings do.
    """

    def __init__(
        self,
        channels: int,
        num_ids: int,
        num_features: int,
        id_dropout: float = 0.0,
        input_dropout: float = 0.0,
        feature_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.id_dropout, self.input_dropout = id_dropout, input_dropout
        self.feature_scale = feature_scale
        self.table = self.projection = None
        if num_ids:
            start = torch.empty(num_ids, channels).normal_(0, _INITIAL_LENGTH / channels**0.5)
            self.table = torch.nn.Parameter(start, requires_grad=False)
        if num_features:
            self.projection = torch.nn.Linear(num_features, channels)
            torch.nn.init.zeros_(self.projection.bias)

    def forward(self, x: Tensor, ids: Tensor | None) -> Tensor:
        """`combine`, with dropout in training mode."""
        if not self.training:
            return self.combine(x, ids)
        if ids is not None and self.id_dropout:
            ids = ids * (torch.rand(len(ids), 1, device=ids.device) >= self.id_dropout)
        if self.projection is None and ids is not None:
            return dropout(ids, self.input_dropout)
        return self.combine(dropout(x, self.input_dropout), ids)

    def combine(self, x: Tensor, ids: Tensor | None) -> Tensor:
        """From the same nodes' features, dense or CSR, and rows of the table."""
        if self.projection is None:
            assert ids is not None
            return ids
        weight, bias = (self.feature_scale * part for part in self.projection.parameters())
        out = linear(x.to(weight.device, weight.dtype), weight, bias)
        return out if ids is None else out + ids
