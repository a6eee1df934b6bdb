"""Node pairs packed into one int64 each, so that a set of pairs is a sorted array."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Keys = NDArray[np.int64]


def pack(src: NDArray[np.integer], dst: NDArray[np.integer], undirected: bool = False) -> Keys:
    """One key a pair. With `undirected`, a pair and its reverse get the same key."""
    if undirected:
        src, dst = np.minimum(src, dst), np.maximum(src, dst)
    keys = src.astype(np.int64)
    keys <<= 32
    keys |= dst
    return keys


def unpack(keys: Keys, reverses: bool = False) -> Tensor:
    """The pairs as an int64 [2, E] tensor, followed on request by their reverses."""
    count = len(keys)
    out = np.empty((2, count * (1 + reverses)), np.int64)
    np.right_shift(keys, 32, out=out[0, :count])
    np.bitwise_and(keys, 0xFFFFFFFF, out=out[1, :count])
    if reverses:
        out[0, count:] = out[1, :count]
        out[1, count:] = out[0, :count]
    return torch.from_numpy(out)


def distinct(keys: Keys) -> Keys:
    """The distinct keys, ascending. Sorts `keys` in place, far faster than `np.unique` hashes."""
    keys.sort()
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    return keys[first]


def contains(ascending: Keys, keys: Keys) -> NDArray[np.bool_]:
    """Whether each of `keys` is in `ascending`."""
    # A table of hashes rules out most keys for one memory access, where a search takes twenty.
    bits = (8 * len(ascending) + 1).bit_length()
    table = np.zeros(1 << bits, bool)
    table[hashes(ascending, bits)] = True
    found = table[hashes(keys, bits)]
    likely = keys[found]
    found[found] = ascending.take(ascending.searchsorted(likely), mode="clip") == likely
    return found


def nth_absent(ascending: NDArray[np.integer], n: NDArray[np.int64]) -> NDArray[np.int64]:
    """The `n`-th of the numbers 0, 1, 2, ... that the distinct values of `ascending` leave out."""
    return n + (ascending - np.arange(len(ascending))).searchsorted(n, side="right")


def unlinked_pairs(
    rng: np.random.Generator, linked: Keys, num_nodes: int, count: int
) -> NDArray[np.int64]:
    """[2, count] pairs i < j outside `linked`, drawn by their rank, so that none is rejected."""
    free = num_nodes * (num_nodes - 1) // 2 - len(linked)
    if free == 0:
        raise ValueError("every pair of nodes is linked, so there is no negative to draw")
    node = np.arange(num_nodes)
    row_start = node * (2 * num_nodes - node - 1) // 2
    low, high = unpack(linked).numpy()
    ranks = np.sort(rng.choice(free, count, replace=count > free))  # Sorted searches are faster.
    place = nth_absent(row_start[low] + high - low - 1, ranks)
    low = row_start.searchsorted(place, side="right") - 1
    return np.stack([low, place - row_start[low] + low + 1])[:, rng.permutation(count)]


def hashes(keys: Keys, bits: int) -> NDArray[np.int64]:
    """A hash of that many bits for each key."""
    mixed = keys.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed >>= np.uint64(64 - bits)
    return mixed.view(np.int64)
