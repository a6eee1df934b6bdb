"""The GPU's twin of `cpu.search`."""

import triton
import triton.language as tl
from torch import Tensor

from pyg_sage.kernels.cuda.random import TILE, launch_over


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
    launch_over(find_kernel, len(u), TILE // 4, *tensors, out, len(u))
    return out


def non_edges(graphs: list[tuple[Tensor, Tensor]], u: Tensor, v: Tensor, one_type: bool) -> Tensor:
    """The mask [i, j] of the u[i]→v[j] that are no self pair, nor an edge of any `(ptr, src)`.

    Equal ids are a self pair only with `one_type`.
    """
    mask = u.unsqueeze(1) != v
    if not one_type:
        mask.fill_(True)
    sources, targets = u.repeat(len(v)), v.unsqueeze(1).expand(-1, len(u)).flatten()
    for ptr, src in graphs:  # In this order, neighbouring threads search the same row.
        start, stop = find(ptr, src, sources, targets)
        mask &= (start == stop).view(len(v), len(u)).t()
    return mask
