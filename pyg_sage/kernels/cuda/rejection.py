"""The GPU's twin of `cpu.rejection`. It makes all tries at once, and so never waits."""

import torch
from torch import Tensor

from pyg_sage.kernels.cpu.random import AliasTable
from pyg_sage.kernels.cuda.random import uniforms
from pyg_sage.kernels.cuda.search import find


def reject(
    graphs: list[tuple[Tensor, Tensor]],
    ends: tuple[AliasTable, AliasTable],
    one_type: bool,
    given: Tensor | None,
    slots: Tensor,
    key: int,
    tries: range,
) -> list[Tensor]:
    v = ends[1].pick(uniforms(key, slots, tries.start, tries.stop))
    if given is None:
        u = ends[0].pick(uniforms(key + 1, slots, tries.start, tries.stop))
    else:
        u = given[slots].unsqueeze(1).expand_as(v).contiguous()
    allowed = u != v if one_type else torch.ones_like(v, dtype=torch.bool)
    for ptr, src in graphs:
        first, last = find(ptr, src, u.view(-1), v.view(-1))
        allowed &= (first == last).view_as(v)
    best = (allowed.cumsum(1) == 0).sum(1, keepdim=True).clamp_(max=len(tries) - 1)
    return [part.gather(1, best).view(-1) for part in (u, v, allowed)]
