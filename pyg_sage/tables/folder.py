"""A model of tables, and the folder that holds it."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
from torch import Tensor

from pyg_sage.files import DAMAGE, PathLike, one_line
from pyg_sage.graph.pair_keys import contains, hashes, pack
from pyg_sage.tables.building.schema import Schema, has_type
from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table
from pyg_sage.tables.io.writing import write_table, writing
from pyg_sage.tables.values import TEXT
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.saved import check_destination, load_model, write_model

IDS_FILE = "ids.parquet"

_SAMPLED_EDGES, _HASH_BITS, _MOST = 256, 48, 0.75


@dataclass(frozen=True)
class Scores:
    """Fractions and counts by part: "validation", which chose the epoch, and "test" if any."""

    metric: str
    baseline_name: str
    unit: str
    model: dict[str, float]
    baseline: dict[str, float]
    count: dict[str, int]
    others: dict[str, dict[str, float]] = field(default_factory=dict)  #: Further baselines.

    def __str__(self) -> str:
        lines, baselines = [], {self.baseline_name: self.baseline, **self.others}
        for part, score in self.model.items():
            rivals = "; ".join(f"{name}: {found[part]:.2%}" for name, found in baselines.items())
            lines.append(
                f"{part} {self.metric}: {score:.2%} on {self.count[part]:,} held-out {self.unit} "
                f"({rivals})"
            )
        for name, found in baselines.items():
            if lost := [part for part, score in self.model.items() if score < found[part]]:
                lines.append(f"The model loses to {name} on {' and '.join(lost)}.")
        return "\n".join(lines)


@dataclass(eq=False, repr=False)
class TableModel:
    """What `train` returns, and the other operations take. It prints as its scores.

    Attributes:
        model: The network.
        schema: The column choices, the classes and the features' encodings.
        scores: Its `model`, `baseline` and `count` are dicts by "validation" and "test".
        notes: What was left out or decided while the tables were read.
        ids: The training graph's ids as text, if the model knows nodes by their ids.
        folder: Where it is saved, if it is.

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
    ids: pa.Array | None = None
    folder: Path | None = None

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
            ids = None
            if model.shape.num_nodes:
                ids = read_table(Path(folder, IDS_FILE), Hints(1)).column("id").cast(TEXT)
                if len(ids) != model.shape.num_nodes:
                    raise ValueError(f"{IDS_FILE} has {len(ids)} ids, not {model.shape.num_nodes}")
            if saved.get("graph"):  # Format 1 keeps it beside the model's own.
                add_graph(model, saved["graph"])
            schema, scores = Schema.from_dict(saved["schema"]), Scores(**saved["scores"])
            typed = has_type(schema, Schema) and has_type(scores, Scores)  # Format 1 has no sums.
            if not typed or len(schema.classes) != (model.shape.num_classes or 0):
                raise ValueError("the description of its columns and scores is damaged")
            return cls(model, schema, scores, saved["notes"], ids, Path(folder))
        except DAMAGE as error:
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
                write_table([pa.table({"id": self.ids})], new / IDS_FILE)
            write_model(self.model, new, needed=[] if self.ids is None else [IDS_FILE])
        self.folder = Path(folder)


def check_folder(folder: PathLike, force: bool) -> None:
    """Refuses a place for a model unless it is free, empty or, with `force`, an earlier model."""
    try:
        check_destination(folder, force, how="pass --force")
    except FileExistsError as error:
        raise TableError(str(error)) from None


def add_graph(model: Model, fingerprint: str) -> None:
    """Lets a model's per-node state serve one more graph: the one before links were held out."""
    model.shape = replace(model.shape, graphs=tuple(sorted({*model.shape.graphs, fingerprint})))


def remember_edges(model: Model, edges: Tensor) -> None:
    """Keeps the hashes of a sample of the training edges, by which `has_grown_from` knows them."""
    found = hashes(pack(*edges.numpy()), _HASH_BITS)
    count = min(_SAMPLED_EDGES, len(found))
    model.extra["edges"] = np.partition(found, count - 1)[:count].tolist()


def has_grown_from(model: Model, edges: Tensor) -> bool:
    """Whether most training edges are among these, which ids that merely coincide would not do."""
    sample = model.extra.get("edges")
    if not isinstance(sample, list) or len(sample) < _SAMPLED_EDGES:
        return False
    found = hashes(pack(*edges.numpy()), _HASH_BITS)
    return len(np.unique(found[contains(np.sort(sample), found)])) >= _MOST * len(sample)
