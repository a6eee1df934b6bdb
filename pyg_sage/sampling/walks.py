"""Positive pairs from short random walks, as in the GraphSAGE paper."""

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.cpu.walks import walk_pairs


def random_walk_pairs(
    graph: Graph, walks_per_node: int, length: int, generator: torch.Generator | None = None
) -> Tensor:
    """Pairs the start of each random walk with the other nodes that it visits.

    A step moves to a uniformly drawn in-neighbour, and a walk ends at a node that has none.

    Args:
        graph: The edges, as from `Graph.of(data)`. Walks run on the CPU.
        walks_per_node: The walks that start at each node.
        length: The steps of a walk.
        generator: The source of randomness; torch's CPU generator by default.

    Returns:
        The int64 (start, visited) pairs, [2, P], on the graph's device.

    Example:
        >>> path = Graph.from_edges(torch.tensor([[1, 2], [0, 1]]), 3, 3)
        >>> random_walk_pairs(path, walks_per_node=1, length=2).tolist()
        [[0, 0, 1], [1, 2, 2]]
    """
    if graph.num_src != graph.num_dst:
        raise ValueError(f"walks need one set of nodes, not {graph.num_src} and {graph.num_dst}")
    if walks_per_node < 1 or length < 1:
        raise ValueError(
            f"walks_per_node and length must be at least 1, not {walks_per_node} and {length}"
        )
    pairs = walk_pairs(graph.ptr.cpu(), graph.src.cpu(), walks_per_node, length, new_key(generator))
    return pairs.to(graph.ptr.device)
