"""Runs the trainer with no settings beside PyG's stock GraphSAGE, on the same splits and seeds."""

import time
import warnings
from collections.abc import Callable
from pathlib import Path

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
    "Validation chooses whether it gets weight decay, scaled rows and input dropout."
)


def stock(data: Data, metric: Metric, seed: int, norm: int) -> tuple[float, float]:
    """The validation and test score at the best of 200 epochs.

    Unless `norm` is 0, rows get length 1 in that norm, with weight decay and input dropout.
    """
    regularised = norm > 0
    torch.manual_seed(seed)
    model = GraphSAGE(data.x.size(1), 128, 2, int(data.y.max()) + 1, dropout=0.5)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4 if regularised else 0)
    adj_t = to_torch_csr_tensor(data.edge_index.flip(0), size=data.num_nodes)
    x, (first, second) = data.x.to_dense(), model.convs
    x = F.normalize(x, norm) if regularised else x
    features = x.to_sparse_csr()

    def forward() -> Tensor:
        """`model(x, adj_t)`, with the first layer projecting sparse features before its mean."""
        kept = features.clone()
        F.dropout(kept.values(), 0.5, training=regularised and model.training, inplace=True)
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


def best_stock(data: Data, metric: Metric, seed: int) -> tuple[float, float]:
    """What suits bags of words and few labels can ruin other graphs, so each way is tried."""
    scores = [stock(data, metric, seed, norm) for norm in (1, 2, 0)]
    return max(scores, key=lambda pair: pair[0])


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
        theirs = [best_stock(data, ours.metrics[0], seed) for seed, data in enumerate(splits)]
        valid, test = ([pair[i] for pair in theirs] for i in (0, 1))
        cells = map(percent, (ours.valid, valid, ours.test, test))
        print(f"| {name} | {metric} | {' | '.join(cells)} | {seconds:.0f} |", flush=True)
        descriptions.append(f"\nOurs on {name}\n{describe(ours.model)}")
    print(*descriptions, sep="\n")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
