"""Applies a model of tables to a graph: embeddings, predictions and recommended links."""

import sys
from collections.abc import Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor
from tqdm import tqdm

from pyg_sage.files import PathLike
from pyg_sage.graph import CompressedData, Graph
from pyg_sage.tables.building.loading import apply_schema
from pyg_sage.tables.errors import OptionError, TableError, show
from pyg_sage.tables.folder import IDS_FILE, TableModel, has_grown_from
from pyg_sage.tables.io.writing import check_file, check_place, write_table
from pyg_sage.tables.options import Declaration, Run, as_strings
from pyg_sage.tables.values import TEXT, positions
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.links import Links
from pyg_sage.training.world import World

MAX_PAIRS = 500_000**2  #: The most pairs that `recommend` scores,
MAX_LINKS = 200_000_000  #: and the most rows that it gives.

_CHUNK_ROWS = 1 << 16


class Request:
    """A model on its device, and the graph to which it is applied."""

    def __init__(
        self, model: TableModel | PathLike, declared: Declaration, run: Run, same_ids: bool
    ) -> None:
        saved = model if isinstance(model, TableModel) else TableModel.load(model)
        if run.out is not None:
            ids_file = saved.folder and saved.folder / IDS_FILE
            check_place(run.out, [declared.edges, declared.nodes, ids_file])
            check_file(run.out, run.force)
        self.model, self.schema, self.run = saved.model, saved.schema, run
        self.device = World.join(run.device).device
        self.model.run_on(self.device)
        self.graph = apply_schema(saved.schema, declared)
        self.rows = None if saved.ids is None else self._rows(saved.ids, same_ids)

    def _rows(self, known: pa.Array, same_ids: bool) -> Tensor:
        """Each node's row in the model's per-node state."""
        graph, size = self.graph, len(known)
        rows = torch.tensor(positions(graph.ids.cast(TEXT), known), dtype=torch.long)
        unseen = (rows < 0).nonzero()[:, 0].tolist()
        if unseen and self.model.positions is not None:
            raise TableError(
                f"{graph.edge_name if graph.sides[unseen[0]] else graph.node_name}: the model "
                f"cannot serve unseen nodes, such as {show(graph.ids[unseen[0]])} ({len(unseen):,} "
                "in all), as it knows nodes only by their place in its graph; train again on this "
                "one, or with node features"
            )
        edges = rows[graph.data.edge_index]
        edges = edges[:, (edges >= 0).all(0)]
        same_ids = same_ids or has_grown_from(self.model, edges)
        if same_ids or fingerprint(Graph.from_edges(edges, size, size)) in self.model.shape.graphs:
            if unseen:
                graph.notes.append(f"{len(unseen):,} ids are new, and are served from their links")
            return rows
        other = f"{graph.edge_name}: is not the graph that the model was trained on"
        if not self.model.serves_other_graphs:
            raise TableError(
                f"{other}, and the model knows nodes only by their ids; pass --same-ids if these "
                "are the same"
            )
        graph.notes.append(f"{other}, so only features are used; --same-ids would use the ids too")
        return torch.full_like(rows, -1)

    def embed(self) -> pd.DataFrame | None:
        z = self.model.embed(self.graph.data, ids=self.rows).numpy()

        def chunk(start: int) -> pa.Table:
            rows = slice(start, start + _CHUNK_ROWS)
            columns = {f"embedding_{j}": column for j, column in enumerate(z[rows].T.copy())}
            return pa.table({"id": self.graph.ids[rows], **columns})

        return self._deliver(map(chunk, range(0, len(z), _CHUNK_ROWS)))

    def predict(self) -> pd.DataFrame | None:
        if not self.schema.classes:
            raise TableError("the model was trained without --label; use embed or recommend")
        chances = self.model.predict(self.graph.data, ids=self.rows).numpy()
        best = pa.array(self.schema.classes, TEXT).take(chances.argmax(1))
        columns = {"id": self.graph.ids, "class": best, "probability": chances.max(1)}
        return self._deliver([pa.table(columns)])

    def recommend(self, top: int, only: object) -> pd.DataFrame | None:
        graph, size = self.graph, len(self.graph.ids)
        sources = torch.arange(size) if only is None else self._find(as_strings(only))
        if len(sources) * size > MAX_PAIRS or len(sources) * min(top, size) > MAX_LINKS:
            raise TableError(
                f"the top {top:,} of {size:,} nodes for each of {len(sources):,} is past the limit "
                f"of {MAX_PAIRS:,} pairs and {MAX_LINKS:,} rows; name fewer nodes with --only, or "
                "give the output of embed to a nearest-neighbour index"
            )
        z = self.model.embed(graph.data, ids=self.rows).to(self.device)
        two_sided = self.schema.two_sided and graph.sides.max() < 3
        sides = torch.from_numpy(graph.sides) if two_sided else None
        links = Links(CompressedData(adjacency=Graph.of(graph.data), num_nodes=size))
        if sides is not None and self.model.shape.two_sided:
            links = Links(links.data.update({"side": sides == 2}))
        scorer = self.model.scorer(z, links)
        kinds = torch.zeros(size, dtype=torch.int8) if sides is None else sides
        if two_sided:
            graph.notes.append("No id is both a source and a target: each gets the other kind only")
        if self.schema.classes:
            graph.notes.append("A classifier ranks by likeness of class; train without --label")

        def chunk(part: Tensor) -> pa.Table:
            targets, scores = map(Tensor.numpy, links.best(scorer, part, min(top, size), kinds))
            row, rank = np.nonzero(~np.isneginf(scores))
            source, target = graph.ids.take(part.numpy()[row]), graph.ids.take(targets[row, rank])
            columns = [source, target, rank + 1, scores[row, rank]]
            return pa.table(columns, ["source", "target", "rank", "score"])

        parts = sources.split(max(1, _CHUNK_ROWS // min(top, size)))
        pause = 0.1 if sys.stderr.isatty() else 10
        with tqdm(parts, leave=False, delay=1, mininterval=pause, disable=self.run.quiet) as bar:
            return self._deliver(map(chunk, bar))

    def _find(self, only: list[str]) -> Tensor:
        if not only:
            raise OptionError("--only needs at least one id")
        only = list(dict.fromkeys(only))
        found = positions(pa.array(only, TEXT), self.graph.ids.cast(TEXT))
        if found.min() < 0:
            raise TableError(f"{self.graph.edge_name}: has no node {show(only[found.argmin()])}")
        return torch.tensor(found, dtype=torch.long)

    def _deliver(self, chunks: Iterable[pa.Table]) -> pd.DataFrame | None:
        self.run.say(*self.graph.notes)
        if self.run.out is None:
            return pa.concat_tables(chunks).to_pandas()
        write_table(chunks, self.run.out, self.run.force)
        return None
