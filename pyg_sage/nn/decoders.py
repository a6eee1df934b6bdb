"""Decoders: how the embeddings of two nodes become the score of their link."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor


class Decoder(torch.nn.Module, ABC):
    """A model's decoder is trained, averaged and saved with its network."""

    @abstractmethod
    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        """Scores [..., D] sources against [..., D] destinations, whose shapes broadcast."""

    def pairwise(self, src: Tensor, dst: Tensor) -> Tensor:
        """The [n, m] scores of each of [n, D] sources against each of [m, D] destinations."""
        return self(src[:, None], dst[None])


class DotDecoder(Decoder):
    """The dot product. Being linear in the destination, it scores a sum of them at once."""

    def query(self, src: Tensor) -> Tensor:
        """The vectors whose dot products with the destinations are the scores."""
        return src

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        return (self.query(src) * dst).sum(-1)

    def pairwise(self, src: Tensor, dst: Tensor) -> Tensor:
        return self.query(src) @ dst.t()


class DistMultDecoder(DotDecoder):
    """A dot product with a learned weight for each channel.

    Half of the weights start negative, so that a score can also be high between unlike nodes.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(1 - 2.0 * (torch.arange(channels) % 2))

    def query(self, src: Tensor) -> Tensor:
        return src * self.weight


class MLPDecoder(Decoder):
    """The dot product, plus a hidden layer on the product of the two ends."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = _mlp(channels, channels, 1)

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        product = src * dst
        return product.sum(-1) + self.mlp(product)[..., 0]


class LabelDecoder(Decoder):
    """Several outputs a pair, from a hidden layer that tells the source from the destination."""

    def __init__(self, channels: int, outputs: int) -> None:
        super().__init__()
        self.mlp = _mlp(3 * channels, channels, outputs)

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        return self.mlp(torch.cat(torch.broadcast_tensors(src, dst, src * dst), -1))


def _mlp(inputs: int, hidden: int, outputs: int) -> torch.nn.Module:
    layers = torch.nn.Linear(inputs, hidden), torch.nn.ReLU(), torch.nn.Linear(hidden, outputs)
    return torch.nn.Sequential(*layers)
