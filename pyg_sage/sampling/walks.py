"""Positive pairs from short random walks, as in the GraphSAGE paper."""

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.cpu.walks import walk_pairs


def random_walk_pairs(
    graph: Graph, walks_per_node: int, length: int, generator: torch.Generator | None = None
) -> Tensor:
    """Walks `length` steps from every node; returns the (start, visited) pairs as [2, P].

    A step moves to a uniformly drawn in-neighbour, and a walk ends at a node that has none. A
    return to the start gives no pair. Walks run on the CPU; the result is on the graph's device.
    """
    if graph.num_src != graph.num_dst:
        raise ValueError(f"walks need one set of nodes, not {graph.num_src} and {graph.num_dst}")
    if walks_per_node < 1 or length < 1:
        raise ValueError(
            f"walks_per_node and length must be at least 1, not {walks_per_node} and {length}"
        )
    pairs = walk_pairs(graph.ptr.cpu(), graph.src.cpu(), walks_per_node, length, new_key(generator))
    return pairs.to(graph.ptr.device)
