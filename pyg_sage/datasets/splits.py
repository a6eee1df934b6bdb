"""Seeded training, validation and test splits of nodes and of edges."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.graph.attributes import select_edges, take_apart
from pyg_sage.graph.pair_keys import contains, distinct, pack, unlinked_pairs, unpack
from pyg_sage.graph.store import check_no_edge_ids


def random_split(
    y: Tensor, fractions: Sequence[float] = (0.6, 0.2, 0.2), seed: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Training, validation and test masks that each take their fraction of every class.

    Args:
        y: [N] integer classes. Nodes whose class is below 0 are in no mask.
        fractions: They may sum to less than 1. Every class keeps a training node.
        seed: Fixes the split.

    Example:
        >>> [int(mask.sum()) for mask in random_split(torch.arange(100) % 2)]
        [60, 20, 20]
    """
    if y.is_floating_point() or y.dim() == 0 or y.numel() != len(y):
        raise ValueError(f"y must hold one integer a node, not {y.dtype} {list(y.shape)}")
    if not (
        len(fractions) == 3
        and fractions[0] > 0
        and min(fractions) >= 0
        and sum(fractions) <= 1 + 1e-9
    ):
        raise ValueError(
            "fractions must be three numbers that sum to at most 1, the first above 0, "
            f"not {fractions}"
        )
    labels, rng = y.reshape(-1).cpu().numpy(), np.random.default_rng(seed)
    nodes = rng.permutation(np.flatnonzero(labels >= 0))
    nodes = nodes[np.argsort(labels[nodes], kind="stable")]
    size = np.unique(labels[nodes], return_counts=True)[1]
    rank = np.arange(len(nodes)) - np.repeat(size.cumsum() - size, size)
    # Each class rounds its own way, so that many small classes still fill every part.
    place = (rank + np.repeat(rng.random(len(size)), size)) / np.repeat(size, size)
    part = np.full(len(labels), -1)
    part[nodes] = np.where(rank == 0, 0, np.cumsum(fractions).searchsorted(place, side="right"))
    train, valid, test = (torch.from_numpy(part == i).to(y.device) for i in range(3))
    return train, valid, test


def split_edges(
    data: Data, valid: float = 0.05, test: float = 0.10, seed: int = 0, undirected: bool = True
) -> LinkData:
    """Holds out linked pairs of nodes, each in both directions and with all its parallel edges.

    Args:
        data: The graph. The split does not depend on the order of its edges.
        valid: The fraction of the linked pairs to hold out for validation.
        test: The same for testing.
        seed: Fixes the split.
        undirected: Whether a held-out pair is one positive, lower id first. Otherwise each
            direction in which it is linked is a positive, and negatives point either way.

    Returns:
        A plain `Data` with the other edges and all attributes, and the two parts. Each has as many
        negatives as positives, drawn uniformly from the pairs that are linked in neither direction.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> split_edges(cora()).test.pos.shape
        torch.Size([2, 528])
    """
    if not (valid >= 0 and test >= 0 and 0 < valid + test < 1):
        raise ValueError(
            f"valid and test must be fractions with a sum between 0 and 1, not {valid} and {test}"
        )
    graph, on_edges, others = take_apart(data)
    check_no_edge_ids(others)
    device, src = graph.src.device, graph.src.cpu().numpy()
    dst = np.repeat(np.arange(graph.num_dst, dtype=np.int32), graph.ptr.diff().cpu().numpy())
    keys = pack(src, dst, undirected=True)
    linked = distinct(keys[src != dst])
    sizes = [max(round(part * len(linked)), math.ceil(part)) for part in (valid, test)]
    if sum(sizes) >= len(linked):
        raise ValueError(
            f"the graph is too small to split: it links {len(linked)} pairs of nodes, and "
            f"{sum(sizes)} would be held out"
        )

    rng = np.random.default_rng(seed)
    held = linked[rng.choice(len(linked), sum(sizes), replace=False)]
    gone = contains(np.sort(held), keys)
    positives = np.split(held, sizes[:1])
    if not undirected:
        arcs, pairs = pack(src[gone], dst[gone]), keys[gone]
        positives = [distinct(arcs[contains(np.sort(part), pairs)]) for part in positives]
    negatives = unlinked_pairs(rng, linked, graph.num_dst, sum(map(len, positives)))
    if not undirected:
        negatives = rng.permuted(negatives, axis=0)
    held_out = [
        Pairs(unpack(pos).to(device), torch.tensor(neg, device=device))
        for pos, neg in zip(positives, np.hsplit(negatives, [len(positives[0])]), strict=True)
    ]

    kept = np.flatnonzero(~gone)
    edge_index = torch.from_numpy(np.stack([src[kept], dst[kept]], dtype=np.int64))
    rows = graph.edge_id[kept] if graph.edge_id is not None else torch.from_numpy(kept)
    train = Data(
        edge_index=edge_index.to(device),
        num_nodes=graph.num_dst,
        **select_edges(data, graph, on_edges, rows),
        **others,
    )
    return LinkData(train, held_out[0], held_out[1])
