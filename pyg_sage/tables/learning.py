"""From tables to a trained model: the trainer's call, and the scores."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from pyg_sage.datasets import CLASS_NAMES, LinkData, cora, paper_ids, split_edges
from pyg_sage.files import PathLike
from pyg_sage.graph.sides import MIN_SIDE
from pyg_sage.tables import summary
from pyg_sage.tables.building import opening
from pyg_sage.tables.building.examples import PARTS, Examples, labelled
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.tables.building.loading import read_graph
from pyg_sage.tables.building.sources import ROWS
from pyg_sage.tables.building.target import LINK_SPLIT
from pyg_sage.tables.declaring.toml import as_toml
from pyg_sage.tables.errors import OptionError, TableError, option, show
from pyg_sage.tables.folder import TableModel, check_folder
from pyg_sage.tables.io.writing import check_place, write_table
from pyg_sage.tables.known_nodes import model_ids, remember
from pyg_sage.tables.options import Flags, Run
from pyg_sage.tables.scores import Scores
from pyg_sage.training import Execution, Report, train_edges, train_links, train_nodes
from pyg_sage.training.defaults import links as link_defaults
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.world import World

_MOST_HELD_OUT = 100_000  # Links, for each part.


class Outcome(NamedTuple):
    report: Report
    held_out: Examples  #: With their parts.
    baselines: dict[str, dict[str, float]]  #: By name, and by "valid" and "test".


def train(flags: Flags, run: Run, demo: bool, init: TableModel | PathLike | None) -> TableModel:
    """What `tables.train` does."""
    if demo:
        if {"edges", "nodes", "graph", "source_nodes", "target_nodes"} & set(flags.given()):
            raise OptionError(f"{option('demo')} brings its own tables, so it takes no others")
        flags.edges, flags.nodes = _cora_tables()
        flags.label = flags.label or "subject"
    if run.out is not None:
        check_place(run.out, [flags.edges, flags.nodes, flags.graph])
        check_folder(run.out, run.force)
    World.join(run.device)  # A wrong device is refused before the tables are read.
    earlier = init if init is None or isinstance(init, TableModel) else TableModel.load(init)
    schema = None if earlier is None else earlier.schema
    opened = opening.for_training(flags, schema)
    if run.out is not None:
        check_place(run.out, opened.declaration.files)
    graph = read_graph(opened, flags, run.seed, schema)
    run.say(*summary.lines(graph))
    keywords = _keywords(graph, run, earlier)
    outcome = (_on_links if graph.examples is None else _on_labels)(graph, keywords)
    report, held = outcome.report, outcome.held_out
    model = TableModel(report.model, graph.schema, _scores(outcome, graph), [*graph.notes])
    model.ids = remember(report.model, graph)
    held_out = pa.table(graph.describe(held) | {"split": pa.array(PARTS).take(held.part)})
    model.held_out = held_out.to_pandas()

    def add_files(folder: Path) -> None:
        from pyg_sage.tables.pictures import draw  # matplotlib is slow to import.

        draw(*outcome, graph, folder)
        write_table([held_out], folder / "held_out.csv")
        (folder / "graph.toml").write_text(as_toml(opened.declaration, run.out or ""), "utf-8")
        if demo:
            write_table([flags.edges], folder / "edges.csv")
            write_table([flags.nodes], folder / "nodes.csv")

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


def _keywords(graph: TableGraph, run: Run, earlier: TableModel | None) -> dict[str, Any]:
    """Those that every trainer takes."""
    declaration, changes = graph.schema.declaration, {}
    relations = [spec for spec in declaration.tables.values() if spec.links]
    if len(relations) == 1 and relations[0].directed:
        changes["reverse_edges"] = False
    keywords: dict[str, Any] = {
        "settings": changes | ({} if run.epochs is None else {"epochs": run.epochs}) or None,
        "first_seed": run.seed,
        "metric": declaration.target.metric,
        "execution": Execution(device=run.device, progress=not run.quiet),
    }
    if earlier is not None:
        rows = None if earlier.ids is None else model_ids(graph, earlier.ids)
        keywords |= {"init": earlier.model, "init_ids": rows}
    return keywords


def _on_labels(graph: TableGraph, keywords: dict[str, Any]) -> Outcome:
    examples, declaration = graph.examples, graph.schema.declaration
    assert examples is not None and examples.y is not None and examples.part is not None
    if not ((examples.part == 0).any() and (examples.part == 1).any()):
        name = graph.names.get(ROWS) or graph.names[declaration.subject]
        count = f"{labelled(examples.y).sum()} labels"
        count += f" in {len(graph.schema.classes)} classes" * bool(graph.schema.classes)
        raise TableError(
            f"{name}: column {show(declaration.target.label)} has {count}, too few to train on "
            "some and hold others out; label five rows a class or more"
        )
    keywords["task"] = declaration.target.task
    if len(examples.nodes) == 1:
        if graph.schema.classes:
            store = graph.data[declaration.subject] if graph.typed else graph.data
            store.num_classes = len(graph.schema.classes)
        report = train_nodes(graph.data, **keywords)
    else:
        used = examples.take(np.flatnonzero(examples.part >= 0))
        keywords |= {"time": used.time, "split": [used.mask(part) for part in range(3)]}
        keywords |= {"edge_type": graph.relation} if graph.typed else {}
        report = train_edges(graph.data, graph.pairs(used), torch.tensor(used.y), **keywords)
    baselines = dict(report.best.baselines)
    for name in ("the commonest class", "the mean"):
        baselines.pop(name, None)
    held_out = examples.take(np.flatnonzero(examples.part > 0))
    return Outcome(report, held_out, _constant_baseline(report, graph, examples) | baselines)


def _constant_baseline(
    report: Report, graph: TableGraph, examples: Examples
) -> dict[str, dict[str, float]]:
    """Gives every row the classes' frequencies in training, or the number that fits those best."""
    train, *held = (torch.tensor(examples.y)[examples.mask(part)] for part in range(3))
    metric = report.metrics[0]
    if graph.schema.classes:
        name, guess = "majority class", train.bincount(minlength=len(graph.schema.classes)).log1p()
    elif metric.name == "mae":
        name, guess = "the median", torch.tensor(np.median(train))
    else:
        name, guess = "the mean", train.mean()
    scores = {
        part: float(metric.score(guess.expand(len(y), *guess.shape), y))
        for part, y in zip(("valid", "test"), held, strict=True)
        if len(y)
    }
    return {name: scores}


def _on_links(graph: TableGraph, keywords: dict[str, Any]) -> Outcome:
    """A model that knows nodes by their ids is trained again on all edges, once it is scored."""
    declaration, data, roles = graph.schema.declaration, graph.data, graph.roles
    if roles is not None and graph.schema.apart and np.bincount(roles)[1:].min() >= MIN_SIDE:
        data.side = torch.from_numpy(roles == 2)
    two_sided = "side" in data or len(set(declaration.ends)) == 2
    if graph.typed or graph.latest is not None:
        keywords |= {"edge_type": graph.relation} if graph.typed else {}
        report = train_links(data, split=LINK_SPLIT, refit=data, **keywords)
        parts = report.parts[0][-2:]
    else:
        links = _split_links(graph, keywords["first_seed"])
        usual = link_defaults.for_links(compress(links.data, sided=True))
        refit = data if any(settings.id_embeddings for settings in usual) else False
        report, parts = (
            train_links(links, refit=refit, **keywords),
            (links.valid.pos, links.test.pos),
        )
    pairs, part = torch.cat(parts, 1).numpy(), np.repeat([1, 2], [p.size(1) for p in parts])
    ends = [nodes - graph.first(name) for nodes, name in zip(pairs, declaration.ends, strict=True)]
    baselines = dict(report.best.baselines)
    first = {"popularity" if two_sided else "degree product": baselines.pop("popularity")}
    return Outcome(report, Examples(ends, part=part), first | baselines)


def _split_links(graph: TableGraph, seed: int) -> LinkData:
    declaration, data = graph.schema.declaration, graph.data
    directed = declaration.tables[declaration.subject].directed
    fraction = min(0.05, _MOST_HELD_OUT / (data.num_edges / (1 if directed else 2)))
    try:
        links = split_edges(data, 0.1, 0.1, seed, by="user") if "side" in data else None
        if links is None or links.valid.pos.size(1) == 0:
            links = split_edges(data, fraction, fraction, seed, undirected=not directed)
    except ValueError as error:
        raise TableError(f"{graph.names[declaration.subject]}: {error}") from None
    return links


def _scores(outcome: Outcome, graph: TableGraph) -> Scores:
    """The model's scores beside the baselines'."""
    report, held, metric = outcome.report, outcome.held_out, outcome.report.metrics[0]
    name = report.metric.replace("roc_auc", "ROC-AUC").replace("_f1", "-F1").replace("_", " ")
    name = name.upper() if name in ("rmse", "mae", "r2") else name
    model = dict(zip(PARTS[1:], report.valid + report.test, strict=False))
    count = {part: int(held.mask(PARTS.index(part)).sum()) for part in model}
    (first, baseline), *others = (
        (rival, {"validation" if part == "valid" else part: s for part, s in scores.items()})
        for rival, scores in outcome.baselines.items()
    )
    unit = "links" if len(held.nodes) == 2 else "nodes" if held.stamp is None else "rows"
    return Scores(
        name, first, unit, model, baseline, count, dict(others), metric.percent, metric.maximize
    )
