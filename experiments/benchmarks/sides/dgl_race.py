"""DGL's usual training loop for classes on nodes, from an unsorted `edge_index`."""

import copy
from itertools import pairwise
from typing import Any

import dgl
import torch
import torch.nn.functional as F
from dgl.dataloading import DataLoader, NeighborSampler
from dgl.nn import SAGEConv
from torch import Tensor
from torch.optim.swa_utils import get_ema_multi_avg_fn

from experiments.benchmarks.recipes import Curve, Race, Recipe, arrays, stopwatch


class Net(torch.nn.Module):
    def __init__(self, recipe: Recipe, features: int, classes: int) -> None:
        super().__init__()
        widths = features, *[recipe.hidden] * (len(recipe.fanouts) - 1), classes
        self.convs = torch.nn.ModuleList(SAGEConv(*pair, "mean") for pair in pairwise(widths))
        self.dropout = recipe.dropout

    def forward(self, blocks: list[Any], x: Tensor, last_rows: Tensor | None = None) -> Tensor:
        for conv, block in zip(self.convs[:-1], blocks, strict=False):
            x = F.dropout(conv(block, x).relu(), self.dropout, self.training)
        return self.convs[-1](blocks[-1], x if last_rows is None else x.index_select(0, last_rows))


def run(race: Race) -> tuple[Curve, float]:
    """The curve and, without a target, the best epoch's accuracy on all neighbours."""
    (x, edges, y, train, valid), recipe = arrays(race.folder), race.recipe
    torch.manual_seed(race.seed)
    dgl.seed(race.seed)
    seconds = stopwatch()
    if recipe.scaling == "columns":
        x = x - x.mean(0)
        x /= x.square().mean(0).sqrt().clamp(min=1e-12)
    graph = dgl.graph(tuple(edges), num_nodes=len(x)).formats("csc")
    sampler = NeighborSampler(recipe.fanouts[::-1], fused=True)  # The seeds' comes last.
    batches = DataLoader(graph, train, sampler, batch_size=recipe.batch_size, shuffle=True)
    net = Net(recipe, x.size(1), int(y.max()) + 1)
    optimizer = torch.optim.Adam(net.parameters(), recipe.lr, weight_decay=recipe.weight_decay)
    scored = copy.deepcopy(net) if recipe.averaging else net
    last: list[Any] = []

    @torch.no_grad()
    def accuracy(exact: bool) -> float:
        scored.eval()
        if exact:  # The last layer is cut down to the validation nodes, once.
            last[:] = last or NeighborSampler([-1]).sample(graph, valid)
            blocks = [graph] * (len(recipe.fanouts) - 1) + last[2]
            return int((scored(blocks, x, last[0]).argmax(1) == y[valid]).sum()) / len(valid)
        right = 0
        for ins, outs, blocks in DataLoader(graph, valid, sampler, batch_size=1024):
            right += int((scored(blocks, x.index_select(0, ins)).argmax(1) == y[outs]).sum())
        return right / len(valid)

    curve: Curve = []
    best, steps = scored.state_dict(), 0
    for _ in range(race.epochs):
        net.train()
        for ins, outs, blocks in batches:
            optimizer.zero_grad()
            F.cross_entropy(net(blocks, x.index_select(0, ins)), y[outs]).backward()
            optimizer.step()
            steps += 1
            if decay := min(recipe.averaging, steps / (steps + 9)):  # As in our trainer.
                get_ema_multi_avg_fn(decay)([*scored.parameters()], [*net.parameters()], None)
            if seconds() >= race.seconds:
                return curve, torch.nan
        score = accuracy(recipe.exact)
        if all(score > earlier for _, earlier in curve):
            best = copy.deepcopy(scored.state_dict())
        curve.append((seconds(), score))
        if race.is_over(curve):
            break
    scored.load_state_dict(best)
    return curve, accuracy(True) if race.target == torch.inf else torch.nan
