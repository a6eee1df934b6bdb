"""Draws pairs of nodes that are neither edges, supervision pairs nor self pairs."""

from functools import cached_property, partial
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.sampler import NegativeSampling

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu.random import AliasTable, alias_table
from pyg_sage.sampling.backend import Backend
from pyg_sage.sampling.policies import check_weights
from pyg_sage.sampling.times import ALWAYS

_FIRST_TRIES = 8  # Candidates for each negative before the host looks at what was refused.
_TRIES = 64  # Refusals in a row before the exact draw takes over.
_EXACT_PAIRS = 1 << 22  # Pairs that the exact draw looks at in one go.


class Negatives:
    """Draws non-edges of one or two graphs by rejection, and exactly once that keeps failing.

    A candidate depends only on the key, its slot and its try, so both devices agree. Each method
    also returns a mask that is False for the pairs that had no allowed choice. A `speculative` draw
    makes only the first tries and does not look at them: it is final only if its mask is all True.
    With `one_type`, both ends are nodes of one type, so that a pair of equal ids is a self pair.
    """

    def __init__(
        self, backend: Backend, graphs: list[Graph], settings: NegativeSampling, one_type: bool
    ) -> None:
        self.backend, self.graphs, self.one_type = backend, graphs, one_type
        self.edges = [(graph.ptr, graph.src) for graph in graphs]
        self.num_src, self.num_dst = graphs[0].num_src, graphs[0].num_dst
        self.device = graphs[0].ptr.device
        src_weight = settings.src_weight if settings.is_binary() else None
        self.src_weight, self.src = self._distribution(src_weight, self.num_src, "src_weight")
        self.dst_weight, self.dst = self._distribution(
            settings.dst_weight, self.num_dst, "dst_weight"
        )

    def _distribution(self, weight: Tensor | None, n: int, name: str) -> tuple[Tensor, AliasTable]:
        """The weights relative to the largest, on the CPU, and the table that draws by them."""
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
        return dst, self.backend.non_edges(self.edges, src, dst, self.one_type)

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
        draw = partial(self.backend.reject, self.edges, (self.src, self.dst), self.one_type, src)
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
            chunk = chunk.to(self.device)
            allowed = self.backend.non_edges(self.edges, chunk, candidates, self.one_type).cpu()
            for running, slots in zip((allowed * weight).cumsum(1), groups, strict=False):
                if running[-1] > 0:
                    target = (1 - chance[slots]) * running[-1]
                    out[slots] = support[torch.searchsorted(running, target)]
        return out

    @cached_property
    def _open_sources(self) -> AliasTable | None:
        """Sources, weighted by all of their allowed pairs; None if no pair is allowed."""
        weight, n, width = self.dst_weight, self.num_src, self.num_dst
        keys = [torch.arange(n if self.one_type else 0, device="cpu") * (width + 1)]
        keys += [(graph.src.long() * width + graph.dst()).cpu() for graph in self.graphs]
        refused = torch.cat(keys).unique()
        src, taken = refused // width, weight[refused % width]
        is_open = src[taken > 0].bincount(minlength=n) < weight.count_nonzero()
        # Rounding may cancel the sum, but an open source has at least the smallest weight left.
        left = (weight.sum() - src.bincount(taken, minlength=n)).clamp(min=weight[weight > 0].min())
        chances = self.src_weight * left * is_open
        return self._distribution(chances, n, "src_weight")[1] if chances.any() else None


class Arrivals(NamedTuple):
    """The nodes that may be drawn, in order of time, so that those of any past come first."""

    nodes: Tensor
    time: Tensor
    weight: Tensor
    running: Tensor  #: The sums of the weights so far, from 0.

    @classmethod
    def of(cls, weight: Tensor, time: Tensor | None) -> "Arrivals":
        nodes = weight.nonzero().view(-1)
        time, order = (torch.full_like(nodes, ALWAYS) if time is None else time[nodes]).sort(
            stable=True
        )
        nodes = nodes[order]
        return cls(
            nodes, time, weight[nodes], torch.nn.functional.pad(weight[nodes].cumsum(0), (1, 0))
        )

    def count_by(self, until: Tensor) -> Tensor:
        return torch.searchsorted(self.time, until, right=True)

    def pick(self, chance: Tensor, count: Tensor) -> Tensor:
        """Turns row i of uniform numbers into draws among the first `count[i]`, or the first."""
        target = (1 - chance) * self.running[count].unsqueeze(1)
        return self.nodes[(torch.searchsorted(self.running, target) - 1).clamp_(min=0)]


class TimedNegatives(Negatives):
    """Negatives whose drawn ends exist at their pair's time. On the CPU only."""

    def __init__(
        self,
        backend: Backend,
        graphs: list[Graph],
        settings: NegativeSampling,
        one_type: bool,
        times: tuple[Tensor | None, Tensor | None],
    ) -> None:
        super().__init__(backend, graphs, settings, one_type)
        self.sources = Arrivals.of(self.src_weight, times[0])
        self.targets = Arrivals.of(self.dst_weight, times[1])

    def existing(self, src: Tensor | None, until: Tensor, key: int) -> list[Tensor]:
        """A source, unless given, a destination and the mask, for each time. Uses two keys."""
        counts = self.sources.count_by(until), self.targets.count_by(until)
        possible = (counts[1] > 0) & (counts[0] > 0 if src is None else True)
        out = [torch.empty_like(until), torch.empty_like(until), torch.zeros_like(possible)]
        slots = torch.arange(len(until), device="cpu")
        for tries in (0, 1), (1, _FIRST_TRIES), (_FIRST_TRIES, _TRIES):
            v = self.targets.pick(self.backend.uniforms(key, slots, *tries), counts[1][slots])
            if src is None:
                chance = self.backend.uniforms(key + 1, slots, *tries)
                u = self.sources.pick(chance, counts[0][slots])
            else:
                u = src[slots].unsqueeze(1).expand_as(v)
            allowed = possible[slots].unsqueeze(1) & ~((u == v) & self.one_type)
            for ptr, neighbors in self.edges:
                start, stop = self.backend.find(ptr, neighbors, u.reshape(-1), v.view(-1))
                allowed &= (start == stop).view_as(v)
            first = allowed.byte().argmax(1, keepdim=True)
            for whole, part in zip(out, (u, v, allowed), strict=True):
                whole[slots] = part.gather(1, first).view(-1)
            slots = (possible & ~out[2]).nonzero().view(-1)
            if not len(slots):
                return out
        for slot, chance in zip(slots.tolist(), self._chances(key, slots, _TRIES), strict=True):
            sources, weight = self.sources.nodes, self.sources.weight[: counts[0][slot]]
            if src is not None:
                sources, weight = src[slot : slot + 1], chance.new_ones(1)
            if pair := self._exact_pair(
                sources[: len(weight)], weight, int(counts[1][slot]), chance
            ):
                out[0][slot], out[1][slot], out[2][slot] = *pair, True
        return out

    def _exact_pair(
        self, sources: Tensor, weight: Tensor, count: int, chance: Tensor
    ) -> tuple[Tensor, Tensor] | None:
        """Draws among the allowed pairs of the first chunk of `sources` that has any."""
        targets, step = self.targets.nodes[:count], max(1, _EXACT_PAIRS // count)
        for chunk, chunk_weight in zip(sources.split(step), weight.split(step), strict=True):
            allowed = self.backend.non_edges(self.edges, chunk, targets, self.one_type)
            running = (allowed * chunk_weight.outer(self.targets.weight[:count])).view(-1).cumsum(0)
            if running[-1] > 0:
                at = int(torch.searchsorted(running, (1 - chance) * running[-1]))
                return chunk[at // count], targets[at % count]
        return None


def _refused(allowed: Tensor) -> Tensor | None:
    if allowed.is_cpu and allowed.numpy().all():  # The usual case, in a fraction of the time.
        return None
    slots = (~allowed).nonzero()
    return slots.view(-1) if slots.numel() else None
