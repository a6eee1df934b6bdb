"""Checks the weights of edges and nodes, and draws nodes in proportion to them."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.kernels.cpu.random import alias_table


def check_weights(weight: Any, count: int, name: str) -> Tensor:
    """`weight` as a flat CPU tensor. It must hold `count` finite, non-negative values."""
    weight = torch.as_tensor(weight, device="cpu").detach()
    if weight.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], not {list(weight.shape)}")
    weight = weight.reshape(-1)
    if weight.dtype != torch.float64:
        weight = weight.float()
    if count > 0:
        low, high = weight.aminmax()
        if not (low >= 0 and high < torch.inf):
            at = int((~(weight.isfinite() & (weight >= 0))).nonzero()[0])
            raise ValueError(
                f"{name} must be finite and not negative, but entry {at} is {weight[at]:g}"
            )
    return weight


class NodeDistribution:
    """Turns uniform numbers into nodes in O(1), uniformly or in proportion to weights."""

    def __init__(
        self, weight: Tensor | None, num_nodes: int, name: str, device: torch.device
    ) -> None:
        self.num_nodes = num_nodes
        #: Relative to the largest, on the CPU.
        self.weight = torch.ones(1, dtype=torch.float64, device="cpu").expand(num_nodes)
        table = self.weight.new_empty(0), self.weight.new_empty(0, dtype=torch.int32)
        if weight is not None:
            weight = check_weights(weight, num_nodes, name).double()
            if not weight.any():
                raise ValueError(f"{name} is zero for every node")
            self.weight = weight / weight.max()
            table = alias_table(self.weight)
        self.share, self.alias = (part.to(device) for part in table)  #: Empty if uniform.

    def __call__(self, chance: Tensor) -> Tensor:
        scaled = chance * self.num_nodes
        slot = scaled.long()
        if self.share.numel() == 0:
            return slot
        return torch.where(scaled.frac_() < self.share.take(slot), slot, self.alias.take(slot))
