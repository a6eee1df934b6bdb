"""Pictures of a run: learning curves, a confusion matrix and a map of the embeddings."""

import warnings
from collections.abc import Sequence
from pathlib import Path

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
from pyg_sage.training.report import Report
from pyg_sage.training.tasks.labels import Labels

_MAP_POINTS = 1500
_MAX_CLASSES = 20  # Rarer classes are drawn as one.


def write_plots(
    report: Report,
    data: Data,
    folder: PathLike,
    class_names: Sequence[str] | None = None,
    title: str = "",
) -> list[Path]:
    """Draws the report's best model on `data`, the graph of that run; returns the files."""
    model, y = report.model, torch.full((data.num_nodes,), -1)
    if "y" in data and data.y.squeeze(-1).dim() == 1:
        y = data.y.cpu().squeeze(-1).double().nan_to_num(-1).long().clamp(min=-1)
    num_classes = 0 if model.shape.multilabel else model.shape.num_classes or 0
    shown, names = _shown_classes(y, class_names, num_classes)
    # Class names are the users' text: "$x$" is no formula, and a missing glyph is no fault.
    with matplotlib.rc_context({"text.parse_math": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")
        figures = {"curves.png": _curves(report)}
        if num_classes:
            labels = Labels.of(data, len(y), report.best.seed)
            part = "test" if len(labels.test) else "validation"
            nodes = labels.test if len(labels.test) else labels.valid
            found = model.predict(data).cpu()[nodes].argmax(1)
            figures["confusion.png"] = _confusion(shown[y[nodes]], shown[found], names, part)
        figures["embeddings.png"] = _map(model.embed(data).cpu(), shown[y], names)
        for name, figure in figures.items():
            figure.suptitle(title)
            with atomic_path(Path(folder, name)) as new:
                figure.savefig(new, dpi=130)
    return [Path(folder, name) for name in figures]


def _shown_classes(
    y: Tensor, class_names: Sequence[str] | None, num_classes: int
) -> tuple[Tensor, list[str]]:
    """Each class's place among the names to show. A last entry keeps -1 for "no label"."""
    counts = y[y >= 0].bincount(minlength=num_classes)
    crowded = len(counts) > _MAX_CLASSES
    kept = counts.topk(_MAX_CLASSES - 1).indices.sort().values if crowded else range(len(counts))
    shown, names = torch.full((len(counts) + 1,), len(kept)), []
    for place, k in enumerate(map(int, kept)):
        name = str(k if class_names is None else class_names[k])
        shown[k] = place
        names.append(name if len(name) <= 28 else name[:27] + "…")
    shown[-1] = -1
    return shown, names + ["(others)"] * crowded


def _curves(report: Report) -> Figure:
    figure = Figure((9, 3.6), layout="constrained")
    loss, score = figure.subplots(1, 2)
    for record in report.records:
        epochs = [point["epoch"] for point in record.history]
        for axes, key in (loss, "loss"), (score, "valid"):
            axes.plot(epochs, [point[key] for point in record.history], linewidth=1.2)
        kept = record.history[epochs.index(record.best_epoch)]
        score.plot(kept["epoch"], kept["valid"], "k.")
    loss.set(xlabel="epoch", title="Training loss")
    score.set(xlabel="epoch", title=f"Validation {report.best.stopped_on} (dot: the epoch kept)")
    if report.metrics[0].percent:
        score.yaxis.set_major_formatter(PercentFormatter(1))
    for axes in loss, score:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return figure


def _confusion(truth: Tensor, found: Tensor, names: list[str], part: str) -> Figure:
    size = len(names)
    counts = (truth * size + found).bincount(minlength=size * size).view(size, size).numpy()
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    figure = Figure((4.5 + size / 3, 4 + size / 3), layout="constrained")
    axes = figure.subplots()
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(counts):
        colour = "white" if shares[row, column] > 0.55 else "black"
        axes.text(column, row, str(count), ha="center", va="center", color=colour, size=8)
    axes.set_xticks(range(size), names, rotation=40, ha="right")
    axes.set_yticks(range(size), names)
    axes.set(xlabel="predicted", ylabel="true", title=f"{len(truth):,} {part} nodes")
    return figure


def _map(z: Tensor, groups: Tensor, names: list[str]) -> Figure:
    nodes = np.random.default_rng(0).permutation(len(z))[:_MAP_POINTS]
    points, method = np.pad(z[nodes].float().numpy(), ((0, 0), (0, 1))), "PCA"
    if len(points) > 2 and np.ptp(points, axis=0).any():
        points = PCA(min(30, *points.shape), random_state=0).fit_transform(points)
        if len(points) > 50:
            tsne = TSNE(perplexity=min(30, len(points) // 4), max_iter=500, random_state=0)
            points, method = tsne.fit_transform(points), "t-SNE"
    figure = Figure((8, 5.6), layout="constrained")
    axes = figure.subplots()
    group = groups.numpy()[nodes]
    colours = matplotlib.colormaps["tab10" if len(names) <= 10 else "tab20"]
    x, y = points[:, 0], points[:, 1]
    axes.scatter(x[group < 0], y[group < 0], s=9, color="lightgrey" if names else "tab:blue")
    for k, name in enumerate(names):  # Without the space, a legend would leave out "_name".
        axes.scatter(x[group == k], y[group == k], s=9, color=colours(k), label=f" {name}")
    if names:
        figure.legend(loc="outside right center", markerscale=2)
    axes.set(xticks=[], yticks=[], title=f"Embeddings of {len(nodes):,} nodes ({method})")
    return figure
