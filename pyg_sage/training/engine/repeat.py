"""Several runs of one problem, of which the first chooses among the candidate settings."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from pyg_sage.kernels.pool import release_memory
from pyg_sage.training.engine.estimate import Estimate
from pyg_sage.training.engine.runs import Runner
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.start import Start
from pyg_sage.training.problems import Problem
from pyg_sage.training.report import Record, Report
from pyg_sage.training.settings import STATE_SETTINGS, Execution, Settings
from pyg_sage.training.world import World

Choice = Settings | Sequence[Settings] | Mapping[str, Any] | None
_INPUTS = {*STATE_SETTINGS, "scaling", "history_dropout"}


def _candidates(problem: Problem, settings: Choice, metric: Metric) -> Sequence[Settings]:
    given = [settings] if isinstance(settings, Settings) else settings
    if not (given is None or isinstance(given, Mapping)):
        listed = isinstance(given, Sequence) and len(given) > 0
        if not listed or not all(isinstance(one, Settings) for one in given):
            raise ValueError(f"settings must be a Settings, several, a dict or None, not {given!r}")
        return problem.start.adapted(given, problem.foreign_settings)
    for name in (given or {}).keys() - vars(Settings()).keys():
        raise ValueError(f"settings has {name!r}, which is not a field of Settings")
    return _changed(problem, problem.default_settings(metric), given or {})


def _changed(
    problem: Problem, usual: list[Settings], changes: Mapping[str, Any]
) -> Sequence[Settings]:
    """The default candidates with the user's changes, less any that cannot take them."""
    found, refusals = [], []
    implied = {} if changes.get("use_features", True) else {"scaling": "none"}
    for settings in problem.start.defaults(usual, problem.foreign_settings):
        try:
            found.append(replace(settings, **{**implied, **changes}))
        except ValueError as error:
            refusals.append(error)
    if refusals and not found:
        raise refusals[0]
    for settings in found:
        problem.start.check({name: getattr(settings, name) for name in changes})
    return list(dict.fromkeys(found))


def _follow_ups(
    problem: Problem, best: Settings, settings: Choice, metric: Metric
) -> Sequence[Settings]:
    """They vary the inputs, so there are none where the user or a trained model fixes those."""
    changes = {} if settings is None else settings
    if not isinstance(changes, Mapping) or changes.keys() & _INPUTS:
        return []
    if problem.start.init is not None:
        return []
    return _changed(problem, problem.follow_ups(best, metric), changes)


def _merit(problem: Problem | None, metric: Metric, result: tuple[Model, Record]) -> float:
    """A candidate's validation score, less any handicap that the `problem` gives it."""
    settings, score = result[0].settings, result[1].valid[metric.name]
    return metric.merit(score) - (problem.handicap(settings, metric, score) if problem else 0)


def repeat(
    load: Callable[[int, bool], Problem],
    settings: Choice,
    runs: int,
    first_seed: int,
    metric: str | Metric | None,
    execution: Execution,
    start: Start,
) -> Report:
    """`load` takes a run's seed, and whether today's defaults are to be applied to its data."""
    if not isinstance(execution, Execution):
        raise ValueError(f"execution must be an Execution, not {execution!r}")
    for name, value, least in ("runs", runs, 1), ("first_seed", first_seed, 0):
        if not isinstance(value, Integral) or value < least:
            raise ValueError(f"{name} must be an integer from {least} up, not {value!r}")
    if not callable(execution.on_epoch or print):
        raise ValueError(f"on_epoch must be a function, not {execution.on_epoch!r:.60}")
    if execution.checkpoint is None and (execution.resume or execution.restart):
        raise ValueError("resume and restart need a checkpoint folder")
    report = Report(World.join(execution.device))
    runner = Runner(execution, report)
    if execution.estimate:
        runner.estimate = Estimate(int(first_seed + runs), partial(runner.say, always=True))
    # Recommenders' defaults have id embeddings. A run begun without any was not split as one.
    begun = runner.begun_with(f"run {first_seed}")
    is_default = settings is None or isinstance(settings, Mapping)
    by_default = is_default and (begun is None or begun[0].id_embeddings)
    for seed in range(int(first_seed), int(first_seed) + int(runs)):
        problem = load(seed, by_default)
        problem.start = start.sized(problem.shape(Settings())) if start.network else start
        if is_default and start.init is None:
            problem.drop_constant_features()
        candidates: Sequence[Settings]
        if report.models:
            candidates, metrics = [report.settings], report.metrics
        else:
            metrics = problem.metrics(metric)
            candidates = _candidates(problem, settings, metrics[0])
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
        merit = partial(_merit, problem if is_default else None, metrics[0])
        model, record = max(results, key=merit)
        more = [] if report.models else _follow_ups(problem, model.settings, settings, metrics[0])
        for i, other in enumerate(more):
            name = f"run {seed} follow-up {i + 1}"
            result = runner.run(name, problem, other, metrics, Record(seed, report.metric))
            model, record = max((model, record), result, key=merit)
        if larger := problem.refitted(model.settings):
            again = Record(
                seed, report.metric, record.valid, best_epoch=record.best_epoch, refit=True
            )
            model, again = runner.run(f"run {seed} refit", larger, model.settings, metrics, again)
            record.test, record.refit = again.test or record.test, True
            record.seconds["refit"] = sum(again.seconds.values())
        if execution.baselines:
            record.baselines = problem.baselines(metrics[0], record.refit)
        report.models.append(model)
        report.records.append(record)
        report.parts.append(problem.parts)
    release_memory()
    return report
