"""The trainer's two entry points."""

from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any, TypeGuard

from torch_geometric.data import Data
from torch_geometric.data.data import BaseData

from pyg_sage.datasets.links import LinkData
from pyg_sage.kernels.pool import release_memory
from pyg_sage.training.engine.runs import Runner
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import LinkProblem, NodeProblem, Problem
from pyg_sage.training.report import Report
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.world import World

_DEFAULT_EXECUTION = Execution()


def train_nodes(
    data: Data | Callable[[int], Data],
    settings: Settings | Sequence[Settings] | None = None,
    *,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains node classifiers in mini-batches, and scores each at its best validation epoch.

    Args:
        data: A graph with `y`, or a function from a run's seed to one. `y` is [N] classes from 0,
            or [N, C] labels of 0 and 1. `x` [N, F], `edge_weight` [E], `train_mask`, `val_mask`
            and `test_mask` are used where present. Without a split, each run splits the labelled
            nodes 60/20/20.
        settings: None picks them from the graph. Given several, the first run tries each, and the
            best by validation score serves all runs.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: "accuracy", "micro_f1", "macro_f1", "roc_auc", "average_precision" or a `Metric`.
            The default is accuracy; micro-F1 for several labels a node; and where one class has
            85% of the labels, average precision (for a rare class 1 of two) or macro-F1.
        execution: The device, progress and checkpoints.

    Returns:
        Each run's model and scores.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> report = train_nodes(cora(), Settings(hidden=32, epochs=20))
        >>> report.metric, report.test[0] > 0.6
        ('accuracy', True)
    """
    graph = None if _is_function(data) else compress(data)

    def problem(seed: int) -> Problem:
        given = data(seed) if _is_function(data) else data
        return NodeProblem(given, compress(given) if graph is None else graph, seed)

    return _repeat(problem, settings, runs, first_seed, metric, execution)


def train_links(
    data: Data | LinkData | Callable[[int], Data | LinkData],
    settings: Settings | Sequence[Settings] | None = None,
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
        settings: None picks them from the graph. Given several, validation chooses.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: "roc_auc", "average_precision", "hits@20", "hits@50", "hits@100" or a `Metric`.
            By default ROC-AUC chooses the epoch, and the others come with it.
        execution: The device, progress and checkpoints.

    Returns:
        Each run's model and scores.

    Example:
        >>> from pyg_sage.datasets import cora, split_edges
        >>> report = train_links(split_edges(cora()), Settings(hidden=32, epochs=1))
        >>> report.metric, report.test[0] > 0.6
        ('roc_auc', True)
    """
    fixed = LinkProblem(data, 0) if isinstance(data, LinkData) else None

    def problem(seed: int) -> Problem:
        return fixed or LinkProblem(data(seed) if _is_function(data) else data, seed)

    return _repeat(problem, settings, runs, first_seed, metric, execution)


def _is_function(data: object) -> TypeGuard[Callable[[int], Any]]:
    return callable(data) and not isinstance(data, BaseData)  # PyG's graphs are callable too.


def _repeat(
    load: Callable[[int], Problem],
    settings: Settings | Sequence[Settings] | None,
    runs: int,
    first_seed: int,
    metric: str | Metric | None,
    execution: Execution,
) -> Report:
    for name, value, least in ("runs", runs, 1), ("first_seed", first_seed, 0):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be an integer from {least} up, not {value!r}")
    if execution.checkpoint is None and (execution.resume or execution.restart):
        raise ValueError("resume and restart need a checkpoint folder")
    report = Report(World.join(execution.device))
    runner = Runner(execution, report)
    for seed in range(int(first_seed), int(first_seed) + int(runs)):
        problem, candidates = load(seed), [settings] if isinstance(settings, Settings) else settings
        if settings is None:
            problem.drop_constant_features()
        if report.models:
            candidates, metrics = [report.settings], report.metrics
        else:
            candidates = problem.default_settings() if candidates is None else candidates
            metrics = problem.metrics(metric)
        problem.check(candidates, metrics[0])
        names = [f"run {seed} try {i + 1}" for i in range(len(candidates))]
        tries = dict(zip(names if len(names) > 1 else [f"run {seed}"], candidates, strict=True))
        for name in tries:  # A resumed run keeps the defaults that it began with.
            if begun := runner.begun_with(name):
                tries[name] = begun[0] if settings is None else tries[name]
                if metric is None and begun[1] != metrics[0].name:
                    metrics = problem.metrics(begun[1])
        report.metric, report.metrics = metrics[0].name, metrics
        report.split = report.split or problem.split
        results = (runner.run(name, problem, tries[name], metrics, seed) for name in tries)
        model, record = max(results, key=lambda result: report.merit(result[1]))
        report.models.append(model)
        report.records.append(record)
    release_memory()
    return report
