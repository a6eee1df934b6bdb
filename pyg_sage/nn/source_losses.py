"""Link losses that score each source once against the negatives, however many positives it has.

Scores are dot products, so the positives enter through a neighbour sum. A step over every edge
then costs that sum and one product of sources and negatives, and holds no pairs × channels tensor.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.kernels.cpu.aggregate import edge_dots
from pyg_sage.nn._fused.autograd import suits_cpu_kernels
from pyg_sage.nn.aggregate import neighbor_sum

_CHUNK_VALUES = 1 << 18  # Scores that the CPU holds at once, and keeps in cache.
_DEVICE_CHUNK_VALUES = 1 << 27
_FORGIVEN_FROM = 0.6  # A non-edge that scores more is likelier a missing link than a mistake.
_SHARPNESS = 10


def multinomial_loss(
    query: Tensor, z: Tensor, positives: Block, negatives: Tensor, chance: Tensor, weight: Tensor
) -> Tensor:
    """The mean cross-entropy of picking each positive from among all nodes.

    Nothing corrects for the negatives' draw, so a score learns the log of how much likelier a node
    is as a link than as a negative.

    Args:
        query: [U, D], the distinct sources.
        z: [N, D], the nodes that `positives` and `negatives` refer to.
        positives: Each source's destinations.
        negatives: [G, S] rows of `z`. The sources are dealt into G runs, each with S of its own.
        chance: [S], the fraction of all draws that each of those stands for.
        weight: [U], the weight of each of a source's pairs.
    """

    def log_sum_exp(scores: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        top = scores.amax(1, keepdim=True)
        sums = scores.sub_(top).exp_().mul_(chance).sum(1, keepdim=True)
        return sums.log() + top, scores, 1 / sums

    counts = positives.graph.ptr.diff() * weight
    against = _OverNegatives.apply(query, z, negatives, counts, log_sum_exp)
    return (against - (query * neighbor_sum(z, positives, None)).sum(1) @ weight) / counts.sum()


def squared_loss(
    query: Tensor, z: Tensor, positives: Block, negatives: Tensor, nodes: Tensor, part: Tensor
) -> Tensor:
    """The squared distance of the scores from the adjacency matrix, for each of its edges.

    An edge may score above 1 at no cost, and a non-edge's cost stops growing at a score of 0.6.
    Otherwise the model would learn to deny the very links that it is meant to find.

    Args:
        query, z, positives, negatives: As in `multinomial_loss`.
        nodes: [S], how many nodes each negative stands for.
        part: [U], the fraction of each source's edges that `positives` holds.
    """

    def as_non_edges(scores: Tensor) -> tuple[Tensor, Tensor, Tensor | float]:
        cost, slope = _non_edge_cost(scores)
        return cost @ nodes[:, None], slope.mul_(nodes), 1.0

    with torch.no_grad():  # Edges are among all pairs too, so what they cost there is taken back.
        scores = _edge_scores(query, z, positives)
        short, (cost, slope) = (1 - scores).relu_(), _non_edge_cost(scores)
    linear = (query * neighbor_sum(z, positives, -2 * short - slope)).sum()
    edges = (short.square() - cost).sum() + linear - linear.detach()
    return (edges + _OverNegatives.apply(query, z, negatives, part, as_non_edges)) / len(scores)


def _non_edge_cost(scores: Tensor) -> tuple[Tensor, Tensor]:
    """The square of a soft minimum of the score and 0.6, and its derivative."""
    room = _FORGIVEN_FROM - scores
    capped = F.softplus(room, _SHARPNESS).neg_().add_(_FORGIVEN_FROM)
    return capped.square(), room.mul_(_SHARPNESS).sigmoid_().mul_(capped).mul_(2)


def _edge_scores(query: Tensor, z: Tensor, positives: Block) -> Tensor:
    graph = positives.graph
    if suits_cpu_kernels(z) and query.dtype == z.dtype:
        return edge_dots(graph.ptr, graph.src, query, z)
    step = max(1, _DEVICE_CHUNK_VALUES // z.size(1))
    chunks = graph.edge_index().split(step, 1)
    return torch.cat([(z[ends[0]] * query[ends[1]]).sum(1) for ends in chunks])


class _OverNegatives(torch.autograd.Function):
    """The weighted sum of `cost` over each source's scores with its negatives, a few at a time.

    `cost` may overwrite its scores. It returns each row's value, and the derivatives as a matrix
    and a factor for each row. So the gradient comes from the same pass, and no score is kept.
    """

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        query, z, negatives, weight, cost = arguments
        budget = _CHUNK_VALUES if query.is_cpu else _DEVICE_CHUNK_VALUES
        step, groups = max(128, budget // negatives.size(1)), len(negatives)
        to_query, to_z, total = torch.empty_like(query), torch.zeros_like(z), query.new_zeros(())
        for group, ids in enumerate(negatives):
            keys = z.index_select(0, ids)
            to_keys, stop = torch.zeros_like(keys), len(query) * (group + 1) // groups
            for start in range(len(query) * group // groups, stop, step):
                rows = slice(start, min(stop, start + step))
                values, slopes, factor = cost(query[rows] @ keys.t())
                total += values[:, 0] @ weight[rows]
                factor = factor * weight[rows, None]
                torch.mul(slopes @ keys, factor, out=to_query[rows])
                to_keys.addmm_(slopes.t(), query[rows] * factor)
            to_z.index_add_(0, ids, to_keys)
        ctx.save_for_backward(to_query, to_z)
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        to_query, to_z = ctx.saved_tensors
        return to_query * grad, to_z * grad, None, None, None
