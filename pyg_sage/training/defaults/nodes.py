"""The default settings for nodes, and the parts that other tasks share.

They follow its size, its degree, its fraction of labels, how sparse its features are and whether
neighbours agree. A graph that trains in seconds gets several candidates, and validation chooses.
"""

import math
from dataclasses import replace

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.training.defaults.state import Evidence, with_state
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model import features
from pyg_sage.training.model.scaling import numeric_columns
from pyg_sage.training.model.targets import Classes, Numbers, Target
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.pseudo_labels import PSEUDO_LABEL_UPDATES
from pyg_sage.training.tasks.task import steps_an_epoch

_SEARCH_UP_TO = 2_000_000  # Nodes and edges together.
_DIFFUSE_UP_TO = 50_000  # Nodes. Each gets a few hundred neighbours.
_NOISE_UP_TO = 4_000  # Training labels. With more, strong regularisation only slows learning.
_VERY_FEW = 500  # Training labels.
_TWO_HOPS_FROM = 20  # The mean degree, from which two hops reach enough nodes.
_ALL_NEIGHBORS_UP_TO = 50_000  # Edges.
_RESCALE_UP_TO = 1 << 29  # Feature values. Rescaling copies them, and more may not fit in memory.


def inputs_for(data: CompressedData) -> Settings:
    """How the features are prepared and dropped, and what stands in where they say nothing."""
    width = features.position_width(data.num_nodes)
    if "x" not in data:
        return Settings(positions=width, input_dropout=0.1)
    if "side" not in data and features.is_nearly_constant(data.x):  # Two sides have id embeddings.
        return replace(scaled_inputs(data), positions=width, input_dropout=0.1)
    return scaled_inputs(data)


def scaled_inputs(data: CompressedData) -> Settings:
    """How the features are prepared and dropped."""
    if features.is_sparse(data.x):
        mixed = numeric_columns(data.x).any()
        return Settings(scaling="mixed" if mixed else "rows", input_dropout=0.5)
    fits = data.x.numel() <= _RESCALE_UP_TO
    # Few columns each count, where many can stand in for one another.
    dropout = min(0.5, max(0.0, math.log2(data.x.size(1) / 32) / 10))
    return Settings(scaling="robust" if fits else "none", input_dropout=round(dropout, 2))


def with_length(settings: Settings, steps: int, items: int, min_epochs: int) -> Settings:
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


def with_consistency(settings: Settings, weight: float, smoothing: int) -> Settings:
    pseudo_labels = replace(settings, unlabelled_batch=512, confidence=0.7, sharpening=0.3)
    return replace(pseudo_labels, consistency=weight, smoothing=smoothing)


def with_loss(settings: Settings, target: Target, metric: Metric | None) -> Settings:
    """The settings with the loss that suits the metric."""
    name = metric and metric.name
    if isinstance(target, Numbers) and name == "mae":
        return replace(settings, regression_loss="absolute")
    if isinstance(target, Numbers) and name in ("rmse", "r2"):
        return replace(settings, regression_loss="squared")
    if not isinstance(target, Numbers) and name in ("average_precision", "macro_f1"):
        return replace(settings, class_weight="sqrt")
    return settings


def is_searched(data: CompressedData) -> bool:
    """Whether the graph is small enough to try several candidates on."""
    return data.num_nodes + data.num_edges <= _SEARCH_UP_TO


def for_nodes(
    data: CompressedData, labels: Labels, metric: Metric, stateless: bool = False
) -> list[Settings]:
    """The candidates for classes or numbers on nodes."""
    evidence, train = Evidence.of(data, labels, metric), len(labels.train)
    base = replace(
        with_loss(scaled_inputs(data) if "x" in data else Settings(), labels.target, metric),
        reverse_edges=not data.adjacency.edge_stats().symmetric,
        batch_size=min(2048, max(256, math.ceil(train / 4))),
    )
    if is_searched(data):
        found = _networks(base, data, labels, evidence.neighbors_agree)
    else:
        large = replace(_wide(base, train), hidden=256, lr=0.005, batch_size=1024, patience=5)
        found = [with_length(large, 1000, train, min_epochs=15)]
    if evidence.state_first and not stateless:
        return [with_state(settings, data, labels, evidence) for settings in found]
    return found


def _networks(base: Settings, data: CompressedData, labels: Labels, agree: bool) -> list[Settings]:
    """Those that have a chance, given whether neighbours tend to `agree`."""
    train, degree = len(labels.train), data.num_edges / data.num_nodes
    single, small = isinstance(labels.target, Classes), data.num_edges <= _ALL_NEIGHBORS_UP_TO
    few, wide, found = single and labels.are_few, _wide(base, train), []
    smooth = _smooth(base, train, degree, few)
    smooth = with_consistency(smooth, weight=1.0, smoothing=4) if single else smooth
    if few or (agree and train <= _NOISE_UP_TO):
        found.append(smooth)
    if not small and degree >= _TWO_HOPS_FROM:
        wide = replace(wide, fanouts=(15, 10))
    very_few = few and agree and train <= _VERY_FEW  # Wrong pseudo-labels may confirm themselves.
    if very_few:
        found.append(replace(smooth, consistency=0.3))
    else:
        found.append(with_consistency(wide, weight=0.5, smoothing=0) if few else wide)
    if base.reverse_edges:
        found.append(replace(found[-1], reverse_edges=False))
    if not agree:  # Little noise and many hops, for labels that follow from structure.
        hops = (25, 15, 10, 10, 10, 10) if degree < 12 else (25, 10, 5, 5)
        found.append(replace(wide, fanouts=hops, hidden=64, dropout=0.2))
    signed = "edge_weight" in data and bool((data.edge_weight < 0).any())
    found = [with_length(settings, 250, train, min_epochs=10) for settings in found]
    if few and not signed and data.num_nodes <= _DIFFUSE_UP_TO:
        far = with_length(_far(_as_words(smooth, data)), 250, train, min_epochs=10)
        found += [far, _steadier(far)] if very_few else [far]
    if not (few and agree):
        by_degree = _by_degree(base, data, train, small)
        found.append(with_length(by_degree, 150 if small else 250, train, min_epochs=10))
    return found


def _as_words(settings: Settings, data: CompressedData) -> Settings:
    """Scales by rows a bag of words that is too full to be kept sparse."""
    words = settings.scaling == "robust" and features.is_sparse(data.x, below=0.5)
    if words and not numeric_columns(data.x).any():
        return replace(settings, scaling="rows")
    return settings


def _wide(base: Settings, train: int) -> Settings:
    return replace(
        base,
        fanouts=(15, 10, 5),
        hidden=128,
        norm="batch" if train >= 32 else "layer",
        residual=True,
        dropout=0.3,
        schedule="cosine",
        weight_decay=round(min(5e-4, 0.05 / train), 6),
    )


def _smooth(base: Settings, train: int, degree: float, few: bool) -> Settings:
    """Small, noisy and leaning on the neighbours: for where those tend to agree."""
    return replace(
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


def _far(smooth: Settings) -> Settings:
    """One linear layer that reaches far: for labels so few that most nodes are far from any."""
    return replace(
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


def _steadier(far: Settings) -> Settings:
    """Less noise, a weaker pull to the pseudo-labels, and no word that outweighs the others."""
    return replace(
        far,
        fanouts=(16,),
        hidden=32,
        scaling="binary" if far.scaling == "rows" else far.scaling,
        input_dropout=far.input_dropout / 2,
        weight_decay=2 * far.weight_decay,
        averaging=0.97,
        consistency=0.3,
    )


def _by_degree(base: Settings, data: CompressedData, train: int, small: bool) -> Settings:
    """Sums as a GCN does and normalises no row: for where a node's activity tells its label."""
    if base.scaling == "rows" and sparse.parts(data.x)[-1].abs().max() == 1:
        base = replace(base, scaling="none", input_dropout=0.0)
    return replace(
        _wide(_as_words(base, data), train),
        fanouts=(-1, -1, -1) if small else (15, 10),
        aggr="sum",
        degree_norm=True,
        normalize=False,
        self_loops=True,
        root_scale=0.1,
        dropout=round(min(0.7, max(0.3, 15 / train**0.5)), 2),
        batch_size=max(512, base.batch_size),
        schedule="constant" if small else "cosine",
        weight_decay=round(min(1e-3, (0.5 if small else 0.1) / train), 6),
    )
