"""Runs the trainer with no settings beside PyG's stock GraphSAGE, on the same splits and seeds."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
import tyro
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.utils import spmm, to_torch_csr_tensor

from pyg_sage.datasets import facebook, minesweeper, planetoid
from pyg_sage.experiment import describe
from pyg_sage.training import Execution, train_nodes
from pyg_sage.training.metrics import Metric, percent

GRAPHS: dict[str, tuple[Callable[[int, Path | None], Data], str]] = {
    "cora": (lambda seed, root: planetoid("Cora", root), "accuracy"),
    "citeseer": (lambda seed, root: planetoid("CiteSeer", root), "accuracy"),
    "minesweeper": (lambda seed, root: minesweeper(seed % 10, root), "roc_auc"),
    "facebook": (lambda seed, root: facebook(seed, True, root), "accuracy"),
}
STOCK = (
    "Stock: PyG's GraphSAGE, 2 layers of width 128 on the whole graph, from features alone. "
    "The first run's validation chooses the rows' scaling, the weight decay and the input dropout."
)


class Tuning(NamedTuple):
    norm: int  #: Rows get length 1 in this norm, unless it is 0.
    weight_decay: float
    input_dropout: float


#: What suits bags of words and few labels can ruin other graphs, so the plain model is among them.
TUNINGS = [
    Tuning(0, 0.0, 0.0),
    *(Tuning(1, 5e-4, dropout) for dropout in (0.5, 0.8)),
    *(Tuning(2, decay, dropout) for decay in (5e-4, 5e-3) for dropout in (0.5, 0.8)),
]


def stock(data: Data, metric: Metric, seed: int, tuning: Tuning) -> tuple[float, float]:
    """The validation and test score at the best of 200 epochs."""
    torch.manual_seed(seed)
    model = GraphSAGE(data.x.size(1), 128, 2, int(data.y.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=tuning.weight_decay)
    adj_t = to_torch_csr_tensor(data.edge_index.flip(0), size=data.num_nodes)
    x, (first, second) = data.x.to_dense(), model.convs
    x = F.normalize(x, tuning.norm) if tuning.norm else x
    features = x.to_sparse_csr()

    def forward() -> Tensor:
        """`model(x, adj_t)`, with the first layer projecting sparse features before its mean."""
        kept = features.clone()
        F.dropout(kept.values(), tuning.input_dropout, training=model.training, inplace=True)
        h = spmm(adj_t, kept @ first.lin_l.weight.t(), "mean") + first.lin_l.bias
        h = h + kept @ first.lin_r.weight.t()
        return second(model.dropout(h.relu()), adj_t)

    model.eval()
    torch.testing.assert_close(forward(), model(x, adj_t), atol=1e-4, rtol=1e-4)
    scores = []
    for _ in range(200):
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(forward()[data.train_mask], data.y[data.train_mask]).backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            out = forward()
        valid, test = (metric.score(out[m], data.y[m]) for m in (data.val_mask, data.test_mask))
        scores.append((valid, test))
    return max(scores, key=lambda pair: pair[0])


def tuned_stock(splits: list[Data], metric: Metric) -> tuple[Tuning, list[tuple[float, float]]]:
    """The first run's best tuning by validation, and every run's scores with it."""
    first = {tuning: stock(splits[0], metric, 0, tuning) for tuning in TUNINGS}
    best = max(first, key=lambda tuning: first[tuning][0])
    others = [stock(data, metric, seed, best) for seed, data in enumerate(splits[1:], 1)]
    return best, [first[best], *others]


def main(graphs: tuple[str, ...] = tuple(GRAPHS), runs: int = 3, root: Path | None = None) -> None:
    """Prints a Markdown table of both sides' scores."""
    warnings.filterwarnings("ignore", "Sparse")
    print("Splits: Planetoid's public one, Minesweeper's fixed ones, Facebook 60/20/20 by seed")
    print(STOCK, end="\n\n")
    print(
        "| Graph | Metric | Ours, valid | Stock, valid | Ours, test | Stock, test | Our seconds |"
    )
    print("|---" * 7 + "|")
    descriptions = []
    for name in graphs:
        load, metric = GRAPHS[name]
        splits, start = [load(seed, root) for seed in range(runs)], time.perf_counter()
        quiet = Execution(progress=False)
        ours = train_nodes(splits.__getitem__, runs=runs, metric=metric, execution=quiet)
        seconds = time.perf_counter() - start
        tuning, theirs = tuned_stock(splits, ours.metrics[0])
        valid, test = ([pair[i] for pair in theirs] for i in (0, 1))
        cells = map(percent, (ours.valid, valid, ours.test, test))
        print(f"| {name} | {metric} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
        descriptions.append(f"\nOurs on {name}\n{describe(ours.model)}\nStock: {tuning}")
    print(*descriptions, sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
