"""Pictures of a run: learning curves, predicted against true labels, and the embeddings."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.training.model.targets import Classes, Numbers
from pyg_sage.training.report import Report
from pyg_sage.training.tasks.labels import Labels

_MAP_POINTS = 1500
_MAX_CLASSES = 20  # Rarer classes are drawn as one.
_FEW_VALUES = 25  # True numbers with no more values, such as ratings, are drawn as boxes.

Baselines = Mapping[str, Mapping[str, Any]]  #: By name, and then "valid" has the scores to draw.


class Points(NamedTuple):
    """Nodes for the map."""

    z: Tensor
    colour: Tensor  #: Each one's place among `names`, or -1; or a number, or NaN.
    names: Sequence[str]


class Outcomes(NamedTuple):
    """Held-out classes or numbers, and what was predicted for them."""

    truth: Tensor
    found: Tensor
    what: str  #: Such as "test nodes".
    names: Sequence[str]  #: Of the classes; none for numbers.


def write_plots(
    report: Report,
    data: Data,
    folder: PathLike,
    class_names: Sequence[str] | None = None,
    title: str = "",
) -> list[Path]:
    """Draws the report's best model on `data`, the graph of that run; returns the files."""
    model, outcomes = report.model, None
    numbers = isinstance(model.target, Numbers) and model.target.width == 1
    y, names = torch.full((data.num_nodes,), -1), []
    if "y" in data and data.y.squeeze(-1).dim() == 1:
        y = data.y.cpu().squeeze(-1).double()
        y = y if numbers else y.nan_to_num(-1).long().clamp(min=-1)
        count = 0 if numbers else max(int(y.max()) + 1, model.shape.num_classes or 0)
        names = [str(k if class_names is None else class_names[k]) for k in range(count)]
    elif "side" in data:
        y, names = data.side.cpu().long(), ["users", "items"]
    if not model.shape.on_pairs and (numbers or isinstance(model.target, Classes)):
        task = "regression" if numbers else "classification"
        labels = Labels.of(data, len(y), report.best.seed, task)
        part, nodes = ("test", labels.test) if len(labels.test) else ("validation", labels.valid)
        found = model.predict(data, nodes=nodes).cpu()
        found = found.flatten() if numbers else found.argmax(1)
        outcomes = Outcomes(y[nodes], found, f"{part} nodes", names)
    shown = torch.from_numpy(sample(len(y)))
    points = Points(model.embed(data, nodes=shown).cpu(), y[shown], names)
    return write_figures(report, folder, points, outcomes, report.baselines, title)


def sample(count: int, parts: int = 1) -> np.ndarray:
    """As many of `count` nodes as the map has room for, if that many parts share it."""
    return np.random.default_rng(0).permutation(count)[: _MAP_POINTS // parts]


def write_figures(
    report: Report,
    folder: PathLike,
    points: Points,
    outcomes: Outcomes | None,
    baselines: Baselines,
    title: str = "",
) -> list[Path]:
    """Draws what has been computed; returns the files."""
    # Class names are the users' text: "$x$" is no formula, and a missing glyph is no fault.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figures = {"curves.png": _curves(report, baselines)}
        if outcomes is not None and outcomes.names:
            figures["confusion.png"] = _confusion(outcomes)
        elif outcomes is not None:
            figures["predictions.png"] = _against_truth(outcomes)
        figures["embeddings.png"] = _map(points)
        for name, figure in figures.items():
            figure.suptitle(title)
            with atomic_path(Path(folder, name)) as new:
                figure.savefig(new, dpi=130)
    return [Path(folder, name) for name in figures]


def _shown_classes(y: Tensor, class_names: Sequence[str]) -> tuple[Tensor, list[str]]:
    """Each class's place among the names to show. A last entry keeps -1 for "no label"."""
    counts = y[y >= 0].bincount(minlength=len(class_names))
    crowded = len(counts) > _MAX_CLASSES
    kept = counts.topk(_MAX_CLASSES - 1).indices.sort().values if crowded else range(len(counts))
    shown, names = torch.full((len(counts) + 1,), len(kept)), []
    for place, k in enumerate(map(int, kept)):
        name = "".join(c if c.isprintable() else " " for c in class_names[k])
        shown[k] = place
        names.append(name if len(name) <= 28 else name[:27] + "…")
    shown[-1] = -1
    return shown, names + ["(others)"] * crowded


def _curves(report: Report, baselines: Baselines) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    loss, score = figure.subplots(1, 2)
    for record in report.records:
        epochs = [point["epoch"] for point in record.history]
        for axes, key in (loss, "loss"), (score, "valid"):
            values = [point[key] for point in record.history]
            axes.plot(epochs, values, "-" if len(values) > 1 else ".", linewidth=1.2)
        kept = record.history[epochs.index(record.best_epoch)]
        score.plot(kept["epoch"], kept["valid"], "k.")
    styles = ("--", ":", "-.", (0, (5, 1, 1, 1, 1, 1)))
    for k, (name, parts) in enumerate(baselines.items()):
        style = styles[k % len(styles)]
        score.axhline(float(np.mean(parts["valid"])), color="dimgrey", linestyle=style, label=name)
    if baselines:
        figure.legend(loc="outside lower right", ncols=2, frameon=False)
    loss.set(xlabel="epoch", title="Training loss")
    score.set(xlabel="epoch", title=f"Validation {report.best.stopped_on} (dot: the epoch kept)")
    if report.metrics[0].percent:
        score.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in loss, score:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.grid(alpha=0.3)
    return figure


def _confusion(outcomes: Outcomes) -> Figure:
    """One rare class taken for another is an error, so it has a column off the diagonal."""
    shown, names = _shown_classes(outcomes.truth, outcomes.names)
    truth, found, size = shown[outcomes.truth], shown[outcomes.found], len(names)
    columns = names + ["(another rare one)"] * (size < len(outcomes.names))
    found[(truth == found) & (outcomes.truth != outcomes.found)] = size
    cells = (truth * len(columns) + found).numpy()
    counts = np.bincount(cells, minlength=size * len(columns)).reshape(size, -1)
    fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure((4.5 + size / 3, 4 + size / 3), layout="constrained")
    axes = figure.subplots()
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(len(columns)), columns, rotation=40, ha="right")
    axes.set_yticks(range(size), names)
    axes.set(xlabel="predicted", ylabel="true", title=f"{len(truth):,} {outcomes.what}")
    return figure


def _against_truth(outcomes: Outcomes) -> Figure:
    truth, found = outcomes.truth.double().numpy(), outcomes.found.double().numpy()
    figure = Figure((5.6, 5.4), layout="constrained")
    axes = figure.subplots()
    values = np.unique(truth)
    if 1 < len(values) <= min(_FEW_VALUES, len(truth) / 10):
        width, groups = 0.6 * np.diff(values).min(), [found[truth == value] for value in values]
        axes.boxplot(groups, positions=values, widths=width, showfliers=False, manage_ticks=False)
    else:
        axes.scatter(truth, found, s=9, alpha=min(1, max(0.1, 300 / len(truth))), linewidths=0)
    axes.plot(*[values[[0, -1]]] * 2, color="dimgrey", linestyle="--", linewidth=1)
    axes.set(xlabel="true", ylabel="predicted", title=f"{len(truth):,} {outcomes.what}")
    axes.grid(alpha=0.3)
    return figure


def _map(nodes: Points) -> Figure:
    points, method = np.pad(nodes.z.float().numpy(), ((0, 0), (0, 1))), "PCA"
    if len(points) > 2 and np.ptp(points, axis=0).any():
        points = PCA(min(30, *points.shape), random_state=0).fit_transform(points)
        if len(points) > 50:
            tsne = TSNE(perplexity=min(30, len(points) // 4), max_iter=500, random_state=0)
            points, method = tsne.fit_transform(points), "t-SNE"
    figure = Figure((8, 5.6), layout="constrained")
    axes = figure.subplots()
    axes.set(xticks=[], yticks=[], title=f"Embeddings of {len(points):,} nodes ({method})")
    x, y = points[:, 0], points[:, 1]
    if nodes.colour.is_floating_point():
        value = nodes.colour.numpy()
        known = ~np.isnan(value)
        axes.scatter(x[~known], y[~known], s=9, color="lightgrey")
        if known.any():  # An outlier would take the whole scale.
            low, high = np.quantile(value[known], [0.02, 0.98])
            dots = axes.scatter(x[known], y[known], 9, value[known], vmin=low, vmax=high)
            figure.colorbar(dots, label="label", extend="both")
        return figure
    shown, names = _shown_classes(nodes.colour, nodes.names)
    group = shown[nodes.colour].numpy()
    colours = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    axes.scatter(x[group < 0], y[group < 0], s=9, color="lightgrey" if names else "tab:blue")
    for k, name in enumerate(names):  # Without the space, a legend would leave out "_name".
        axes.scatter(x[group == k], y[group == k], s=9, color=colours(k), label=f" {name}")
    if names:
        figure.legend(loc="outside right center", markerscale=2)
    return figure
