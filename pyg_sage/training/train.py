"""The trainer's entry points."""

from collections.abc import Callable, Sequence
from functools import cache
from numbers import Integral
from typing import Any, Literal, TypeGuard

from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.data import BaseData

from pyg_sage.datasets.links import LinkData
from pyg_sage.kernels.pool import release_memory
from pyg_sage.training.engine.runs import Runner
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.problems import EdgeProblem, LinkProblem, NodeProblem, Problem
from pyg_sage.training.report import Record, Report
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.world import World

_DEFAULT_EXECUTION = Execution()


def train_nodes(
    data: Data | Callable[[int], Data],
    settings: Settings | Sequence[Settings] | None = None,
    *,
    task: Literal["classification", "regression"] | None = None,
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

    def problem(seed: int, _: bool) -> Problem:
        given = data(seed) if _is_function(data) else data
        return NodeProblem(given, compress(given) if graph is None else graph, seed, task)

    return _repeat(problem, settings, runs, first_seed, metric, execution)


def train_links(
    data: Data | LinkData | Callable[[int], Data | LinkData],
    settings: Settings | Sequence[Settings] | None = None,
    *,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    refit: bool | Data | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains embeddings that predict links, and stops on held-out ones.

    Args:
        data: A graph, of which each run holds out some links for validation; a `LinkData` from
            `split_edges` or `ogb_links`; or a function from a run's seed to either. `data.side`
            marks users 0 and items 1, as `two_sided` does.
        settings: None picks them from the graph. Given several, validation chooses.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: "recall@K", "ndcg@K" or "map@K" among all candidates; "roc_auc",
            "average_precision", "hits@K" or "mrr" against the split's negatives; or a `Metric`.
            The default is Recall@20 for users and items, and otherwise ROC-AUC.
        refit: Whether to train again once validation has chosen, with the validation pairs too.
            Given a graph, such as the one that was split, the model is trained again on that, after
            the test. By default, a plain graph's model is refitted if it has id embeddings.
        execution: The device, progress and checkpoints.

    Returns:
        Each run's model and scores, and the scores of two baselines.

    Example:
        >>> from pyg_sage.datasets import cora, split_edges
        >>> report = train_links(split_edges(cora()), Settings(hidden=32, epochs=1))
        >>> report.metric, report.test[0] > 0.6
        ('roc_auc', True)
    """
    if not isinstance(refit, bool | Data | None):
        raise ValueError(f"refit must be True, False, None or a graph, not {refit!r:.60}")

    @cache
    def fixed(find_sides: bool) -> Problem:
        return LinkProblem(data, 0, refit, find_sides)

    def problem(seed: int, by_default: bool) -> Problem:
        if isinstance(data, LinkData):
            return fixed(by_default)
        return LinkProblem(data(seed) if _is_function(data) else data, seed, refit, by_default)

    return _repeat(problem, settings, runs, first_seed, metric, execution)


def train_edges(
    data: Data,
    pairs: Tensor,
    labels: Tensor,
    settings: Settings | Sequence[Settings] | None = None,
    *,
    time: Tensor | None = None,
    split: Sequence[float] | Sequence[Tensor] = (0.7, 0.1, 0.2),
    task: Literal["classification", "regression"] | None = None,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains models of a class or a number on pairs of nodes. `Model.score` then predicts it.

    The labels of other pairs are inputs. A pair's own label, or its reverse's, never is.

    Args:
        data: The graph, with or without `x`. The pairs may be its edges.
        pairs: [2, P] sources and destinations.
        labels: [P] integer classes from 0, or floating-point numbers.
        settings: None picks them from the graph. Given several, validation chooses.
        time: [P]. The split is then by time, and each part is predicted from what came before it.
        split: The fractions for training, validation and test, or three masks or lists of pairs'
            positions.
        task: Overrules what the labels' type suggests, as for ratings that are integers.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: For numbers "rmse" (the default), "mae" or "r2"; for classes those of
            `train_nodes`; or a `Metric`.
        execution: The device, progress and checkpoints.

    Returns:
        Each run's model and scores, and the scores of two baselines.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> data = cora()
        >>> pairs, topic = data.edge_index, data.y[data.edge_index[1]]
        >>> settings = Settings(hidden=16, epochs=2)
        >>> train_edges(data, pairs, topic, settings).model.score(data, pairs[:, :5]).shape
        torch.Size([5, 7])
    """

    def problem(seed: int, _: bool) -> Problem:
        return EdgeProblem(data, pairs, labels, time, split, task, seed)

    return _repeat(problem, settings, runs, first_seed, metric, execution)


def _is_function(data: object) -> TypeGuard[Callable[[int], Any]]:
    return callable(data) and not isinstance(data, BaseData)  # PyG's graphs are callable too.


def _repeat(
    load: Callable[[int, bool], Problem],
    settings: Settings | Sequence[Settings] | None,
    runs: int,
    first_seed: int,
    metric: str | Metric | None,
    execution: Execution,
) -> Report:
    """`load` takes a run's seed, and whether today's defaults are to be applied to its data."""
    if not isinstance(execution, Execution):
        raise ValueError(f"execution must be an Execution, not {execution!r}")
    for name, value, least in ("runs", runs, 1), ("first_seed", first_seed, 0):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be an integer from {least} up, not {value!r}")
    if execution.checkpoint is None and (execution.resume or execution.restart):
        raise ValueError("resume and restart need a checkpoint folder")
    report = Report(World.join(execution.device))
    runner = Runner(execution, report)
    # Recommenders' defaults have id embeddings. A run begun without any was not split as one.
    begun = runner.begun_with(f"run {first_seed}")
    by_default = settings is None and (begun is None or begun[0].id_embeddings)
    for seed in range(int(first_seed), int(first_seed) + int(runs)):
        problem = load(seed, by_default)
        candidates = [settings] if isinstance(settings, Settings) else settings
        if settings is None:
            problem.drop_constant_features()
        if report.models:
            candidates, metrics = [report.settings], report.metrics
        else:
            metrics = problem.metrics(metric)
            candidates = problem.default_settings(metrics[0]) if candidates is None else candidates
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
        results = (
            runner.run(name, problem, tries[name], metrics, Record(seed, report.metric))
            for name in tries
        )
        model, record = max(results, key=lambda result: report.merit(result[1]))
        if larger := problem.refitted(model.settings):
            again = Record(
                seed, report.metric, record.valid, best_epoch=record.best_epoch, refit=True
            )
            model, again = runner.run(f"run {seed} refit", larger, model.settings, metrics, again)
            record.test, record.refit = again.test or record.test, True
            record.seconds["refit"] = sum(again.seconds.values())
        record.baselines = problem.baselines(metrics[0], record.refit)
        report.models.append(model)
        report.records.append(record)
    release_memory()
    return report
