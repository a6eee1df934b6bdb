"""Applies a model of tables to a graph: embeddings, predictions and recommended links."""

import sys
from collections.abc import Callable, Iterable, Iterator

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import Tensor
from tqdm import tqdm

from pyg_sage.files import PathLike
from pyg_sage.tables import ranking
from pyg_sage.tables.applying import Applied
from pyg_sage.tables.building import opening
from pyg_sage.tables.building.loading import apply_schema
from pyg_sage.tables.errors import OptionError, TableError, option, show, show_all
from pyg_sage.tables.folder import IDS_FILE, TableModel
from pyg_sage.tables.io.writing import check_file, check_place, write_table
from pyg_sage.tables.known_nodes import ids_to_serve
from pyg_sage.tables.options import Flags, Run, as_strings
from pyg_sage.tables.values import TEXT, positions
from pyg_sage.training.world import World

MAX_PAIRS = 500_000**2  #: The most pairs that `recommend` scores,
MAX_LINKS = 200_000_000  #: and the most rows that it gives.

_CHUNK_ROWS = 1 << 16


class Request:
    """A model on its device, and the graph to which it is applied."""

    def __init__(
        self, model: TableModel | PathLike, flags: Flags, run: Run, same_ids: bool
    ) -> None:
        saved = model if isinstance(model, TableModel) else TableModel.load(model)
        if run.out is not None:
            check_file(run.out, force=True)  # Its name, before any table is read.
        self.schema, self.run, self.device = saved.schema, run, World.join(run.device).device
        opened = opening.for_serving(flags, saved.schema)
        if run.out is not None:
            ids_file = saved.folder and saved.folder / IDS_FILE
            check_place(run.out, [*opened.declaration.files, flags.graph, ids_file])
            check_file(run.out, run.force)
        saved.model.run_on(self.device)
        self.graph = graph = apply_schema(opened, saved.schema)
        rows = None if saved.ids is None else ids_to_serve(saved.model, graph, saved.ids, same_ids)
        self.applied = Applied(saved.model, graph, rows)

    def embed(self, table: str | None, only: object) -> pd.DataFrame | None:
        ids, ends = self.graph.ids, self.schema.declaration.ends
        every = table is None and only is None
        names = list(dict.fromkeys(ends)) if every else [self._table(table, ends[0])]
        kinds = {ids[name].type for name in names}

        def chunks() -> Iterator[pa.Table]:
            for name in names:
                nodes = self._find(name, only)
                z = self.applied.embed(name, nodes).numpy()
                own = ids[name].take(nodes).cast(TEXT) if len(kinds) > 1 else ids[name].take(nodes)
                for start in range(0, len(z), _CHUNK_ROWS):
                    rows = slice(start, start + _CHUNK_ROWS)
                    named = {"table": pa.repeat(name, len(z[rows]))} if len(names) > 1 else {}
                    columns = {f"embedding_{j}": part for j, part in enumerate(z[rows].T.copy())}
                    yield pa.table({**named, "id": own[rows], **columns})

        return self._deliver(chunks())

    def predict(self, only: object, probabilities: bool) -> pd.DataFrame | None:
        examples, schema, declaration = self.graph.examples, self.schema, self.schema.declaration
        if examples is None:
            raise TableError(
                f"the model was trained without {option('label')}; use embed or recommend, or "
                f"pass the pairs to score as {option('rows')}"
            )
        if probabilities and not schema.classes:
            raise OptionError(f"{option('probabilities')} is for a model of classes")
        if only is not None:
            nodes = self._find(declaration.ends[0], only)
            place = positions(pa.array(examples.nodes[0]), pa.array(nodes, pa.int64()))
            rows = np.flatnonzero(place >= 0)
            if not len(rows):
                raise TableError(f"no row to predict has an id of {option('only')}")
            examples = examples.take(rows[place[rows].argsort(kind="stable")])
        found, columns = self.applied.predict(examples), self.graph.describe(examples)
        if schema.classes:
            best, chances = self.applied.classes(found).numpy(), found.numpy()
            columns["class"] = pa.array(schema.classes, TEXT).take(best)
            columns["probability"] = chances[np.arange(len(best)), best]
            for k, name in enumerate(schema.classes if probabilities else ()):
                columns[f"probability_{name}"] = chances[:, k]
        else:
            columns["prediction" if declaration.target.label else "score"] = found.numpy()
        return self._deliver([pa.table(columns)])

    def recommend(
        self, top: int, table: str | None, only: object, similar: bool
    ) -> pd.DataFrame | None:
        graph, ends = self.graph, self.schema.declaration.ends
        asker = self._table(table, ends[-1] if similar else ends[0])
        offered = asker if similar else ranking.partner_table(graph, asker)
        sources, size = torch.tensor(self._find(asker, only)).long(), len(graph.ids[offered])
        if len(sources) * size > MAX_PAIRS or len(sources) * min(top, size) > MAX_LINKS:
            raise TableError(
                f"the top {top:,} of {size:,} nodes for each of {len(sources):,} is past the limit "
                f"of {MAX_PAIRS:,} pairs and {MAX_LINKS:,} rows; name fewer nodes with "
                f"{option('only')}, or give the output of embed to a nearest-neighbour index"
            )
        rank: Callable[..., ranking.Ranker] = ranking.alike if similar else ranking.partners
        best = rank(self.applied, asker, min(top, size), self.device)

        def chunk(part: Tensor) -> pa.Table:
            targets, scores = (found.cpu().numpy() for found in best(part))
            row, place = np.nonzero(~np.isneginf(scores))
            source = graph.ids[asker].take(part.numpy()[row])
            columns = [source, graph.ids[offered].take(targets[row, place])]
            columns += [place + 1, scores[row, place]]
            return pa.table(columns, ["source", "target", "rank", "score"])

        parts = sources.split(max(1, _CHUNK_ROWS // min(top, size)))
        pause = 0.1 if sys.stderr.isatty() else 10
        with tqdm(parts, leave=False, delay=1, mininterval=pause, disable=self.run.quiet) as bar:
            return self._deliver(map(chunk, bar))

    def _table(self, name: str | None, default: str) -> str:
        if name is not None and name not in self.graph.ids:
            known = show_all(self.graph.ids)
            raise OptionError(f"{option('table')} must be one of {known}, not {show(name)}")
        return name or default

    def _find(self, table: str, only: object) -> np.ndarray:
        """The nodes with these ids, or all of the table's."""
        ids = self.graph.ids[table]
        if only is None:
            return np.arange(len(ids))
        if not (wanted := list(dict.fromkeys(as_strings(only)))):
            raise OptionError(f"{option('only')} needs at least one id")
        found = positions(pa.array(wanted, TEXT), ids.cast(TEXT))
        if found.min() < 0:
            raise TableError(f"the table {show(table)} has no node {show(wanted[found.argmin()])}")
        return found

    def _deliver(self, chunks: Iterable[pa.Table]) -> pd.DataFrame | None:
        self.run.say(*self.graph.notes)
        if self.run.out is None:
            return pa.concat_tables(chunks).to_pandas()
        write_table(chunks, self.run.out, self.run.force)
        return None
