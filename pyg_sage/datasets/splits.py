"""Seeded training, validation and test splits of nodes and of edges."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.graph import Graph
from pyg_sage.graph.arrays import as_dates, as_numbers
from pyg_sage.graph.attributes import select_edges, take_apart
from pyg_sage.graph.pair_keys import (
    Keys,
    contains,
    distinct,
    nth_absent,
    pack,
    unlinked_pairs,
    unpack,
)
from pyg_sage.graph.sides import checked_side, user_first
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
    data: Data,
    valid: float = 0.05,
    test: float = 0.10,
    seed: int = 0,
    undirected: bool = True,
    *,
    by: Literal["pair", "user", "time"] = "pair",
) -> LinkData:
    """Holds out linked pairs of nodes, each in both directions and with all its parallel edges.

    Args:
        data: The graph. The split does not depend on the order of its edges. With `data.side`,
            held-out pairs and their negatives each join a user, who comes first, and an item.
        valid: The fraction of the linked pairs to hold out for validation.
        test: The same for testing.
        seed: Fixes the split.
        undirected: Whether a held-out pair is one positive, lower id first. Otherwise each
            direction in which it is linked is a positive, and negatives point either way.
        by: "pair" draws from all pairs. "user" takes the fractions of each user's pairs, and
            leaves every user one. "time" holds out the pairs that were linked last, by
            `data.edge_time`, and keeps only the edges from before them.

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
    if by not in ("pair", "user", "time"):
        raise ValueError(f"by must be 'pair', 'user' or 'time', not {by!r}")
    graph, on_edges, others = take_apart(data)
    check_no_edge_ids(others)
    side = checked_side(others["side"], graph.num_dst) if "side" in others else None
    device, src = graph.src.device, graph.src.cpu().numpy()
    dst = np.repeat(np.arange(graph.num_dst, dtype=np.int32), graph.ptr.diff().cpu().numpy())
    keys = pack(src, dst, undirected=True)
    eligible = src != dst if side is None else side.numpy()[src] != side.numpy()[dst]
    linked = distinct(keys[eligible])
    sizes = [max(round(part * len(linked)), math.ceil(part)) for part in (valid, test)]
    if sum(sizes) >= len(linked):
        raise ValueError(
            f"the graph is too small to split: it links {len(linked)} pairs of nodes, and "
            f"{sum(sizes)} would be held out"
        )

    rng = np.random.default_rng(seed)
    if by == "time":
        time = _edge_time(graph, on_edges)
        positives, start = _latest(linked, keys[eligible], time[eligible], sizes)
        gone = time >= start
    else:
        if by == "user":
            positives = _of_each_user(linked, side, valid, test, seed)
        else:
            held = linked[rng.choice(len(linked), sum(sizes), replace=False)]
            positives = np.split(held, sizes[:1])
        gone = contains(np.sort(np.concatenate(positives)), keys)
    if side is None and not undirected:
        arcs, pairs = pack(src[gone], dst[gone]), keys[gone]
        positives = [distinct(arcs[contains(np.sort(part), pairs)]) for part in positives]
    held_out = [unpack(part) for part in positives]
    count = sum(map(len, positives))
    if side is None:
        unlinked = unlinked_pairs(rng, linked, graph.num_dst, count)
        negatives = torch.from_numpy(unlinked if undirected else rng.permuted(unlinked, axis=0))
    else:
        held_out = [user_first(part, side) for part in held_out]
        negatives = _unlinked_across(rng, linked, side, count)
    parts = [
        Pairs(pos.to(device), neg.contiguous().to(device))
        for pos, neg in zip(held_out, negatives.tensor_split([len(positives[0])], 1), strict=True)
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
    return LinkData(train, parts[0], parts[1])


def _of_each_user(
    linked: Keys, side: Tensor | None, valid: float, test: float, seed: int
) -> list[Keys]:
    if side is None:
        raise ValueError("by='user' needs data.side, which marks users 0 and items 1")
    users = user_first(unpack(linked), side)[0]
    masks = random_split(users, (1 - valid - test, valid, test), seed)
    return [linked[mask.numpy()] for mask in masks[1:]]


def _edge_time(graph: Graph, on_edges: dict[str, Any]) -> np.ndarray:
    """Takes the times out of the attributes: they end at the split, and serve only to make it."""
    names = [name for name in ("edge_time", "time") if name in on_edges]
    if not names:
        raise ValueError("by='time' needs data.edge_time, one number an edge")
    time = checked_times(on_edges.pop(names[0]), graph.num_edges, f"data.{names[0]}")
    return graph.cpu().arrange(time).numpy()


def checked_times(time: Any, count: int, name: str) -> Tensor:
    """Finite numbers, or dates, as a vector on the CPU."""
    if (dates := as_dates(time)) is not None:
        time = np.where(np.isnat(dates), np.nan, dates.astype(np.int64))
    elif not isinstance(time, Tensor) and (dtype := np.asarray(time).dtype).kind not in "iuf":
        raise ValueError(f"{name} must hold numbers or dates, not {dtype}")
    time = as_numbers(time, name)
    if time.shape != (count,) or not time.isfinite().all():
        raise ValueError(f"{name} must hold {count} times, and none may be missing")
    return time.cpu()


def time_parts(time: np.ndarray, sizes: Sequence[int]) -> list[np.ndarray]:
    """Masks of about `sizes` of the latest times. Equal times stay together."""
    ordered, valid, test = np.sort(time), *sizes
    is_test = time >= ordered[-test] if test else np.zeros(len(time), bool)
    earlier = len(time) - int(is_test.sum())
    is_valid = (time >= ordered[max(0, earlier - valid)]) & ~is_test & (valid > 0)
    if (is_valid | is_test).all():
        raise ValueError("the times are too much alike to split by: nothing is left to train on")
    return [is_valid, is_test]


def _latest(linked: Keys, keys: Keys, time: np.ndarray, sizes: list[int]) -> tuple[list[Keys], Any]:
    """The pairs whose first edges are the latest, and the time at which those begin."""
    first = np.full(len(linked), time.max())
    np.minimum.at(first, linked.searchsorted(keys), time)
    masks = time_parts(first, sizes)
    return [linked[mask] for mask in masks], first[masks[0] | masks[1]].min()


def _unlinked_across(rng: np.random.Generator, linked: Keys, side: Tensor, count: int) -> Tensor:
    """[2, count] users and items outside `linked`, drawn by their rank among all such pairs."""
    users, items = (~side).nonzero()[:, 0], side.nonzero()[:, 0]
    free = len(users) * len(items) - len(linked)
    if free == 0:
        raise ValueError("every user is linked to every item, so there is no negative to draw")
    user, item = user_first(unpack(linked), side)
    taken = torch.searchsorted(users, user) * len(items) + torch.searchsorted(items, item)
    place = nth_absent(np.sort(taken.numpy()), rng.choice(free, count, replace=count > free))
    return torch.stack([users[place // len(items)], items[place % len(items)]])
