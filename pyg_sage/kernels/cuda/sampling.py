"""The GPU's twins of the CPU's sampling kernels, with the same results bit for bit.

No launcher here waits for the device. Importing this module imports Triton.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.runtime import launch, mix64, power_of_2

_TILE = 1024
_SLOTS = 256


@triton.jit
def _stream(key: tl.tensor, row: tl.tensor) -> tl.tensor:
    keys = (key + tl.zeros_like(row)).to(tl.uint64)
    return mix64(mix64(keys) + row.to(tl.uint64) * 0x9E3779B97F4A7C15)


@triton.jit
def _uniform(state: tl.tensor, number: tl.tensor) -> tl.tensor:
    bits = mix64(state + number.to(tl.uint64) * 0x9E3779B97F4A7C15) >> 11
    return bits.to(tl.float64) * 2.0**-53


@triton.jit(do_not_specialize=["key", "start", "width", "size"])
def uniforms_kernel(
    rows: tl.tensor,
    out: tl.tensor,
    key: tl.int64,
    start: tl.int64,
    width: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    row = tl.load(rows + i // width, mask=i < size, other=0)
    tl.store(out + i, _uniform(_stream(key, row), start + i % width), mask=i < size)


def uniforms(key: int, rows: Tensor, start: int, stop: int) -> Tensor:
    """Draws number `start` to `stop` of each row's stream, as float64 [rows, stop - start]."""
    out = rows.new_empty((len(rows), stop - start), dtype=torch.float64)
    size = out.numel()
    _launch(uniforms_kernel, size, _TILE, rows.contiguous(), out, key, start, stop - start, size)
    return out


@triton.jit(do_not_specialize=["targets", "key", "row", "size"])
def draw_kernel(
    firsts: tl.tensor,
    degrees: tl.tensor,
    stops: tl.tensor,
    positions: tl.tensor,
    targets: tl.tensor,
    key: tl.int64,
    row: tl.int64,
    size: tl.int64,
    FANOUT: tl.constexpr,
    LANES: tl.constexpr,
    REPLACE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    lane = tl.arange(0, LANES).to(tl.int64)[None, :]
    degree = tl.load(degrees + i, mask=i < size, other=0)
    chance = _uniform(_stream(key, row + i), lane)
    if REPLACE:
        count = tl.where(degree > 0, FANOUT, 0).to(tl.int64)
        pick = (chance * degree.to(tl.float64)).to(tl.int64)
    else:  # Floyd's algorithm: a lane that repeats an earlier one takes its own last neighbour.
        count = tl.minimum(degree, FANOUT)
        last = degree - count + lane
        pick = (chance * (last + 1).to(tl.float64)).to(tl.int64)
        for j in range(FANOUT - 1):
            settled = tl.sum(tl.where(lane == j, pick, 0), axis=1, keep_dims=True)
            pick = tl.where((lane > j) & (pick == settled), last, pick)
    at = tl.load(stops + i, mask=i < size, other=0) - count + lane
    first = tl.load(firsts + i, mask=i < size, other=0)
    tl.store(positions + at, first + pick, mask=lane < count)
    tl.store(targets + at, row + i + tl.zeros_like(at), mask=lane < count)


def draw(
    first: Tensor, degree: Tensor, fanout: int, replace: bool, key: int, row: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Draws up to `fanout` of the positions `first[i] : first[i] + degree[i]` for row `row + i`.

    Returns the positions, their rows and their count. The first two have unset room for
    `fanout` entries a row, so that the host need not know the count.
    """
    count = (degree > 0) * fanout if replace else degree.clamp(max=fanout)
    stops = count.cumsum(0)
    positions, targets = first.new_empty((2, first.numel() * fanout)).unbind()
    if positions.numel() == 0:
        return positions, targets, first.new_zeros(())
    lanes = max(2, power_of_2(fanout))
    args = first, degree, stops, positions, targets, key, row, len(first), fanout, lanes, replace
    _launch(draw_kernel, len(first), _TILE // lanes, *args)
    return positions, targets, stops[-1]


@triton.jit(do_not_specialize=["count", "bound"])
def claim_kernel(
    table: tl.tensor,
    src: tl.tensor,
    positions: tl.tensor,
    count: tl.tensor,
    drawn: tl.tensor,
    bound: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Leaves `bound` plus its first slot in the table entry of each unseen node."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    node = tl.load(src + tl.load(positions + i, mask=real, other=0), mask=real, other=0)
    tl.store(drawn + i, node, mask=real)
    tl.atomic_min(table + node, (bound + i).to(tl.int32), mask=real, sem="relaxed")


@triton.jit(do_not_specialize=["count", "bound", "size"])
def mark_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    count: tl.tensor,
    labels: tl.tensor,
    is_new: tl.tensor,
    bound: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Copies each slot's table entry, since the next kernel writes to the table."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    label = tl.load(table + tl.load(drawn + i, mask=real, other=0), mask=real, other=-1)
    tl.store(labels + i, label, mask=real)
    tl.store(is_new + i, (label == bound + i).to(tl.int64), mask=i < size)


@triton.jit(do_not_specialize=["count", "known", "bound", "size"])
def assign_kernel(
    table: tl.tensor,
    drawn: tl.tensor,
    count: tl.tensor,
    labels: tl.tensor,
    ranks: tl.tensor,
    sources: tl.tensor,
    nodes: tl.tensor,
    sizes: tl.tensor,
    known: tl.tensor,
    bound: tl.int64,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    """Turns labels into rows, in `sources` and in the table, and lists the new nodes."""
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    real = i < tl.load(count)
    rows = bound
    if known is not None:
        rows = tl.load(known)
    label = tl.load(labels + i, mask=real, other=-1)
    rank = tl.load(ranks + (label - bound), mask=label >= bound, other=0) - 1
    row = tl.where(label < bound, label, rows + rank)
    is_new = label == bound + i
    node = tl.load(drawn + i, mask=is_new, other=0)
    tl.store(table + node, row.to(tl.int32), mask=is_new)
    tl.store(nodes + rank, node, mask=is_new)
    tl.store(sources + i, row, mask=real)
    if tl.program_id(0) == 0:
        tl.store(sizes, tl.load(count))
        tl.store(sizes + 1, rows)
        tl.store(sizes + 2, tl.load(ranks + (size - 1)))


def relabel(
    table: Tensor, src: Tensor, positions: Tensor, count: Tensor, bound: int, known: Tensor | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Gives the unseen nodes of `src[positions[:count]]` the next rows, by first appearance.

    `table` holds each node's row, or the largest int32. `bound` rows are taken, or `known` if
    given, which is no more. Returns each drawn node's row and the new nodes, both padded, and the
    three sizes: `count`, the rows taken before, and the new nodes.
    """
    size = positions.numel() // 2 * 2 + 2  # Never 0, and even, which keeps each row aligned.
    drawn, labels, is_new, sources, nodes = positions.new_empty((5, size)).unbind()
    sizes = positions.new_empty(3)
    _launch(claim_kernel, size, _SLOTS, table, src, positions, count, drawn, bound)
    _launch(mark_kernel, size, _SLOTS, table, drawn, count, labels, is_new, bound, size)
    args = table, drawn, count, labels, is_new.cumsum(0), sources, nodes, sizes, known, bound, size
    _launch(assign_kernel, size, _SLOTS, *args)
    return sources, nodes, sizes


@triton.jit
def _bisect(values: tl.tensor, value: tl.tensor, lo: tl.tensor, hi: tl.tensor) -> tl.tensor:
    while tl.max(hi - lo, axis=0) > 0:
        middle = (lo + hi) >> 1
        searching = lo < hi
        below = tl.load(values + middle, mask=searching, other=0) < value
        lo = tl.where(searching & below, middle + 1, lo)
        hi = tl.where(below, hi, middle)
    return lo


@triton.jit(do_not_specialize=["size"])
def find_kernel(
    ptr: tl.tensor,
    src: tl.tensor,
    us: tl.tensor,
    vs: tl.tensor,
    out: tl.tensor,
    size: tl.int64,
    BLOCK: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    u, v = tl.load(us + i, mask=i < size, other=0), tl.load(vs + i, mask=i < size, other=0)
    end = tl.load(ptr + v + 1, mask=i < size, other=0)
    start = _bisect(src, u, tl.load(ptr + v, mask=i < size, other=0), end)
    found = tl.load(src + start, mask=start < end, other=-1) == u
    stop = _bisect(src, u + 1, start, tl.where(found, end, start))
    tl.store(out + i, start, mask=i < size)
    tl.store(out + size + i, stop, mask=i < size)


def find(ptr: Tensor, src: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """Where the edges u[i]→v[i] start and stop in `src`, as [2, n]; equal if there are none."""
    out = ptr.new_empty((2, len(u)))
    tensors = (tensor.contiguous() for tensor in (ptr, src, u, v))
    _launch(find_kernel, len(u), _TILE // 4, *tensors, out, len(u))
    return out


def non_edges(graphs: list[tuple[Tensor, Tensor]], u: Tensor, v: Tensor) -> Tensor:
    """The mask [i, j] of the u[i]→v[j] that are no self pair, nor an edge of any `(ptr, src)`."""
    mask = u.unsqueeze(1) != v
    sources, targets = u.repeat(len(v)), v.unsqueeze(1).expand(-1, len(u)).flatten()
    for ptr, src in graphs:  # In this order, neighbouring threads search the same row.
        start, stop = find(ptr, src, sources, targets)
        mask &= (start == stop).view(len(v), len(u)).t()
    return mask


def _launch(function: triton.JITFunction, size: int, block: int, *args: object) -> None:
    """Covers `size` items with blocks."""
    launch(function, (-(-size // block),), *args, BLOCK=block)
