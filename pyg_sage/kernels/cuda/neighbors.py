"""The GPU's twin of `cpu.neighbors`, for uniform draws.

Tensors are padded to sizes that the host knows, so that drawing needs no synchronisation.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cpu.neighbors import Gaps
from pyg_sage.kernels.cuda.random import TILE, launch_over, stream, uniform
from pyg_sage.kernels.cuda.runtime import power_of_2
from pyg_sage.kernels.cuda.search import find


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
    chance = uniform(stream(key, row + i), lane)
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


class Hop(NamedTuple):
    """The first `size` entries are edges. The rest is padding, until `RowTables.add` cuts it."""

    sources: Tensor  #: The graph's `src`, which `RowTables.add` replaces by the edges' rows.
    targets: Tensor
    positions: Tensor
    size: Tensor


class Edges:
    """Node `len(ptr) - 1`, one past the last, has no edges and pads a frontier."""

    def __init__(self, ptr: Tensor, src: Tensor, edge_id: Tensor | None) -> None:
        self.ptr, self.src, self.edge_id = ptr, src.contiguous(), edge_id
        self.degree = torch.nn.functional.pad(ptr.diff(), (0, 1))

    def hide(self, pairs: Tensor) -> Gaps:
        start, stop = find(self.ptr, self.src, pairs[0], pairs[1]).sort().values
        start[1:].clamp_(min=stop[:-1])  # A repeat becomes an empty run.
        hidden = torch.nn.functional.pad((stop - start).cumsum(0), (1, 0))
        return Gaps(start, stop - hidden[1:], hidden)

    def draw(
        self, nodes: Tensor, fanout: int, replace: bool, key: int, row: int, gaps: Gaps | None
    ) -> Hop:
        first, degree = self.ptr.index_select(0, nodes), self.degree.index_select(0, nodes)
        if gaps is not None:
            before = gaps.hidden[torch.searchsorted(gaps.start, first)]
            degree -= gaps.hidden[torch.searchsorted(gaps.start, first + degree)] - before
            first -= before
        if fanout < 0:  # Nothing bounds this hop, so its size costs a synchronisation.
            size = degree.sum()
            targets = torch.repeat_interleave(degree, output_size=int(size))
            positions = (first + degree - degree.cumsum(0))[targets]
            positions += torch.arange(len(targets), device=targets.device)
            targets += row
        else:
            stops = ((degree > 0) * fanout if replace else degree.clamp(max=fanout)).cumsum(0)
            positions, targets = first.new_empty((2, len(nodes) * fanout)).unbind()
            size, lanes = stops[-1] if len(nodes) else stops.sum(), max(2, power_of_2(fanout))
            args = first, degree, stops, positions, targets, key, row, len(nodes), fanout, lanes
            launch_over(draw_kernel, len(nodes) if fanout else 0, TILE // lanes, *args, replace)
        if gaps is not None:
            positions += gaps.hidden[torch.searchsorted(gaps.visible, positions, right=True)]
        return Hop(self.src, targets, positions, size)

    def join(self, hops: list[Hop]) -> tuple[Tensor, Tensor]:
        if not hops:
            return self.ptr.new_empty((2, 0)), self.ptr.new_empty(0)
        ids = torch.cat([hop.positions for hop in hops])
        ends = torch.cat([hop.sources for hop in hops] + [hop.targets for hop in hops])
        ids = ids if self.edge_id is None else self.edge_id.index_select(0, ids).long()
        return ends.view(2, len(ids)), ids
