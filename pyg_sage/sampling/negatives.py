"""Draws pairs of nodes that are neither edges, supervision pairs nor self pairs."""

from functools import cached_property, partial

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu.random import AliasTable, alias_table
from pyg_sage.sampling.backend import Backend
from pyg_sage.sampling.policies import check_weights

_FIRST_TRIES = 8  # Candidates for each negative before the host looks at what was refused.
_TRIES = 64  # Refusals in a row before the exact draw takes over.
_EXACT_PAIRS = 1 << 22  # Pairs that the exact draw looks at in one go.


class Negatives:
    """Draws non-edges of one or two graphs by rejection, and exactly once that keeps failing.

    A candidate depends only on the key, its slot and its try, so both devices agree. Each method
    also returns a mask that is False for the pairs that had no allowed choice. A `speculative` draw
    makes only the first tries and does not look at them: it is final only if its mask is all True.
    """

    def __init__(self, backend: Backend, graphs: list[Graph], settings: NegativeSampling) -> None:
        self.backend, self.graphs = backend, graphs
        self.edges = [(graph.ptr, graph.src) for graph in graphs]
        self.num_nodes, self.device = graphs[0].num_dst, graphs[0].ptr.device
        src_weight = settings.src_weight if settings.is_binary() else None
        self.src_weight, self.src = self._distribution(src_weight, "src_weight")
        self.dst_weight, self.dst = self._distribution(settings.dst_weight, "dst_weight")

    def _distribution(self, weight: Tensor | None, name: str) -> tuple[Tensor, AliasTable]:
        """The weights relative to the largest, on the CPU, and the table that draws by them."""
        n = self.num_nodes
        if weight is None:
            ones = torch.ones(1, dtype=torch.float64, device="cpu").expand(n)
            return ones, alias_table(None, n, self.device)
        weight = check_weights(weight, n, name).double()
        if not weight.any():
            raise ValueError(f"{name} is zero for every node")
        weight = weight / weight.max()
        return weight, alias_table(weight, n, self.device)

    def shared(self, src: Tensor, count: int, key: int) -> tuple[Tensor, Tensor]:
        """`count` destinations for all of `src`, and the [len(src), count] mask."""
        dst = self.dst.pick(self._chances(key, torch.arange(count, device=self.device), 0))
        return dst, self.backend.non_edges(self.edges, src, dst)

    def destinations(self, src: Tensor, key: int, speculative: bool) -> tuple[Tensor, Tensor]:
        """A destination for each source. Uses two keys."""
        _, dst, allowed, failed = self._reject(src, src.numel(), key, speculative)
        if failed is not None:
            chance = self._chances(key, failed, _TRIES)
            exact = self._exact_destinations(src[failed].cpu(), chance.cpu()).to(self.device)
            allowed[failed] = exact >= 0
            dst[failed] = torch.where(exact >= 0, exact, dst[failed])
        return dst, allowed

    def pairs(self, count: int, key: int, speculative: bool) -> tuple[Tensor, Tensor, Tensor]:
        """`count` sources and destinations. Uses four keys."""
        src, dst, allowed, failed = self._reject(None, count, key, speculative)
        if failed is not None and self._open_sources is not None:
            src[failed] = exact = self._open_sources.pick(self._chances(key, failed, _TRIES))
            dst[failed], allowed[failed] = self.destinations(exact, key + 2, False)
        return src, dst, allowed

    def _chances(self, key: int, slots: Tensor, number: int) -> Tensor:
        return self.backend.uniforms(key, slots, number, number + 1).view(-1)

    def _reject(
        self, src: Tensor | None, count: int, key: int, speculative: bool
    ) -> tuple[Tensor, Tensor, Tensor, Tensor | None]:
        """Sources, destinations, which are allowed, and the slots that ran out of tries, if any."""
        draw = partial(self.backend.reject, self.edges, (self.src, self.dst), src)
        u, v, allowed = draw(torch.arange(count, device=self.device), key, range(_FIRST_TRIES))
        failed = None if speculative else _refused(allowed)
        if failed is not None:
            u[failed], v[failed], allowed[failed] = draw(failed, key, range(_FIRST_TRIES, _TRIES))
            failed = _refused(allowed)
        return u, v, allowed, failed

    def _exact_destinations(self, src: Tensor, chance: Tensor) -> Tensor:
        """On the CPU: draws among each source's allowed destinations; -1 where it has none."""
        support = self.dst_weight.nonzero().view(-1)
        weight, candidates = self.dst_weight[support], support.to(self.device)
        sources, counts = src.unique(return_counts=True)
        groups = iter(src.argsort().split(counts.tolist()))
        out = torch.full_like(src, -1)
        for chunk in sources.split(max(1, _EXACT_PAIRS // len(support))):
            allowed = self.backend.non_edges(self.edges, chunk.to(self.device), candidates).cpu()
            for running, slots in zip((allowed * weight).cumsum(1), groups, strict=False):
                if running[-1] > 0:
                    target = (1 - chance[slots]) * running[-1]
                    out[slots] = support[torch.searchsorted(running, target)]
        return out

    @cached_property
    def _open_sources(self) -> AliasTable | None:
        """Sources, weighted by all of their allowed pairs; None if no pair is allowed."""
        weight, n = self.dst_weight, self.num_nodes
        keys = [torch.arange(n, device="cpu") * (n + 1)]
        keys += [(graph.src.long() * n + graph.dst()).cpu() for graph in self.graphs]
        refused = torch.cat(keys).unique()
        src, taken = refused // n, weight[refused % n]
        is_open = src[taken > 0].bincount(minlength=n) < weight.count_nonzero()
        # Rounding may cancel the sum, but an open source has at least the smallest weight left.
        left = (weight.sum() - src.bincount(taken, minlength=n)).clamp(min=weight[weight > 0].min())
        chances = self.src_weight * left * is_open
        return self._distribution(chances, "src_weight")[1] if chances.any() else None


def _refused(allowed: Tensor) -> Tensor | None:
    slots = (~allowed).nonzero()
    return slots.view(-1) if slots.numel() else None
