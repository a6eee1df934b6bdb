"""A model of tables, and the folder that holds it."""

import os
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from pyg_sage.files import DAMAGE, PathLike, one_line
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.declaring.declaration import has_type
from pyg_sage.tables.errors import TableError, option
from pyg_sage.tables.io.writing import write_table, writing
from pyg_sage.tables.known_nodes import add_graph
from pyg_sage.tables.scores import Scores
from pyg_sage.tables.values import TEXT
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.saved import check_destination, load_model, write_model

IDS_FILE = "ids.parquet"


@dataclass(eq=False, repr=False)
class TableModel:
    """What `train` returns, and the other operations take. It prints as its scores.

    Attributes:
        model: The network.
        schema: The declaration, the classes and the features' encodings.
        scores: Its `model`, `baseline` and `count` are dicts by "validation" and "test".
        notes: What was left out or decided while the tables were read.
        ids: The training graph's ids as text, by table, if the model knows nodes by their ids.
        folder: Where it is saved, if it is.
        held_out: The rows that it was scored on, each with its `split`. None once it is loaded;
            its folder has them as held_out.csv.

    Example:
        >>> from pyg_sage import tables
        >>> edges = pa.table({"source": range(20), "target": range(1, 21)})
        >>> tables.train(edges, epochs=1, quiet=True).save("links")
        >>> TableModel.load("links").scores.metric
        'ROC-AUC'
    """

    model: Model
    schema: Schema
    scores: Scores
    notes: list[str]
    ids: dict[str, pa.Array] | None = None
    folder: Path | None = None
    held_out: pd.DataFrame | None = None

    def __repr__(self) -> str:
        return str(self.scores)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Returns the model that `train` or `save` wrote to `folder`, or raises `TableError`."""
        try:
            model = load_model(folder)
        except (OSError, ValueError) as error:
            raise TableError(str(error)) from None
        if "tables" not in model.extra:
            raise TableError(f"{folder}: this model was not trained on tables, by `pyg-sage train`")
        saved: Any = model.extra["tables"]
        try:
            if saved.get("graph"):  # Format 1 keeps it beside the model's own.
                add_graph(model, saved["graph"])
            schema, scores = Schema.from_dict(saved["schema"]), Scores(**saved["scores"])
            typed = has_type(schema, Schema) and has_type(scores, Scores)  # Format 1 has no sums.
            width = len(schema.classes) or int(schema.declaration.target.task == "regression")
            if not typed or width != (model.shape.num_classes or 0):
                raise ValueError("the description of its columns and scores is damaged")
            ids, known = None, model.shape.num_nodes
            if known:
                ids = _read_ids(Path(folder, IDS_FILE), schema)
                if (count := sum(map(len, ids.values()))) != known:
                    raise ValueError(f"{IDS_FILE} has {count} ids, not {known}")
            return cls(model, schema, scores, saved["notes"], ids, Path(folder))
        except (*DAMAGE, OSError, pa.ArrowException) as error:
            raise TableError(f"cannot open the model in {folder}: {one_line(error)}") from None

    def save(self, folder: PathLike, force: bool = False, add: Callable | None = None) -> None:
        """Writes `folder`, whole or not at all. With `force` it may replace an earlier model.

        `add` is called with the path of the new folder, and may put further files there.
        """
        scores, schema = asdict(self.scores), self.schema.to_dict()
        self.model.extra["tables"] = {"scores": scores, "notes": self.notes, "schema": schema}
        with writing(folder, lambda: check_folder(folder, force)) as new:
            new.mkdir()
            if add is not None:
                add(new)
            if self.ids is not None:
                parts = [
                    {"table": pa.repeat(n, len(ids)), "id": ids} for n, ids in self.ids.items()
                ]
                write_table(map(pa.table, parts), new / IDS_FILE)
            write_model(self.model, new, needed=[] if self.ids is None else [IDS_FILE])
        self.folder = Path(folder)


def check_folder(folder: PathLike, force: bool) -> None:
    """Refuses a place for a model unless it is free, empty or, with `force`, an earlier model."""
    try:
        check_destination(folder, force, how=f"pass {option('force', True)}")
    except FileExistsError as error:
        raise TableError(str(error)) from None


def _read_ids(path: Path, schema: Schema) -> dict[str, pa.Array]:
    """Format 1 has one table of nodes, and no column that names it."""
    with pa.OSFile(os.fsencode(path)) as file:
        table = pyarrow.parquet.ParquetFile(file).read()
    table.validate(full=True)
    ids = table["id"].cast(TEXT).combine_chunks()
    if "table" not in table.column_names:
        return {schema.declaration.ends[0]: ids}
    names = table["table"].combine_chunks()
    return {name: ids.filter(pc.equal(names, name)) for name in names.unique().to_pylist()}
