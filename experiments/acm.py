"""Classifies ACM's papers with no settings, beside a search over PyG's `to_hetero(GraphSAGE)`."""

from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F
import tyro
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, to_hetero
from torch_geometric.transforms import ToUndirected
from torch_geometric.utils import scatter

from pyg_sage.datasets.download import reading
from pyg_sage.files import data_root
from pyg_sage.graph.sparse import from_scipy
from pyg_sage.nn.stack import Dropout
from pyg_sage.training import Execution, train_nodes
from pyg_sage.training.metrics import percent

ADVICE = "Copy the folder data/acm of https://github.com/liun-online/HeCo there."
EDGES = {"author": "pa.txt", "subject": "ps.txt"}
SEARCH: dict[str, tuple[Any, ...]] = {
    "others": ("means", "ids"),
    "layers": (2, 3),
    "input_dropout": (0.0, 0.6),
    "weight_decay": (5e-4, 1e-2),
}


def load(folder: Path, labels: int) -> HeteroData:
    """Only papers have features, and edges lead from papers only."""
    splits = {part: f"{part}_{labels}.npy" for part in ("train", "val", "test")}
    data = HeteroData()
    with reading(folder, ["p_feat.npz", "labels.npy", *EDGES.values(), *splits.values()], ADVICE):
        data["paper"].x = from_scipy(scipy.sparse.load_npz(folder / "p_feat.npz").tocsr()).float()
        data["paper"].y = torch.from_numpy(np.load(folder / "labels.npy")).long()
        for part, name in splits.items():
            data["paper"][f"{part}_idx"] = torch.from_numpy(np.load(folder / name)).long()
        for kind, name in EDGES.items():
            pairs = torch.from_numpy(np.loadtxt(folder / name, dtype=np.int64).T.copy())
            data["paper", "has", kind].edge_index = pairs
            data[kind].num_nodes = int(pairs[1].max()) + 1
    return data


def stock(
    data: HeteroData, seed: int, others: str, layers: int, input_dropout: float, weight_decay: float
) -> tuple[float, float]:
    """Validation and test accuracy, trained on the whole graph.

    Papers' rows get length 1 and a projection. The `others` get their papers' mean, or embeddings.
    """
    torch.manual_seed(seed)
    data, paper, width = ToUndirected()(data.clone()), data["paper"], 64
    x = F.normalize(paper.x.to_dense()).to_sparse_csr()
    project, drop = torch.nn.Linear(x.size(1), width), Dropout(input_dropout)
    tables = torch.nn.ParameterDict(
        {k: 0.01 * torch.randn(data[k].num_nodes, width) for k in EDGES}
    )
    net = to_hetero(GraphSAGE(width, width, layers, 3, dropout=0.3), data.metadata())
    model = torch.nn.ModuleList([project, drop, tables, net])
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=weight_decay)

    def forward() -> Tensor:
        xs = {"paper": drop(x) @ project.weight.t() + project.bias, **tables}
        for kind in EDGES if others == "means" else ():
            src, dst = data["paper", "has", kind].edge_index
            xs[kind] = scatter(xs["paper"][src], dst, reduce="mean")
        return net(xs, data.edge_index_dict)["paper"]

    scores = []
    for epoch in range(60):
        model.train()
        optimizer.zero_grad()
        F.cross_entropy(forward()[paper.train_idx], paper.y[paper.train_idx]).backward()
        optimizer.step()
        if epoch % 2:
            model.eval()
            with torch.no_grad():
                right = (forward().argmax(1) == paper.y).double()
            scores.append((float(right[paper.val_idx].mean()), float(right[paper.test_idx].mean())))
    return max(scores, key=lambda pair: pair[0])


def main(labels: Literal[20, 40, 60] = 20, runs: int = 5, root: Path | None = None) -> None:
    """Each side chooses its settings on the first seed's validation score."""
    data = load(data_root(root) / "acm", labels)
    print(train_nodes(data, runs=runs, execution=Execution(progress=False)), flush=True)
    best = max(product(*SEARCH.values()), key=lambda values: stock(data, 0, *values)[0])
    valid, test = zip(*(stock(data, seed, *best) for seed in range(runs)), strict=True)
    print(f"to_hetero(GraphSAGE) with {dict(zip(SEARCH, best, strict=True))}:")
    print(f"accuracy: valid {percent(valid)}, test {percent(test)}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
