"""From tables to a trained model: the split, the trainer, the scores and the plots."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data

from pyg_sage.datasets import CLASS_NAMES, cora, paper_ids, random_split, split_edges
from pyg_sage.graph import Graph
from pyg_sage.graph.sides import MIN_SIDE
from pyg_sage.tables.building.loading import TableGraph, read_graph
from pyg_sage.tables.errors import OptionError, TableError, show, show_all
from pyg_sage.tables.folder import Scores, TableModel, add_graph, check_folder, remember_edges
from pyg_sage.tables.io.writing import check_place, write_table
from pyg_sage.tables.options import Declaration, Run
from pyg_sage.tables.values import TEXT
from pyg_sage.training import Execution, Report, Settings, defaults, train_links, train_nodes
from pyg_sage.training.model.graphs import compress, fingerprint
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.world import World

_PARTS = ("validation", "test")


def train(declared: Declaration, run: Run, demo: bool) -> TableModel:
    """What `tables.train` does."""
    if demo:
        if declared.edges is not None or declared.nodes is not None:
            raise OptionError("--demo brings its own tables, so it takes no --edges or --nodes")
        declared.edges, declared.nodes = _cora_tables()
        declared.label = declared.label or "subject"
    if declared.edges is None:
        raise OptionError("train needs --edges, or --demo")
    if run.out is not None:
        check_place(run.out, [declared.edges, declared.nodes])
        check_folder(run.out, run.force)
    World.join(run.device)  # A wrong device is refused before the tables are read.
    graph = read_graph(declared)
    report, scores, data = (_on_links if declared.label is None else _on_labels)(graph, run)
    model = TableModel(report.model, graph.schema, scores, graph.notes)
    if report.model.shape.num_nodes:
        model.ids = graph.ids.cast(TEXT)
        add_graph(report.model, fingerprint(Graph.of(graph.data)))
    if report.settings.id_embeddings:
        remember_edges(report.model, graph.data.edge_index)

    def add_files(folder: Path) -> None:
        from pyg_sage.training.plots import write_plots  # matplotlib is slow to import.

        write_plots(report, data, folder, graph.schema.classes or None)
        if demo:
            write_table([declared.edges], folder / "edges.csv")
            write_table([declared.nodes], folder / "nodes.csv")

    if run.out is not None:
        model.save(run.out, run.force, add_files)
    return model


def _cora_tables() -> tuple[pa.Table, pa.Table]:
    """The links, each once, and each paper's id, subject and words."""
    data, ids = cora(), paper_ids().numpy()
    source, target = ids[data.edge_index[:, data.edge_index[0] < data.edge_index[1]].numpy()]
    words = ["|".join(f"w{j}" for j in row.nonzero()[0]) for row in data.x.numpy()]
    nodes = {"id": ids, "subject": [CLASS_NAMES[k] for k in data.y.tolist()], "words": words}
    return pa.table({"source": source, "target": target}), pa.table(nodes)


def _on_labels(graph: TableGraph, run: Run) -> tuple[Report, Scores, Data]:
    """The baseline gives every node the classes' frequencies in training."""
    data, count = graph.data, len(graph.schema.classes)
    train, valid, test = random_split(data.y, seed=run.seed)
    if not valid.any():
        valid, test = test, valid
    if not valid.any():
        raise TableError(
            f"{graph.node_name}: column {show(graph.schema.label)} has {int(train.sum())} labels "
            f"in {count} classes, too few to hold any out; label five rows a class or more"
        )
    data.train_mask, data.val_mask, data.test_mask, data.num_classes = train, valid, test, count
    _announce(graph, run, f"Learning {count} classes from {int(train.sum()):,} labels")
    labels = Labels.of(data, data.num_nodes)
    arguments = _arguments(lambda: defaults.for_nodes(compress(data), labels), graph, run)
    report = train_nodes(data, **arguments)
    logits = data.y[train].bincount(minlength=count).log1p()
    held = {
        part: data.y[mask] for part, mask in zip(_PARTS, (valid, test), strict=True) if mask.any()
    }
    score = report.metrics[0].score
    majority = {part: float(score(logits.expand(len(y), -1), y)) for part, y in held.items()}
    counts = [len(y) for y in held.values()]
    return report, _scores(report, "nodes", counts, {"majority class": majority}), data


def _on_links(graph: TableGraph, run: Run) -> tuple[Report, Scores, Data]:
    """A model that knows nodes by their ids is trained again on all edges, once it is scored."""
    directed, data = graph.schema.directed, graph.data
    if graph.schema.two_sided and np.bincount(graph.sides, minlength=3)[1:3].min() >= MIN_SIDE:
        data.side = torch.from_numpy(graph.sides == 2)
    held_out = min(0.05, 100_000 / (data.num_edges / (1 if directed else 2)))
    try:
        links = split_edges(data, 0.1, 0.1, run.seed, by="user") if "side" in data else None
        if links is None or links.valid.pos.size(1) == 0:
            links = split_edges(data, held_out, held_out, run.seed, undirected=not directed)
    except ValueError as error:
        raise TableError(f"{graph.edge_name}: {error}") from None
    _announce(graph, run, "Learning from the links, without labels")
    usual = defaults.for_links(compress(links.data))
    refit = data if any(settings.id_embeddings for settings in usual) else False
    report = train_links(links, refit=refit, **_arguments(lambda: usual, graph, run))
    baselines = {name: _by_part(scores) for name, scores in report.best.baselines.items()}
    counts = [part.pos.size(1) for part in (links.valid, links.test)]
    name = "popularity" if "side" in data else "degree product"
    scores = _scores(report, "links", counts, {name: baselines.pop("popularity"), **baselines})
    return report, scores, links.data


def _arguments(usual: Callable[[], list[Settings]], graph: TableGraph, run: Run) -> dict[str, Any]:
    """The trainer's keywords, with its `usual` candidates as the flags change them."""
    changes: dict[str, Any] = {"reverse_edges": False} if graph.schema.directed else {}
    if run.epochs is not None:
        changes["epochs"] = run.epochs
    settings = list(dict.fromkeys(replace(s, **changes) for s in usual())) if changes else None
    execution = Execution(device=run.device, progress=not run.quiet)
    return {"settings": settings, "first_seed": run.seed, "execution": execution}


def _by_part(scores: dict[str, float]) -> dict[str, float]:
    return {"validation" if part == "valid" else part: score for part, score in scores.items()}


def _scores(
    report: Report, unit: str, counts: list[int], baselines: dict[str, dict[str, float]]
) -> Scores:
    """The model's scores beside the baselines'."""
    name = report.metric.replace("roc_auc", "ROC-AUC").replace("_f1", "-F1").replace("_", " ")
    model = dict(zip(_PARTS, report.valid + report.test, strict=False))
    first, *others = baselines
    count = dict(zip(model, counts, strict=False))
    return Scores(
        name, first, unit, model, baselines[first], count, {k: baselines[k] for k in others}
    )


def _announce(graph: TableGraph, run: Run, task: str) -> None:
    s, (source, target) = graph.schema, graph.data.edge_index
    run.say(f"{graph.edge_name}: each row links its {show(s.source)} to its {show(s.target)}")
    if s.id is not None:
        features = show_all(encoding.column for encoding in s.features) or "none"
        classes = f"; classes {show_all(s.classes)}" if s.classes else ""
        run.say(f"{graph.node_name}: ids in {show(s.id)}; features {features}{classes}")
    edges = len(source) if s.directed else int((source <= target).count_nonzero())
    width = f"{graph.data.x.size(1):,}" if s.features else "no"
    run.say(*graph.notes, f"{task}: {len(graph.ids):,} nodes, {edges:,} edges, {width} features")
