"""Whether a default model of nodes reads features, per-node state, or both.

The baselines, which a report needs anyway, tell which to try first. The best network is then tried
once more on other inputs, and validation chooses.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.training.baselines.nodes import LABELS, MEANS, SPREAD, node_baselines, propagated
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.features import is_nearly_constant, position_width
from pyg_sage.training.model.targets import Classes, Numbers
from pyg_sage.training.settings import STATE_SETTINGS, Settings
from pyg_sage.training.tasks.labels import Labels

_AGREE_BELOW = 0.75  # Label propagation's error, as a fraction of a constant's.
_STATE_FIRST_BELOW, _WEAK_BELOW = 0.7, 0.5  # The error with labels, as a fraction of that without.


@dataclass(frozen=True)
class Evidence:
    """What the baselines' validation scores say about a graph."""

    neighbors_agree: bool
    #: The error with neighbours' labels, as a fraction of the error from features alone.
    ratio: float

    @classmethod
    def of(cls, data: CompressedData, labels: Labels, metric: Metric) -> "Evidence":
        found = node_baselines(data, labels, metric)
        nodes = data.num_nodes
        no_edges = Graph.from_edges(torch.empty(2, 0, dtype=torch.long), nodes, nodes)
        found["a constant"] = propagated(no_edges, labels, metric)
        error = {name: _error(metric, scores["valid"]) for name, scores in found.items()}
        ratio = 0.0
        if "x" in data and not is_nearly_constant(data.x):
            # One more miss on each side, so that nearly perfect scores compare as equal.
            miss = metric.percent / len(labels.valid) + 1e-30
            ratio = (min(error[SPREAD], error[LABELS]) + miss) / (error[MEANS] + miss)
        return cls(error[SPREAD] < _AGREE_BELOW * error["a constant"], ratio)

    @property
    def state_first(self) -> bool:
        return self.ratio < _STATE_FIRST_BELOW


def with_state(
    settings: Settings, data: CompressedData, labels: Labels, evidence: Evidence
) -> Settings:
    """Adds labels as inputs, and positions unless the features are better."""
    wide = "x" in data and data.x.size(1) > position_width(data.num_nodes)
    out = replace(settings, label_inputs=True, state_dropout=0.1)
    if evidence.state_first or (evidence.neighbors_agree and not wide):
        # Layer norm has no statistics that a graph without state would upset.
        norm = "layer" if settings.norm == "batch" else settings.norm
        out = replace(out, positions=position_width(data.num_nodes), norm=norm)
    if isinstance(labels.target, Numbers):  # Positions let a network learn the labels by heart.
        decay = round(min(2e-3, 4 / len(labels.train)), 6)
        return replace(out, weight_decay=decay, dropout=min(0.2, out.dropout))
    return replace(out, input_dropout=max(0.1, out.input_dropout)) if out.positions else out


def other_inputs(
    best: Settings, data: CompressedData, labels: Labels, evidence: Evidence
) -> list[Settings]:
    """The best candidate on the inputs that may yet beat it."""
    if "x" not in data:
        return []
    if not best.has_state:  # Few labels are seldom those of a node's neighbours.
        return [] if labels.are_few else [with_state(best, data, labels, evidence)]
    if evidence.ratio < _WEAK_BELOW:
        return [replace(best, use_features=False, scaling="none")]
    stateless: Any = {name: getattr(Settings, name) for name in STATE_SETTINGS}
    return [replace(best, **stateless)]


def handicap(settings: Settings, labels: Labels, metric: Metric, score: float) -> float:
    """By how much a candidate must win for what it gives up: other graphs, in part or wholly.

    That is a `margin` for each.
    """
    return (settings.has_state + (not settings.use_features)) * margin(labels, metric, score)


def margin(labels: Labels, metric: Metric, score: float) -> float:
    """Half the standard error of a validation score."""
    count, error = len(labels.valid), _error(metric, score)
    if isinstance(labels.target, Classes) and metric.name in ("roc_auc", "average_precision"):
        count = int(labels.y[labels.valid].unique(return_counts=True)[1].min())
    deviation = math.sqrt(abs(score * (1 - score))) if metric.percent else error
    return deviation / math.sqrt(count) / 2


def _error(metric: Metric, score: float) -> float:
    return abs(1 - score if metric.maximize else score)
