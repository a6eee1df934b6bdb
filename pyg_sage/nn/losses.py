"""Losses for training without labels.

Unit vectors score within [-1, 1], which is too narrow for a confident logit, so every score is
divided by a temperature.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.nn.decoders import Decoder, DotDecoder

_DOT = DotDecoder()


def link_bce_loss(
    src: Tensor,
    pos: Tensor,
    neg: Tensor,
    temperature: float = 0.1,
    mask: Tensor | None = None,
    decoder: Decoder | None = None,
) -> Tensor:
    """Binary cross-entropy with logits; the positives' mean and the negatives' weigh the same.

    Args:
        src: [P, D], the embeddings of the positive pairs' sources.
        pos: [P, D], those of their destinations.
        neg: [P, k, D] for each pair's own negative destinations, or [S, D] for ones that all pairs
            share. Only a [P] mask makes [P, D] one of its own for each pair.
        temperature: Divides every score.
        mask: [P, k], [P, S] or [P], False for the negatives to leave out: `batch.neg_mask`.
        decoder: Scores the pairs; the dot product by default.

    Returns:
        A scalar.

    Example:
        >>> link_bce_loss(torch.zeros(8, 4), torch.zeros(8, 4), torch.zeros(8, 3, 4))
        tensor(0.6931)
    """
    positive, negative, kept = _scores(src, pos, neg, temperature, mask, decoder)
    against = (F.softplus(negative) * kept).sum() / kept.sum().clamp(min=1)
    return (F.softplus(-positive).mean() + against) / 2


def link_softmax_loss(
    src: Tensor,
    pos: Tensor,
    neg: Tensor,
    temperature: float = 0.1,
    mask: Tensor | None = None,
    decoder: Decoder | None = None,
) -> Tensor:
    """Cross-entropy of telling each positive from its negatives.

    Args:
        src: [P, D], the embeddings of the positive pairs' sources.
        pos: [P, D], those of their destinations.
        neg: [P, k, D] for each pair's own negatives, or [S, D] for shared ones.
        temperature: Divides every score.
        mask: `batch.neg_mask`, as in `link_bce_loss`.
        decoder: Scores the pairs; the dot product by default.

    Returns:
        A scalar, the mean over the pairs.

    Example:
        >>> link_softmax_loss(torch.zeros(8, 4), torch.zeros(8, 4), torch.zeros(3, 4))
        tensor(1.3863)
    """
    positive, negative, kept = _scores(src, pos, neg, temperature, mask, decoder)
    negative = torch.where(kept, negative, torch.finfo(negative.dtype).min)
    return -torch.cat([positive[:, None], negative], 1).log_softmax(1)[:, 0].mean()


def _scores(
    src: Tensor,
    pos: Tensor,
    neg: Tensor,
    temperature: float,
    mask: Tensor | None,
    decoder: Decoder | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """The positives' scores [P], the negatives' [P, k], and which of those count."""
    if not temperature > 0:
        raise ValueError(f"temperature must be above 0, not {temperature}")
    if mask is not None and mask.dim() == 1:
        neg, mask = neg[:, None] if neg.dim() == 2 else neg, mask[:, None]
    shared = neg.dim() == 2
    fits = src.dim() == 2 and src.shape == pos.shape and neg.size(-1) == src.size(1)
    if not fits or not (shared or (neg.dim() == 3 and len(neg) == len(src))):
        shapes = ", ".join(str(list(t.shape)) for t in (src, pos, neg))
        raise ValueError(
            f"src and pos must be [P, D], and neg [P, k, D], [S, D] or, with a [P] mask, "
            f"[P, D]: {shapes}"
        )
    decoder = decoder or _DOT
    negative = decoder.pairwise(src, neg) if shared else decoder(src[:, None], neg)
    if mask is None:
        mask = torch.ones_like(negative, dtype=torch.bool)
    if mask.shape != negative.shape:
        raise ValueError(f"mask must have shape {list(negative.shape)}, not {list(mask.shape)}")
    dtype = torch.promote_types(src.dtype, torch.float32)
    return decoder(src, pos).to(dtype) / temperature, negative.to(dtype) / temperature, mask
