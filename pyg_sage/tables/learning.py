"""From tables to a trained model: the split, the trainer, the scores and the plots."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch_geometric.data import Data

from pyg_sage.datasets import random_split, split_edges
from pyg_sage.files import PathLike
from pyg_sage.graph import Graph
from pyg_sage.tables import demo
from pyg_sage.tables.building.loading import TableGraph, read_graph
from pyg_sage.tables.errors import TableError, show, show_all
from pyg_sage.tables.folder import TableModel, check_apart, check_folder
from pyg_sage.tables.io.reading import Source
from pyg_sage.tables.io.writing import write_table
from pyg_sage.tables.options import TrainOptions
from pyg_sage.tables.scores import Scores, link_scores, node_scores
from pyg_sage.tables.values import TEXT
from pyg_sage.training import Execution, Report, Settings, defaults, train_links, train_nodes
from pyg_sage.training.model.graphs import compress, fingerprint
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.world import World

_HELD_SHARE, _MOST_HELD = 0.05, 100_000  # Of the links, for validation and again for the test.


def train(
    edges: Source | None = None,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> TableModel:
    """Trains a classifier of the column `label` or, without one, embeddings from the links.

    Args:
        edges: The edge list: a path, a pandas data frame or an Arrow table.
        nodes: The node table, with features or labels, if there is one.
        out: A folder for the model and its plots. Without it nothing is written.
        options: The fields of `TrainOptions`, which are the command's flags.

    Raises:
        ValueError: With one line that names the cause; a `TableError` if that is in a file.
    """
    o, tables = TrainOptions(**options), {}
    if o.demo:
        if edges is not None or nodes is not None:
            raise ValueError("--demo brings its own tables, so it takes no --edges or --nodes")
        edges, nodes = tables["edges.csv"], tables["nodes.csv"] = demo.cora_tables()
        o = replace(o, label=o.label or demo.LABEL)
    if edges is None:
        raise ValueError("train needs --edges, or --demo")
    if out is not None:
        check_apart(out, [edges, nodes])
        check_folder(out, o.force)
    World.join(o.device)
    graph = read_graph(
        edges,
        nodes,
        source=o.source,
        target=o.target,
        id=o.id,
        weight=o.weight,
        features=o.features,
        label=o.label,
        directed=o.directed,
        header=o.header,
        node_header=o.node_header,
    )
    report, scores, data = (_on_links if o.label is None else _on_labels)(graph, o)
    model = TableModel(report.model, graph.schema, scores, graph.notes, None, None)
    if report.model.shape.num_nodes:
        model.ids, model.graph = graph.ids.cast(TEXT), fingerprint(Graph.of(graph.data))
    if out is not None:
        from pyg_sage.training.plots import write_plots  # matplotlib is slow to import.

        with model.saving(out, o.force) as folder:
            write_plots(report, data, folder, graph.schema.classes or None)
            for name, table in tables.items():
                write_table(table, folder / name)
    return model


def _on_labels(graph: TableGraph, o: TrainOptions) -> tuple[Report, Scores, Data]:
    data, classes = graph.data, graph.schema.classes
    train, valid, test = random_split(data.y, seed=o.seed)
    if not valid.any():
        valid, test = test, valid
    if not valid.any():
        raise TableError(
            f"{graph.node_name}: column {show(graph.schema.label)} has {int(train.sum())} labels "
            f"in {len(classes)} classes, too few to hold any out; label five rows a class or more"
        )
    data.train_mask, data.val_mask, data.test_mask = train, valid, test
    data.num_classes = len(classes)
    settings = _settings(
        lambda: defaults.for_nodes(compress(data), Labels.of(data, data.num_nodes)), o
    )
    _announce(graph, o, f"Learning {len(classes)} classes from {int(train.sum()):,} labels")
    report = train_nodes(data, settings, first_seed=o.seed, execution=_execution(o))
    return report, node_scores(report, data), data


def _on_links(graph: TableGraph, o: TrainOptions) -> tuple[Report, Scores, Data]:
    pairs = graph.data.num_edges / (1 if o.directed else 2)
    share = min(_HELD_SHARE, _MOST_HELD / pairs)
    try:
        links = split_edges(graph.data, share, share, o.seed, undirected=not o.directed)
    except ValueError as error:
        raise TableError(f"{graph.edge_name}: {error}") from None
    settings = _settings(lambda: defaults.for_links(compress(links.data)), o)
    _announce(graph, o, "Learning from the links, without labels")
    report = train_links(links, settings, first_seed=o.seed, execution=_execution(o))
    return report, link_scores(report, links), links.data


def _settings(usual: Callable[[], list[Settings]], o: TrainOptions) -> list[Settings] | None:
    """The trainer's candidates as the flags change them; left alone, it adds reverse edges."""
    changes: dict[str, Any] = {"reverse_edges": False} if o.directed else {}
    if o.epochs is not None:
        changes["epochs"] = o.epochs
    return list(dict.fromkeys(replace(s, **changes) for s in usual())) if changes else None


def _execution(o: TrainOptions) -> Execution:
    return Execution(device=o.device, progress=not o.quiet)


def _announce(graph: TableGraph, o: TrainOptions, task: str) -> None:
    source, target = graph.data.edge_index
    edges = len(source) if o.directed else int((source <= target).count_nonzero())
    width = f"{graph.schema.num_features:,}" if graph.schema.features else "no"
    sizes = f"{len(graph.ids):,} nodes, {edges:,} edges, {width}"
    s = graph.schema
    used = [f"{graph.edge_name}: each row links its {show(s.source)} to its {show(s.target)}"]
    if s.id is not None:
        features = show_all(encoding.column for encoding in s.features) or "none"
        classes = f"; classes {show_all(s.classes)}" if s.classes else ""
        used.append(f"{graph.node_name}: ids in {show(s.id)}; features {features}{classes}")
    o.say([*used, *graph.notes, f"{task}: {sizes} features"])
