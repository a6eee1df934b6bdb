"""Link losses that score each source once against the negatives, however many positives it has.

Scores are dot products, so a source needs only the sum of its positives' embeddings. A step over
every edge then costs one neighbour sum and one product of sources and negatives.
"""

from typing import Any, NamedTuple

import torch
from torch import Tensor

_CHUNK_VALUES = 1 << 19  # Scores that are held at once, and stay in cache.


class Sources(NamedTuple):
    """The distinct sources of a step's positive pairs."""

    query: Tensor  #: [U, D].
    positives: Tensor  #: [U, D], the sum of each one's destinations.
    counts: Tensor  #: [U], how many those are.


def multinomial_loss(sources: Sources, negatives: Tensor, chance: Tensor, weight: Tensor) -> Tensor:
    """The mean cross-entropy of picking each positive from among all nodes.

    The [S, D] `negatives` stand for all nodes, each with its [S] `chance` of being drawn. Nothing
    corrects for that, so a score learns the log of how much likelier a link is than its draw.
    `weight` [U] is that of each of a source's pairs.
    """
    total = (sources.counts * weight).sum()
    keys = torch.column_stack([negatives, chance.clamp(min=1e-30).log()])
    queries = torch.column_stack([sources.query, torch.ones_like(weight)])
    against = _LogSumExp.apply(queries, keys, sources.counts * weight / total)
    return against - (sources.query * sources.positives).sum(1) @ weight / total


def squared_loss(sources: Sources, negatives: Tensor, weight: Tensor, part: Tensor) -> Tensor:
    """The squared distance of the scores from the adjacency matrix, for each of its edges.

    Each of the [S, D] `negatives` stands for `weight` [S] nodes. `part` [U] is the fraction of a
    source's edges that the step holds, and so of its row that the step answers for.
    """
    gram = (negatives * weight[:, None]).t() @ negatives
    rows = ((sources.query @ gram) * part[:, None] - 2 * sources.positives) * sources.query
    return 1 + rows.sum() / sources.counts.sum()


class _LogSumExp(torch.autograd.Function):
    """`weight @ (queries @ keys.T).logsumexp(1)`, with its gradient from the same pass."""

    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        queries, keys, weight = inputs
        step = max(64, _CHUNK_VALUES // len(keys)) if keys.is_cpu else (1 << 28) // len(keys)
        grad_queries, grad_keys = torch.empty_like(queries), torch.zeros_like(keys)
        total = weight.new_zeros(())
        for query, grad, w in zip(
            *(t.split(step) for t in (queries, grad_queries, weight)), strict=True
        ):
            scores = (query @ keys.t()).float()
            top = scores.amax(1, keepdim=True)
            sums = scores.sub_(top).exp_().sum(1, keepdim=True)
            total += (w[:, None] * (sums.log() + top)).sum()
            factor = w[:, None] / sums
            torch.mul(scores @ keys, factor, out=grad)
            grad_keys += scores.t() @ (query * factor)
        ctx.save_for_backward(grad_queries, grad_keys)
        return total

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        grad_queries, grad_keys = ctx.saved_tensors
        return grad_queries * grads[0], grad_keys * grads[0], None
