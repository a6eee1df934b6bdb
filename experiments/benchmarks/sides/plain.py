"""The peers' networks: our layer written plainly over a peer's aggregation, or its own layer."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.benchmarks.cases import Case


class PlainConv(torch.nn.Module):
    """`WeightedSAGEConv`'s formula as it reads, keeping no tensor longer than it is needed."""

    def __init__(self, width: int, out: int, aggregate: Callable[[Any, Tensor], Tensor]) -> None:
        super().__init__()
        self.Q, self.W = torch.nn.Linear(width, out), torch.nn.Linear(out + width, out)
        self.bias, self.aggregate = torch.nn.Parameter(torch.zeros(out)), aggregate

    def forward(self, block: Any, x: tuple[Tensor, Tensor]) -> Tensor:
        z = self.W(torch.cat([self.aggregate(block, self.Q(x[0])), x[1]], 1)).relu_()
        return F.normalize(z + self.bias)


class PlainNet(torch.nn.Module):
    """A stack of `layer(width, out)`, each called with a block and (sources, destinations)."""

    def __init__(
        self, case: Case, features: int, classes: int, layer: Callable[[int, int], torch.nn.Module]
    ) -> None:
        super().__init__()
        widths = [features, *[case.hidden] * (len(case.fanouts) - 1), classes]
        self.convs = torch.nn.ModuleList(layer(*pair) for pair in pairwise(widths))
        self.case = case

    def forward(self, x: Tensor, blocks: Sequence[Any], rows: Sequence[int]) -> Tensor:
        for i, (conv, block, count) in enumerate(zip(self.convs, blocks, rows, strict=True)):
            x = conv(block, (x, x[:count]))
            if i < len(self.convs) - 1:
                x = x.relu_() if self.case.own_layer else x
                x = F.dropout(x, self.case.dropout, self.training)
        return x


class TypedNet(torch.nn.Module):
    """A `layer(width, out)` for each relation, summed by destination type, and a linear head.

    A call gets each layer's blocks by relation, and its numbers of rows by node type. Relations
    that cannot reach the seeds are left out, so they cost nothing.
    """

    def __init__(
        self,
        case: Case,
        edge_types: Sequence[Any],
        features: int,
        classes: int,
        layer: Callable[[int, int], torch.nn.Module],
    ) -> None:
        super().__init__()
        self.convs: Any = torch.nn.ModuleList(
            torch.nn.ModuleDict({"__".join(kind): layer(width, case.hidden) for kind in edge_types})
            for width in [features, *[case.hidden] * (len(case.fanouts) - 1)]
        )
        self.head, self.dropout = torch.nn.Linear(case.hidden, classes), case.dropout

    def forward(self, xs: dict[str, Tensor], layers: Sequence[Any], rows: Sequence[Any]) -> Tensor:
        for convs, blocks, counts in zip(self.convs, layers, rows, strict=True):
            sums: dict[str, Tensor] = {}
            for (src, name, dst), block in blocks.items():
                out = convs[f"{src}__{name}__{dst}"](block, (xs[src], xs[dst][: counts[dst]]))
                sums[dst] = sums[dst].add_(out) if dst in sums else out
            xs = {k: F.dropout(z.relu_(), self.dropout, self.training) for k, z in sums.items()}
        (seeds,) = xs.values()
        return self.head(seeds)
