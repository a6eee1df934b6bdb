"""Weights under which a sum over a node's sampled edges estimates the sum over all of them."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.typed import EdgeType
from pyg_sage.sampling.policies import Weighted
from pyg_sage.sampling.sampler import HopSampler


def estimator_weight(
    sampler: HopSampler, edge_type: EdgeType, edges: Any, targets: Tensor, hidden: Tensor | None
) -> Tensor:
    """For the store of a batch's `edges`, whose destinations have the node ids `targets`."""
    if "num_sampled_edges" not in edges or "edge_index" not in edges:
        raise ValueError("estimator_weight needs a directional batch's edge_index")
    policy, fanouts = sampler.policies[edge_type], sampler.fanouts[edge_type]
    weighted, dst = isinstance(policy, Weighted), edges.edge_index[1]
    if weighted and not policy.replace and max(fanouts, default=0) > 0:
        raise ValueError("estimator_weight needs replace=True when draws follow weight_attr")
    gaps = None if hidden is None else policy.hide(hidden.to(sampler.device))
    degree = policy.weighted_degree(targets.to(sampler.device), gaps).to(dst.device)
    drawn = dst.new_zeros(len(targets)).index_add_(0, dst, torch.ones_like(dst))
    weight, start = (degree / drawn).float()[dst], 0
    for fanout, count in zip(fanouts, edges.num_sampled_edges, strict=True):
        hop, start = slice(start, start + count), start + count
        if fanout < 0 and weighted:  # Each edge was taken once, whatever its weight.
            weight[hop] = torch.as_tensor(edges[sampler.settings.weight_attr][hop]).view(-1)
    return weight
