"""Decides `exclude="auto"`: whether being an edge would give a pair's label away."""

import torch
from torch import Tensor

from pyg_sage.sampling.sampler import NeighborSampler

_CHUNK = 1 << 22


def gives_labels_away(
    sampler: NeighborSampler, pairs: Tensor, label: Tensor | None, draws_negatives: bool
) -> bool:
    """Whether the positives are all edges, and are set against pairs that are not."""
    forward = _are_edges(sampler, pairs, 0)
    if _separates(forward, label, draws_negatives):
        return True
    # A link may be listed one way round in the graph, and the other way among the pairs.
    return _separates(forward | _are_edges(sampler, pairs, 1), label, draws_negatives)


def _are_edges(sampler: NeighborSampler, pairs: Tensor, source: int) -> Tensor:
    graph, found = sampler.graph, []
    for chunk in pairs.split(_CHUNK, 1):
        chunk = chunk.to(sampler.device, torch.int64)
        start, stop = sampler.backend.find(graph.ptr, graph.src, chunk[source], chunk[1 - source])
        found.append(stop > start)
    return torch.cat(found).cpu()


def _separates(is_edge: Tensor, label: Tensor | None, draws_negatives: bool) -> bool:
    if is_edge.all():
        return label is None or draws_negatives
    if label is None or not is_edge.any():
        return False
    label = label.cpu().reshape(len(label), -1)
    positive = (label > 0).any(1)
    if positive.any() and is_edge[positive].all():
        return True
    # "No link" may also be a class other than 0.
    return torch.equal((label == label[~is_edge][0]).all(1), ~is_edge)
