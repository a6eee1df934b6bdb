"""Predicts the last fifth of Bitcoin-OTC's ratings from the earlier ones, with no settings."""

from pathlib import Path

import pandas as pd
import torch
import tyro
from torch_geometric.data import Data

from pyg_sage.datasets.download import reading
from pyg_sage.experiment import describe
from pyg_sage.files import data_root
from pyg_sage.training import train_edges

FILE = "soc-sign-bitcoinotc.csv"
ADVICE = f"Unpack https://snap.stanford.edu/data/{FILE}.gz there."


def main(runs: int = 10, root: Path | None = None) -> None:
    """Prints the errors of the model and of its baselines."""
    folder = data_root(root) / "bitcoin-otc"
    with reading(folder, [FILE], ADVICE):
        table = pd.read_csv(folder / FILE, header=None, comment="s")  # Some copies have a header.
        source, target, rating, time = torch.tensor(table.to_numpy(float)).t()
    pairs = torch.stack([source, target]).long()
    data = Data(edge_index=pairs, num_nodes=int(pairs.max()) + 1)
    report = train_edges(data, pairs, rating, time=time, runs=runs)
    print(describe(report.model))
    print(report)


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
