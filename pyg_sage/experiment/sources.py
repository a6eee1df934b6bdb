"""The flags that every script has, and the datasets that they choose."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tyro

from pyg_sage.datasets import CLASS_NAMES, cora, planetoid, split_edges
from pyg_sage.training.metrics import Metric
from pyg_sage.training.settings import Callback, Execution


@dataclass(frozen=True)
class Flags(Execution):
    """The flags of every experiment, beside those of its `Settings`."""

    on_epoch: tyro.conf.Suppress[Callback | None] = None
    runs: int = 1
    """The number of runs, with seeds from 0."""
    root: Path | None = None
    """The folder of datasets: $PYG_SAGE_DATA by default, else the user's cache folder."""
    json: Path | None = None
    """A file for the scores, settings and versions."""
    plot: Path | None = None
    """A folder for learning curves, a confusion matrix and a map of the embeddings."""
    save: Path | None = None
    """A new folder for the model of the run with the best validation score."""
    embeddings: Path | None = None
    """A .npy file for that model's embeddings, one row a node."""


@dataclass(frozen=True)
class CoraFlags(Flags):
    """The flags of the experiments on Cora."""

    split: Literal["random", "public"] = "random"
    """random: the packaged Cora, split by each run's seed. public: Planetoid's files and split."""


@dataclass(frozen=True)
class Source:
    """A dataset as an experiment runs on it."""

    name: str
    split: str  #: Says how it is split. With the name, it also names the checkpoints' folder.
    load: Callable[[int], Any]  #: From a run's seed to its `Data` or `LinkData`.
    class_names: tuple[str, ...] | None = None
    metric: str | Metric | None = None
    refit: bool = False  #: Whether the validation pairs may be trained on in the end.


def cora_source(flags: CoraFlags) -> Source:
    """Cora, split as the flags say."""
    if flags.split == "public":
        return planetoid_source("Cora", flags)
    split = "random (each run's seed draws 20 labels a class, 500 validation and 1,000 test nodes)"
    return Source("Cora", split, cora, tuple(CLASS_NAMES))


def planetoid_source(name: str, flags: Flags) -> Source:
    """A Planetoid graph with its public split."""
    data = planetoid(name, flags.root)
    return Source(name, "public (Planetoid's)", lambda _: data)


def edge_split(source: Source) -> Source:
    """The source with its undirected edges split for link prediction."""
    split = "undirected edges 85/5/10 by each run's seed"
    return replace(source, split=split, load=lambda seed: split_edges(source.load(seed), seed=seed))
