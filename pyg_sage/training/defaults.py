"""Settings picked from the graph, for when none are given.

They follow its size, its degree, its fraction of labels and how sparse its features are. A graph
that trains in seconds gets several candidates, and validation chooses. A model with features
serves new nodes and new graphs, whether or not it also holds per-node state.
"""

import math
from dataclasses import replace

from pyg_sage.graph import CompressedData
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.features import is_nearly_constant, is_sparse
from pyg_sage.training.model.scaling import numeric_columns
from pyg_sage.training.model.targets import Classes, Numbers, Target
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.pseudo_labels import PSEUDO_LABEL_UPDATES
from pyg_sage.training.tasks.task import steps_an_epoch

_SEARCH_UP_TO = 2_000_000  # Nodes and edges together.
_DIFFUSE_UP_TO = 50_000  # Nodes. Each gets a few hundred neighbours.
_RESCALE_UP_TO = 1 << 29  # Feature values. Rescaling copies them, and more may not fit in memory.
_POSITION_VALUES = 1 << 26
_FEW_LABELS = (
    0.3  # Below this fraction of training nodes, the unlabelled ones are worth their cost.
)


def _inputs(data: CompressedData) -> Settings:
    """How the features are prepared and dropped, and what stands in where they say nothing."""
    width = min(128, max(2, data.num_nodes // 4), max(32, _POSITION_VALUES // data.num_nodes))
    if "x" not in data:
        return Settings(positions=width, input_dropout=0.1)
    if "side" not in data and is_nearly_constant(data.x):  # Two sides have id embeddings.
        return replace(_scaled(data), positions=width, input_dropout=0.1)
    return _scaled(data)


def _scaled(data: CompressedData) -> Settings:
    if is_sparse(data.x):
        mixed = numeric_columns(data.x).any()
        return Settings(scaling="mixed" if mixed else "rows", input_dropout=0.5)
    fits = data.x.numel() <= _RESCALE_UP_TO
    # Few columns each count, where many can stand in for one another.
    dropout = min(0.5, max(0.0, math.log2(data.x.size(1) / 32) / 10))
    return Settings(scaling="robust" if fits else "none", input_dropout=round(dropout, 2))


def _lasting(settings: Settings, steps: int, items: int, min_epochs: int) -> Settings:
    """Sets the epochs and what follows from them, for about that many steps over `items`."""
    each = max(1, steps_an_epoch(settings, items, settings.batch_size))
    epochs = max(min_epochs, math.ceil(steps / each))
    every = math.ceil(epochs / PSEUDO_LABEL_UPDATES)  # So that both share one inference.
    return replace(
        settings,
        epochs=epochs,
        eval_every=every,
        patience=settings.patience * every,
        averaging=round(min(0.999, max(0.9, 1 - 25 / (epochs * each))), 3),
    )


def _consistent(settings: Settings, weight: float, smoothing: int) -> Settings:
    pseudo_labels = replace(settings, unlabelled_batch=512, confidence=0.7, sharpening=0.3)
    return replace(pseudo_labels, consistency=weight, smoothing=smoothing)


def with_loss(settings: Settings, target: Target, metric: Metric | None) -> Settings:
    """The settings with the loss that suits the metric."""
    name = metric and metric.name
    if isinstance(target, Numbers) and name == "mae":
        return replace(settings, regression_loss="absolute")
    if isinstance(target, Numbers) and name in ("rmse", "r2"):
        return replace(settings, regression_loss="squared")
    return settings


def for_nodes(data: CompressedData, labels: Labels, metric: Metric | None = None) -> list[Settings]:
    """The candidates for classes or numbers on nodes."""
    train, degree = len(labels.train), data.num_edges / data.num_nodes
    inputs, single = _inputs(data), isinstance(labels.target, Classes)
    directed = not data.adjacency.edge_stats().symmetric
    few = single and train < _FEW_LABELS * data.num_nodes
    base = replace(
        with_loss(inputs, labels.target, metric),
        reverse_edges=directed,
        label_inputs=inputs.positions > 0 and single,
        batch_size=min(2048, max(256, math.ceil(train / 4))),
    )
    wide = replace(
        base,
        fanouts=(15, 10, 5),
        hidden=128,
        norm="batch" if train >= 32 else "layer",
        residual=True,
        dropout=0.3,
        schedule="cosine",
        weight_decay=round(min(5e-4, 0.05 / train), 6),
    )
    if data.num_nodes + data.num_edges > _SEARCH_UP_TO:
        large = replace(wide, hidden=256, lr=0.005, batch_size=1024, patience=5)
        return [_lasting(large, 1000, train, min_epochs=15)]

    # Small, noisy and leaning on the neighbours: for where neighbours tend to agree.
    smooth = replace(
        base,
        fanouts=(4, 4) if few and degree < 8 else (10, 10),
        hidden=64,
        act="elu",
        dropout=0.2 if few else 0.5,
        input_dropout=round(base.input_dropout + (0.2 if few else 0.15), 2),
        root_scale=0.1,
        self_loops=True,
        weight_decay=round(min(2e-3, 1.5 / train), 6),
    )
    # Deep and with little noise: for labels that follow from structure.
    deep = replace(
        wide,
        fanouts=(25, 15, 10, 10, 10, 10) if degree < 12 else (25, 10, 5, 5),
        hidden=64,
        dropout=0.2,
    )
    if single:
        smooth = _consistent(smooth, weight=1.0, smoothing=4)
    if few:
        wide = _consistent(wide, weight=0.5, smoothing=0)
    candidates = [smooth, wide, deep] + [replace(wide, reverse_edges=False)] * directed
    signed = "edge_weight" in data and bool((data.edge_weight < 0).any())
    if few and not signed and data.num_nodes <= _DIFFUSE_UP_TO:
        # One linear layer that reaches far: for labels so few that most nodes are far from any.
        far = replace(
            smooth,
            fanouts=(32,),
            diffusion=8,
            self_loops=False,
            aggr="sum",
            edge_weight="draw",
            act="none",
            normalize=False,
            dropout=0.0,
            root_scale=0.0,
            smoothing=0,
        )
        candidates.append(far)
    return [_lasting(s, 250, train, min_epochs=10) for s in candidates]
