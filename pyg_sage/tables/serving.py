"""Applies a model of tables to a graph: embeddings, predictions and recommended links."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from tqdm import tqdm

from pyg_sage.files import PathLike
from pyg_sage.graph import Graph
from pyg_sage.tables.building.loading import TableGraph, apply_schema, as_strings
from pyg_sage.tables.errors import TableError, show
from pyg_sage.tables.folder import TableModel, check_apart, model_files
from pyg_sage.tables.io.reading import Source
from pyg_sage.tables.io.writing import (
    check_output,
    embedding_table,
    prediction_table,
    recommendation_table,
    write_table,
)
from pyg_sage.tables.options import ApplyOptions, RecommendOptions
from pyg_sage.tables.ranking import best_links
from pyg_sage.tables.values import TEXT, positions
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.world import World

if TYPE_CHECKING:
    import pandas as pd

MAX_PAIRS = 500_000**2  #: The most pairs that `recommend` scores,
MAX_LINKS = 200_000_000  #: and the most rows that it gives.

_CHUNK_ROWS = 1 << 16


def embed(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> pd.DataFrame | None:
    """One row a node: `id`, `embedding_0`, `embedding_1` and so on.

    Args:
        model: What `train` returned, or the folder that it wrote.
        edges: The edge list: a path, a pandas data frame or an Arrow table.
        nodes: The node table, which a model with features needs.
        out: A Parquet, CSV or TSV file to write, in place of returning a data frame.
        options: The fields of `ApplyOptions`, which are the command's flags.

    Raises:
        ValueError: With one line that names the cause; a `TableError` if that is in a file.
    """
    o = ApplyOptions(**options)
    model = _open(model, [edges, nodes], out, o)
    graph, rows = _read(model, edges, nodes, o)
    z = model.model.embed(graph.data, rows).numpy()
    o.say(graph.notes)
    chunks = (slice(start, start + _CHUNK_ROWS) for start in range(0, len(z), _CHUNK_ROWS))
    return _deliver((embedding_table(graph.ids[c], z[c]) for c in chunks), out, o)


def predict(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> pd.DataFrame | None:
    """One row a node: `id`, `class` and `probability`. The arguments are those of `embed`."""
    o = ApplyOptions(**options)
    model = _open(model, [edges, nodes], out, o)
    if not model.schema.classes:
        raise TableError(
            f"{model.folder or 'the model'}: was trained without --label, so it has no classes "
            "to predict; use embed or recommend"
        )
    graph, rows = _read(model, edges, nodes, o)
    probabilities = model.model.predict(graph.data, rows).numpy()
    o.say(graph.notes)
    return _deliver([prediction_table(graph.ids, model.schema.classes, probabilities)], out, o)


def recommend(
    model: TableModel | PathLike,
    edges: Source,
    nodes: Source | None = None,
    *,
    out: PathLike | None = None,
    **options: Any,
) -> pd.DataFrame | None:
    """`top` rows a node: `source`, `target`, `rank` and `score`, the embeddings' dot product.

    The node itself and its links in `edges` are left out, and so is its own side of a two-sided
    graph. The arguments are those of `embed`, and the options are the fields of `RecommendOptions`.
    """
    o = RecommendOptions(**options)
    model = _open(model, [edges, nodes], out, o)
    graph, rows = _read(model, edges, nodes, o)
    sources, size = _sources(graph, o), len(graph.ids)
    if len(sources) * size > MAX_PAIRS or len(sources) * min(o.top, size) > MAX_LINKS:
        raise TableError(
            f"{graph.edge_name}: the top {o.top:,} of {size:,} nodes for each of {len(sources):,} "
            f"is past the limit of {MAX_PAIRS:,} pairs and {MAX_LINKS:,} rows; name fewer nodes "
            "with --only, or give the output of embed to a nearest-neighbour index"
        )
    z = model.model.embed(graph.data, rows).to(World.join(o.device).device)
    known = Graph.from_edges(graph.data.edge_index.flip(0), size, size)
    o.say(graph.notes)
    sides = None
    if model.schema.two_sided and graph.sides.max() < 3:
        sides = torch.from_numpy(graph.sides)
        o.say(["No id is both a source and a target, so each is recommended the other kind only"])
    if model.schema.classes:
        o.say(["This model ranks nodes by likeness of class; one without --label learns links"])

    def chunks() -> Iterator[pa.Table]:
        pause = 0.1 if sys.stderr.isatty() else 10
        bar = tqdm(
            total=len(sources),
            unit="node",
            leave=False,
            delay=1,
            mininterval=pause,
            disable=o.quiet,
        )
        with bar:
            for chunk, targets, scores in best_links(z, known, sources, o.top, sides):
                yield recommendation_table(
                    graph.ids, chunk.numpy(), targets.numpy(), scores.numpy()
                )
                bar.update(len(chunk))

    return _deliver(chunks(), out, o)


def _open(
    model: TableModel | PathLike, inputs: list[Source | None], out: PathLike | None, o: ApplyOptions
) -> TableModel:
    """The model on its device, once it is clear that `out` may be written."""
    model = model if isinstance(model, TableModel) else TableModel.load(model)
    if out is not None:
        check_apart(out, [*inputs, *model_files(model.folder)])
        check_output(out, o.force)
    model.model.net.to(World.join(o.device).device)
    return model


def _read(
    model: TableModel, edges: Source, nodes: Source | None, o: ApplyOptions
) -> tuple[TableGraph, Tensor | None]:
    """The graph and, for a model with per-node state, each node's number in the training graph."""
    schema = model.schema
    if o.weight is not None and schema.weight is None:
        raise TableError(
            f"the model was trained without --weight, so it cannot use {show(o.weight)}"
        )
    roles = {role: getattr(o, role) for role in ("source", "target", "id", "weight")}
    renamed = {role: name for role, name in roles.items() if name is not None}
    schema = replace(schema, **renamed, defaulted=[r for r in schema.defaulted if r not in renamed])
    graph = apply_schema(schema, edges, nodes, header=o.header, node_header=o.node_header)
    if model.ids is None:
        return graph, None

    found = positions(graph.ids.cast(TEXT), model.ids)
    if len(unseen := np.flatnonzero(found < 0)):
        linked = bool((graph.data.edge_index == int(unseen[0])).any())
        raise TableError(
            f"{graph.edge_name if linked else graph.node_name}: the model cannot serve unseen "
            f"nodes, such as {show(graph.ids[int(unseen[0])])} ({len(unseen):,} in all), as it "
            "knows nodes only by their ids; train again on this graph, or with node features"
        )
    rows, size = torch.from_numpy(found.astype(np.int64)), len(model.ids)
    if not o.same_ids and model.graph != fingerprint(
        Graph.from_edges(rows[graph.data.edge_index], size, size)
    ):
        raise TableError(
            f"{graph.edge_name}: is not the graph that the model was trained on, and the model "
            "knows nodes only by their ids; pass --same-ids if they stand for the same nodes"
        )
    return graph, rows


def _sources(graph: TableGraph, o: RecommendOptions) -> Tensor:
    if o.only is None:
        return torch.arange(len(graph.ids))
    asked = list(dict.fromkeys(as_strings(o.only)))
    if not asked:
        raise ValueError("--only needs at least one id")
    found = positions(pa.array(asked, TEXT), graph.ids.cast(TEXT))
    if (found < 0).any():
        raise TableError(f"{graph.edge_name}: has no node {show(asked[found.argmin()])} for --only")
    return torch.from_numpy(found.astype(np.int64))


def _deliver(
    chunks: Iterable[pa.Table], out: PathLike | None, o: ApplyOptions
) -> pd.DataFrame | None:
    if out is None:
        return pa.concat_tables(chunks).to_pandas()
    write_table(_gathered(chunks), out, o.force)
    return None


def _gathered(chunks: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """The same rows in large chunks, as each becomes a row group in Parquet."""
    held, rows = [], 0
    for chunk in chunks:
        held.append(chunk)
        if (rows := rows + len(chunk)) >= _CHUNK_ROWS:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)
