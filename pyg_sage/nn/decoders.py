"""Decoders: how the embeddings of two nodes become the score of their link."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

_CHUNK_VALUES = 1 << 20


class Decoder(torch.nn.Module, ABC):
    """A model's decoder is trained, averaged and saved with its network."""

    @abstractmethod
    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        """Scores [..., D] sources against [..., D] destinations, whose shapes broadcast."""

    def pairwise(self, src: Tensor, dst: Tensor, out: Tensor | None = None) -> Tensor:
        """The [n, m] scores of each of [n, D] sources against each of [m, D] destinations."""
        scores = self(src[:, None], dst[None])
        return scores if out is None else out.copy_(scores)

    @torch.no_grad()
    def score_ids(self, z: Tensor, src: Tensor, dst: Tensor) -> Tensor:
        """The scores of [P] source ids against [P, K] destination ids, in bounded memory."""
        budget = _CHUNK_VALUES * (1 if z.is_cpu else 128)
        step = max(1, budget // (dst.size(1) * z.size(1)))
        out = z.new_empty(dst.shape)
        for start in range(0, len(src), step):
            a, b = (ids[start : start + step].to(z.device) for ids in (src, dst))
            rows = z.index_select(0, b.flatten()).view(*b.shape, -1)
            out[start : start + step] = self(z[a, None], rows)
        return out


class DotDecoder(Decoder):
    """The dot product."""

    def forward(self, src: Tensor, dst: Tensor) -> Tensor:
        return (src * dst).sum(-1)

    def pairwise(self, src: Tensor, dst: Tensor, out: Tensor | None = None) -> Tensor:
        return torch.mm(src, dst.t(), out=out)
