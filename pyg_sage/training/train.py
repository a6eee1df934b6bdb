"""The trainer's two entry points."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeGuard

import torch
from torch_geometric.data import Data
from torch_geometric.data.data import BaseData

from pyg_sage.datasets.links import LinkData
from pyg_sage.datasets.splits import split_edges
from pyg_sage.graph import CompressedData
from pyg_sage.kernels.pool import release_memory
from pyg_sage.training import defaults
from pyg_sage.training.engine.loop import Record, fit
from pyg_sage.training.metrics import LINK_METRICS, NODE_METRICS, Metric, resolve
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.model import Model
from pyg_sage.training.report import Report, percent
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.links import LinkTask
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.task import Task
from pyg_sage.training.world import World

#: The settings to train with, several to choose from by validation score, or None for defaults.
Choice = Settings | Sequence[Settings] | None

_DEFAULT_EXECUTION = Execution()


def train_nodes(
    data: Data | Callable[[int], Data],
    settings: Choice = None,
    *,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains node classifiers in mini-batches, and scores each at its best validation epoch.

    Args:
        data: A graph with `y`, or a function from a run's seed to one. `y` is [N] classes or
            [N, C] labels of 0 and 1. `x`, `edge_weight`, `train_mask`, `val_mask` and `test_mask`
            are used where present; without masks, each run splits the labelled nodes 60/20/20.
        settings: None picks them from the graph. Given several, the first run tries each, and the
            best by validation score serves all runs.
        runs: The number of runs, whose seeds count up from `first_seed`.
        metric: "accuracy", "micro_f1", "roc_auc" or a `Metric`. The default is accuracy, or
            micro-F1 for several labels a node.
        execution: The device, progress and checkpoints.
    """
    world = World.join(execution.device)
    fixed = None if _is_function(data) else (data, compress(data))

    @lru_cache(1)
    def load(seed: int) -> tuple[CompressedData, Labels]:
        given, graph = fixed or ((given := data(seed)), compress(given))
        return graph, Labels.of(given, graph.num_nodes, seed)

    def make(seed: int, chosen: Settings) -> Task:
        graph, labels = load(seed)
        name = metric or ("micro_f1" if labels.multilabel else "accuracy")
        return NodeTask(graph, labels, chosen, resolve(name, NODE_METRICS), world)

    if settings is None:
        settings = defaults.for_nodes(*load(first_seed))
    return _repeat(make, settings, range(first_seed, first_seed + runs), execution, world)


def train_links(
    data: Data | LinkData | Callable[[int], Data | LinkData],
    settings: Choice = None,
    *,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains embeddings without labels, and stops on held-out edges.

    Args:
        data: A graph, of which each run holds out 5% of the linked pairs for validation; a
            `LinkData` from `split_edges` or `ogb_links`; or a function from a run's seed to either.
        metric: The one score to compute and stop on. By default ROC-AUC decides, and average
            precision and Hits@k come with it.

    The other arguments are those of `train_nodes`.
    """
    world = World.join(execution.device)
    metrics = LINK_METRICS if metric is None else (resolve(metric, LINK_METRICS),)

    @lru_cache(1)
    def load(seed: int) -> tuple[LinkData, CompressedData | None]:
        given: Any = data(seed) if _is_function(data) else data
        whole = None if isinstance(given, LinkData) else compress(given)
        links = given if whole is None else split_edges(whole, 0.05, 0.0, seed)
        return replace(links, data=compress(links.data)), whole

    def make(seed: int, chosen: Settings) -> Task:
        links, whole = load(seed)
        return LinkTask(links, chosen, metrics, world, whole)

    if settings is None:
        settings = defaults.for_links(load(first_seed)[0].data)
    return _repeat(make, settings, range(first_seed, first_seed + runs), execution, world)


def _is_function(data: object) -> TypeGuard[Callable[[int], Any]]:
    return callable(data) and not isinstance(data, BaseData)  # PyG's graphs are callable too.


def _repeat(
    make: Callable[[int, Settings], Task],
    settings: Settings | Sequence[Settings],
    seeds: range,
    execution: Execution,
    world: World,
) -> Report:
    choices = [settings] if isinstance(settings, Settings) else list(settings)
    if not all(isinstance(choice, Settings) for choice in choices):
        raise ValueError(f"settings must be a Settings, several, or None, not {settings!r}")
    if not seeds or not choices or seeds[0] < 0:
        raise ValueError(
            "there must be at least one run and one choice of settings, and seeds from 0"
        )
    report = Report("", world)

    def say(line: str) -> None:
        if execution.progress and world.is_main and line:
            print(line, file=sys.stderr)

    def run(seed: int, chosen: Settings, name: str) -> tuple[Model, Record]:
        with torch.random.fork_rng([world.device] if world.device.type == "cuda" else []):
            torch.manual_seed(seed)
            task = make(seed, chosen)
            say("" if report.metric else task.note)
            report.metric = task.metric.name
            model, record = fit(task, seed, execution, name)
        score = percent([record.valid[report.metric]])
        say(
            f"{name}: valid {report.metric} {score} at epoch {record.best_epoch} of {record.epochs}"
        )
        return model, record

    for seed in seeds:
        if len(choices) > 1 and seed == seeds[0]:
            tries = (run(seed, c, f"run {seed} try {i + 1}") for i, c in enumerate(choices))
            model, record = max(tries, key=lambda found: found[1].valid[report.metric])
            choices = [model.settings]
        else:
            model, record = run(seed, choices[0], f"run {seed}")
        report.models.append(model)
        report.records.append(record)
    release_memory()
    return report
