"""Groups edges by one endpoint with a stable counting sort."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, array, kernel, prefetch
from pyg_sage.kernels.pool import empty, empty_array
from pyg_sage.kernels.threads import num_threads, parallel

_AHEAD = 24
_LANES = 16
_MAX_RANKED = 96
_MIN_BUCKETED = 1 << 23  # Fewer edges are written within the cache, in whatever order.
_BUCKET_BITS = 10
_GLANCE = 64


@kernel
def _compress(lo: int, hi: int, edges: Array, num_src: int, ptr: Array, src: Array) -> bool:
    """Checks, and then writes, in loops with no branch that depends on the degrees."""
    sources, targets, to_src, rows = edges[0, lo:hi], edges[1, lo:hi], src[lo:hi], len(ptr) - 1
    before, last = edges[1, lo - 1] if lo else -1, targets[-1] if hi > lo else -1
    if hi > lo and not (-1 <= before <= targets[0] and targets[0] >= 0 and last < rows):
        return False
    for e in range(min(hi - lo - 1, _GLANCE)):  # Shuffled edges show at once.
        if targets[e] > targets[e + 1]:
            return False
    fits: Any = True
    for e in range(hi - lo):
        fits &= np.uint64(sources[e]) < np.uint64(num_src)
        to_src[e] = sources[e]
    for e in range(hi - lo - 1):
        fits &= targets[e] <= targets[e + 1]
    if not fits:
        return False
    stop = rows if hi == len(src) else last
    for i in range(before + 1, stop + 1):
        ptr[i] = hi
    for e in range(hi - lo - 1, -1, -1):  # A row that began before `lo` belongs to another thread.
        if targets[e] == before:
            break
        ptr[np.uint64(targets[e])] = lo + e
    for i in range(stop - 1, before, -1):  # An empty row starts where the next one does.
        ptr[i] = min(ptr[i], ptr[i + 1])
    return True


def compress_sorted(edges: Tensor, num_src: int, num_dst: int) -> tuple[Tensor, Tensor] | None:
    """The row pointers and sources of int64 edges, if they are in range and ordered by target."""
    n = edges.size(1)
    ptr, src = np.empty(num_dst + 1, np.int64), empty_array(n, np.int32)
    fits = all(parallel(_compress, n, n, array(edges), num_src, ptr, src))
    return (torch.from_numpy(ptr), torch.from_numpy(src)) if fits else None


@kernel
def _count(lo: int, hi: int, key: Array, shift: int, counts: Array) -> None:
    parts = len(counts)
    for part in range(lo, hi):
        for k in range(counts.shape[1]):
            counts[part, k] = 0
        for e in range(len(key) * part // parts, len(key) * (part + 1) // parts):
            counts[part, np.uint64(key[np.uint64(e)] >> shift)] += 1


@kernel
def _offsets(counts: Array, ptr: Array) -> None:
    total = 0
    for k in range(len(ptr) - 1):
        ptr[k] = total
        for part in range(len(counts)):
            count = counts[part, k]
            counts[part, k] = total
            total += count
    ptr[-1] = total


@kernel
def _place(
    lo: int, hi: int, key: Array, value: Array, cursors: Array, out: Array, order: Array
) -> None:
    parts, last = len(cursors), len(key) - 1
    for part in range(lo, hi):
        cursor = cursors[part]
        for e in range(len(key) * part // parts, len(key) * (part + 1) // parts):
            prefetch(cursor, key[min(e + 2 * _AHEAD, last)])
            ahead = cursor[key[min(e + _AHEAD, last)]]
            prefetch(out, ahead)
            prefetch(order, ahead)
            slot = cursor[key[e]]
            cursor[key[e]] = slot + 1
            out[slot] = value[e]
            order[slot] = e


@kernel
def _place_in_buckets(
    lo: int, hi: int, pairs: tuple, shift: int, cursors: Array, found: tuple
) -> None:
    """As `_place`, by the keys' high bits. The low bits go along."""
    (key, value), (out, order, low), parts = pairs, found, len(cursors)
    for part in range(lo, hi):
        cursor = cursors[part]
        for e in range(len(key) * part // parts, len(key) * (part + 1) // parts):
            at = np.uint64(e)
            bucket = np.uint64(key[at] >> shift)
            slot = cursor[bucket]
            cursor[bucket] = slot + 1
            prefetch(out, slot + 16)
            prefetch(order, slot + 16)
            prefetch(low, slot + 32)
            to = np.uint64(slot)
            out[to], order[to], low[to] = value[at], e, key[at] & ((1 << shift) - 1)


@kernel
def _sort_buckets(lo: int, hi: int, bounds: Array, shift: int, found: tuple, ptr: Array) -> None:
    """Sorts each bucket in place by the keys' low bits, and fills in its keys' offsets."""
    (out, order, low), cursor = found, np.empty(1 << shift, np.int64)
    for bucket in range(lo, hi):
        start, stop, first = bounds[bucket], bounds[bucket + 1], bucket << shift
        values, ids, keys = out[start:stop].copy(), order[start:stop].copy(), low[start:stop]
        for k in range(len(cursor)):
            cursor[k] = 0
        for k in keys:
            cursor[k] += 1
        for k in range(min(len(cursor), len(ptr) - 1 - first)):
            ptr[first + k], cursor[k], start = start, start, start + cursor[k]
        for e in range(len(keys)):
            slot = np.uint64(cursor[keys[e]])
            cursor[keys[e]] += 1
            out[slot], order[slot] = values[e], ids[e]


def group_by(key: Tensor, value: Tensor, num_keys: int) -> tuple[Tensor, Tensor, Tensor]:
    """Sorts `value` by `key`, stably. Keys must be in `range(num_keys)`, and values below 2^31.

    Returns each key's offset (int64), the sorted values (int32) and their positions in the input.
    """
    n = len(key)
    index = torch.int32 if n < 2**31 else torch.int64
    if key.device.type != "cpu":
        key, order = key.sort(stable=True)
        every = torch.arange(num_keys + 1, dtype=key.dtype, device=key.device)
        return torch.searchsorted(key, every), value.int()[order], order.to(index)

    # A large result is first split into buckets that fit the cache, by the keys' high bits.
    shift = min(max(num_keys.bit_length() - _BUCKET_BITS, 0), 16) if n >= _MIN_BUCKETED else 0
    keys, values, buckets = array(key.long()), array(value.long()), -(-num_keys >> shift)
    parts = max(1, min(num_threads(), n // max(buckets, 1)))  # The counts never outgrow the edges.
    counts = empty(parts, buckets, dtype=index).numpy()
    bounds = np.empty(buckets + 1, np.int64)
    parallel(_count, parts, n, keys, shift, counts)
    _offsets(counts, bounds)
    out, order = empty(n, dtype=torch.int32), empty(n, dtype=index)
    if shift == 0:
        parallel(_place, parts, 4 * n, keys, values, counts, out.numpy(), order.numpy())
        return torch.from_numpy(bounds), out, order
    found = out.numpy(), order.numpy(), np.empty(n, np.uint16)
    ptr = np.full(num_keys + 1, n, np.int64)
    parallel(_place_in_buckets, parts, 4 * n, (keys, values), shift, counts, found)
    parallel(_sort_buckets, buckets, 4 * n, bounds, shift, found, ptr, ptr=bounds)
    return torch.from_numpy(ptr), out, order


@kernel
def _radix_sort(packed: Array, spare: Array, counts: Array) -> Array:
    """Sorts by the high 32 bits, stably; returns whichever of the two arrays holds the result."""
    bits = 0
    for entry in packed:
        bits |= entry ^ packed[0]
    for shift in range(32, 64, 8):
        if not bits >> shift & 255:
            continue
        counts[:] = 0
        for entry in packed:
            counts[entry >> shift & 255] += 1
        total = 0
        for digit in range(256):
            counts[digit], total = total, total + counts[digit]
        for entry in packed:
            spare[np.uint64(counts[entry >> shift & 255])] = entry
            counts[entry >> shift & 255] += 1
        packed, spare = spare, packed
    return packed


@kernel
def _sort_groups(lo: int, hi: int, ptr: Array, value: Array, out: Array, order: Array) -> None:
    largest = 0
    for k in range(lo, hi):
        largest = max(largest, ptr[k + 1] - ptr[k])
    packed, spare = np.empty(largest + _LANES, np.int64), np.empty(largest, np.int64)
    counts = np.empty(256, np.int64)
    for k in range(lo, hi):
        start, size = ptr[k], ptr[k + 1] - ptr[k]
        for i in range(size):
            packed[i] = (np.int64(value[np.uint64(start + i)]) << 32) | i
        if size > _MAX_RANKED:
            for i, entry in enumerate(_radix_sort(packed[:size], spare[:size], counts)):
                out[start + i], order[start + i] = entry >> 32, start + (entry & 0xFFFFFFFF)
            continue
        # A short group is ranked by comparing all pairs, which fills SIMD lanes with no branches.
        for i in range(_LANES):
            packed[np.uint64(size + i)] = 2**63 - 1
        padded = size if size < _LANES // 2 else (size + _LANES - 1) // _LANES * _LANES
        for i in range(size):
            entry, rank = packed[i], start
            for j in range(padded):
                rank += packed[j] < entry
            out[np.uint64(rank)], order[np.uint64(rank)] = entry >> 32, start + i


def sort_groups(ptr: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
    """Sorts the int32 values of each group, stably; returns them and their former positions."""
    n = len(value)
    index = torch.int32 if n < 2**31 else torch.int64
    if value.device.type != "cpu":
        group = torch.repeat_interleave(ptr.diff(), output_size=n)
        order = ((group << 32) | value).argsort(stable=True)
        return value[order], order.to(index)
    out, order = empty(n, dtype=torch.int32), empty(n, dtype=index)
    arrays = array(ptr), array(value), out.numpy(), order.numpy()
    parallel(_sort_groups, len(ptr) - 1, 16 * n, *arrays)
    return out, order


def sort_order(ptr: Tensor, keys: list[Tensor]) -> Tensor:
    """On the CPU: the positions that sort each group stably by int64 keys, the last key first."""
    order = None
    for key in map(array, keys):
        rest = (key - (key.min() if len(key) else 0)).view(np.uint64)
        for shift in range(0, max(1, int(rest.max(initial=0)).bit_length()), 31):
            digit = torch.from_numpy((rest >> np.uint64(shift) if shift else rest).astype(np.int32))
            digit &= 2**31 - 1
            step = sort_groups(ptr, digit if order is None else digit.index_select(0, order))[1]
            order = step if order is None else order.index_select(0, step)
    assert order is not None
    return order
