"""Each node's best unlinked partners: exact, and in bounded memory."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.nn.decoders import Decoder

_BLOCK_BYTES = 1 << 27
_BLOCK_ROWS = 512
_GROUP = 128


@torch.no_grad()
def best_links(
    decoder: Decoder, z: Tensor, known: Graph, sources: Tensor, k: int, sides: Tensor | None = None
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yields some `sources` at a time, with their [n, k] best targets and those scores.

    A source's own number and its row of `known` score minus infinity, as do the nodes on its side,
    if `sides` (bits; 0 for none) are given. Of equal scores, the lower number comes first.

    Scores are ranked in two steps: the k best targets lie in the k groups of neighbouring numbers
    whose maxima are best, and a maximum is far cheaper to find than a ranking.
    """
    size, k = len(z), min(k, len(z))
    padded, known = F.pad(z, (0, 0, 0, -size % _GROUP)), known.to(z.device)
    per_row = 4 * len(padded) + 48 * min(k * _GROUP, len(padded))
    rows = max(1, min(_BLOCK_ROWS, _BLOCK_BYTES // per_row, len(sources)))
    block, within = z.new_empty(rows, len(padded)), torch.arange(_GROUP, device=z.device)
    sides = None if sides is None else sides.to(z.device)
    for chunk in sources.to(z.device).split(rows):
        row = torch.arange(len(chunk), device=z.device)
        scores = decoder.pairwise(z[chunk], padded, out=block[: len(chunk)])
        scores[:, size:] = scores[row, chunk] = scores[_entries(known, chunk)] = -torch.inf
        if sides is not None:
            scores[:, :size].masked_fill_((sides[chunk, None] & sides).bool(), -torch.inf)
        groups = scores.view(len(chunk), -1, _GROUP)
        best = _top(groups.amax(2), k).sort(1).values
        targets = (best[:, :, None] * _GROUP + within).flatten(1)
        targets = targets.gather(1, _top(groups[row[:, None], best].flatten(1), k))
        yield chunk.cpu(), targets.cpu(), scores.gather(1, targets).cpu()


def _entries(graph: Graph, rows: Tensor) -> tuple[Tensor, Tensor]:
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
