"""Scores of many pairs, and each node's best unlinked partners: exact, and in bounded memory."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.nn.decoders import Decoder, DotDecoder

_CHUNK_VALUES = 1 << 20
_BLOCK_BYTES = 1 << 27
_BLOCK_ROWS = 512
_GROUP = 128

#: Given n sources, writes their [n, candidates] scores into its second argument.
Fill = Callable[[Tensor, Tensor], object]


class Scorer(Protocol):
    """Scores the pairs of one graph's nodes: a model, or a baseline."""

    @property
    def device(self) -> torch.device: ...

    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        """The scores of [P] source ids against [P, K] destination ids."""

    def against(self, candidates: Tensor) -> Fill:
        """Prepares to score sources against all of these ids."""


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """A decoder on the nodes' embeddings."""

    decoder: Decoder
    z: Tensor
    offset: Tensor | None = None  #: [N], what each of a pair's ends adds to its score.

    @property
    def device(self) -> torch.device:
        return self.z.device

    def _rows_a_chunk(self, columns: int) -> int:
        budget = _CHUNK_VALUES * (1 if self.z.is_cpu else 128)
        return max(1, budget // (columns * self.z.size(1)))

    @torch.no_grad()
    def pairs(self, src: Tensor, dst: Tensor) -> Tensor:
        z, step, chunks = self.z, self._rows_a_chunk(dst.size(1)), []
        for a, b in zip(src.split(step), dst.split(step), strict=True):
            a, b = a.to(z.device), b.to(z.device)
            rows = z.index_select(0, b.flatten()).view(*b.shape, z.size(1))
            scores = self.decoder(z.index_select(0, a)[:, None], rows)
            if self.offset is not None:
                scores += self.offset[a, None] + self.offset[b]
            chunks.append(scores)
        return torch.cat(chunks)

    def against(self, candidates: Tensor) -> Fill:
        if not isinstance(self.decoder, DotDecoder):
            return lambda src, out: out.copy_(self.pairs(src, candidates.expand(len(src), -1)))
        query, keys = self.decoder.query, self.z.index_select(0, candidates)
        if (offset := self.offset) is None:
            return lambda src, out: torch.mm(query(self.z[src]), keys.t(), out=out)
        # The offsets join the product as two more channels, which spares two passes over it.
        keys = torch.column_stack([keys, offset[candidates], keys.new_ones(len(keys))])

        def fill(src: Tensor, out: Tensor) -> None:
            queries = torch.column_stack([query(self.z[src]), keys.new_ones(len(src)), offset[src]])
            torch.mm(queries, keys.t(), out=out)

        return fill


@torch.no_grad()
def best_links(
    scorer: Scorer, known: Graph, sources: Tensor, candidates: Tensor, k: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields the [n, k] best of the `candidates`, and their scores, for n `sources` at a time.

    A source itself and its row of `known` are left out. Where fewer than k remain, the rest have
    id -1 and score minus infinity. Of equal scores, the earlier candidate comes first.

    Scores are ranked in two steps: the k best lie in the k groups of adjacent candidates whose
    maxima are best, and a maximum is far cheaper to find than a ranking.
    """
    device, size = scorer.device, len(candidates)
    known, candidates = known.to(device), candidates.to(device)
    width = (max(size, k) // _GROUP + 1) * _GROUP  # The last column is always spare.
    column = torch.full((known.num_dst,), width - 1, device=device)
    column[candidates] = torch.arange(size, device=device)
    ids = torch.cat([candidates, candidates.new_full((width - size,), -1)])
    per_row = 4 * width + 48 * min(k * _GROUP, width)
    rows = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // per_row, len(sources)))
    block = torch.full((rows, width), -torch.inf, device=device)
    fill, within = scorer.against(candidates), torch.arange(_GROUP, device=device)
    for chunk in sources.to(device).split(rows):
        row, scores = torch.arange(len(chunk), device=device), block[: len(chunk)]
        fill(chunk, scores[:, :size])
        owner, linked = neighbors(known, chunk)
        scores[row, column[chunk]] = scores[owner, column[linked]] = -torch.inf
        groups = scores.view(len(chunk), width // _GROUP, _GROUP)
        best = _top(groups.amax(2), k).sort(1).values
        places = (best[:, :, None] * _GROUP + within).flatten(1)
        places = places.gather(1, _top(groups[row[:, None], best].flatten(1), k))
        found = scores.gather(1, places)
        yield ids[places].masked_fill_(found.isneginf(), -1).cpu(), found.cpu()


def neighbors(graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
    """Each neighbour of `rows`, after the position in `rows` of the node that it belongs to."""
    stop = graph.ptr[rows + 1]
    degree = stop - graph.ptr[rows]
    row = torch.repeat_interleave(degree)
    edge = torch.arange(len(row), device=row.device) + (stop - degree.cumsum(0))[row]
    return row, graph.src[edge].long()


def _top(scores: Tensor, k: int) -> Tensor:
    """The columns of each row's k largest values, leftmost first among equals, as `topk` is not."""
    bits = (scores + 0.0).view(torch.int32)  # The sum turns -0.0 into 0.0.
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).long() << 32  # Integers in the floats' order.
    keys -= torch.arange(scores.size(1), device=scores.device)
    return keys.topk(min(k, scores.size(1))).indices
