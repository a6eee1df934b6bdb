"""The link defaults on MovieLens' ml-latest-small, beside EASE, with genres, and for new users.

A random fifth of each user's ratings is the test. Scores are Recall@20 among all unrated films.
"""

import time
from pathlib import Path

import pandas as pd
import torch
import tyro
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets import LinkData, split_edges, two_sided
from pyg_sage.datasets.download import reading
from pyg_sage.experiment import describe
from pyg_sage.files import data_root
from pyg_sage.training import Execution, train_links
from pyg_sage.training.metrics import percent

QUIET = Execution(progress=False)
ADVICE = "Unpack https://files.grouplens.org/datasets/movielens/ml-latest-small.zip there."


def read(root: Path | None) -> tuple[Tensor, Tensor]:
    """The [2, ratings] users and films, and the films' genres."""
    folder = data_root(root) / "ml-latest-small"
    with reading(folder, ["ratings.csv", "movies.csv"], ADVICE):
        ratings, movies = (pd.read_csv(folder / f"{name}.csv") for name in ("ratings", "movies"))
    ends = pd.factorize(ratings.userId)[0], pd.Index(movies.movieId).get_indexer(ratings.movieId)
    genres = torch.tensor(movies.genres.str.get_dummies().to_numpy()).float()
    return torch.stack([torch.tensor(end) for end in ends]), genres


def matrix(pairs: Tensor, data: Data) -> Tensor:
    """Those of the pairs that lead from a user, as users × films."""
    users = int((~data.side).sum())
    user, film = pairs[:, pairs[0] < users]
    out = torch.zeros(users, data.num_nodes - users)
    out[user, film - users] = 1
    return out


def recall(best: Tensor, wanted: Tensor) -> float:
    return float((wanted.gather(1, best).sum(1) / wanted.sum(1)).nanmean())


def ease(links: LinkData) -> float:
    """Steck's closed form, solved among the users. Validation picks the penalty."""

    def score(x: Tensor, wanted: Tensor, penalty: float) -> float:
        solved = torch.linalg.solve(x @ x.t() + penalty * torch.eye(len(x)), x)
        scores = -penalty * solved / (1 - (x * solved).sum(0))
        return recall(scores.masked_fill(x > 0, -torch.inf).topk(20).indices, wanted)

    parts = links.data.edge_index, links.valid.pos, links.test.pos
    train, valid, test = (matrix(pairs, links.data) for pairs in parts)
    best = max((25, 50, 100, 200, 400, 800), key=lambda penalty: score(train, valid, penalty))
    return score(train + valid, test, best)


def new_users(data: Data, seed: int) -> dict[str, float]:
    """A fifth of the users give half of their ratings, either in training or only afterwards."""
    users = int((~data.side).sum())
    chosen = torch.randperm(users, generator=torch.Generator().manual_seed(seed))[: users // 5]
    rated, halves = matrix(data.edge_index, data), split_edges(data, 0.0, 0.5, seed, by="user")
    wanted, given, others = matrix(halves.test.pos, data)[chosen], rated.clone(), rated.clone()
    given[chosen] -= wanted
    others[chosen] = 0
    served, without = (two_sided(known.nonzero().t(), *rated.shape) for known in (given, others))
    found = {}
    for name, graph in ("users trained on half", served), ("new users with that half", without):
        model = train_links(graph, first_seed=seed, execution=QUIET).model
        found[name] = recall(model.recommend(served, chosen, 20, "same")[0].cpu() - users, wanted)
    return found


def main(runs: int = 3, root: Path | None = None) -> None:
    """Prints each method's test score over that many splits."""
    (pairs, genres), rows = read(root), []
    for seed in range(runs):
        plain, row = two_sided(pairs, num_items=len(genres)), {}
        for name, data in ("with genres", two_sided(pairs, item_x=genres)), ("defaults", plain):
            links, start = split_edges(data, 0.1, 0.2, seed, by="user"), time.perf_counter()
            report = train_links(links, first_seed=seed, refit=True, execution=QUIET)
            print(f"Split {seed}, {name}: {time.perf_counter() - start:.0f} s", flush=True)
            print(describe(report.model))
            row[name] = report.test[0]
        row |= {name: parts["test"][0] for name, parts in report.baselines.items()}
        rows.append(row | {"EASE": ease(links)} | new_users(plain, seed))
    for name in rows[0]:
        print(f"{name}: {percent([row[name] for row in rows])}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
