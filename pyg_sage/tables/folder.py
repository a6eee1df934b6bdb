"""A model of tables, and the folder that holds it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
import pyarrow.parquet

from pyg_sage.files import PathLike, atomic_path
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.errors import TableError, show
from pyg_sage.tables.io.reading import Source
from pyg_sage.tables.io.writing import check_writable
from pyg_sage.tables.scores import Scores
from pyg_sage.training import Model, load_model
from pyg_sage.training.model.saved import write_model

_IDS, _DESCRIPTION, _WEIGHTS = "ids.parquet", "model.json", "weights.safetensors"


@dataclass(eq=False, repr=False)
class TableModel:
    """What `train` returns, and the other operations take. It prints as its scores."""

    model: Model
    schema: Schema  #: The column choices and encodings.
    scores: Scores
    notes: list[str]  #: What was left out or decided while the tables were read.
    ids: pa.Array | None  #: The training graph's ids as text, if the model has per-node state.
    graph: str | None  #: That graph's fingerprint.
    folder: Path | None = None  #: Where it is saved.

    def __repr__(self) -> str:
        return str(self.scores)

    @classmethod
    def load(cls, folder: PathLike) -> Self:
        """Opens a folder that `train` wrote."""
        try:
            model = load_model(folder)
        except (OSError, ValueError) as error:
            raise TableError(str(error)) from None
        if "tables" not in model.extra:
            raise TableError(f"{folder}: this model was not trained on tables, by `pyg-sage train`")
        try:
            saved: Any = model.extra["tables"]
            ids = None
            if model.shape.num_nodes:
                with Path(folder, _IDS).open("rb") as file:
                    ids = pyarrow.parquet.ParquetFile(file).read()["id"].combine_chunks()
                if len(ids) != model.shape.num_nodes:
                    raise ValueError(f"{_IDS} has {len(ids)} ids, not {model.shape.num_nodes}")
            schema, scores = Schema.from_dict(saved["schema"]), Scores(**saved["scores"])
            return cls(model, schema, scores, saved["notes"], ids, saved["graph"], Path(folder))
        except (KeyError, TypeError, ValueError, OSError, pa.ArrowException) as error:
            raise TableError(f"cannot open the model in {folder}: {error}") from None

    def save(self, folder: PathLike, force: bool = False) -> None:
        """Writes the folder, whole or not at all. `force` replaces only an earlier model."""
        with self.saving(folder, force):
            pass

    @contextmanager
    def saving(self, folder: PathLike, force: bool = False) -> Iterator[Path]:
        """Like `save`, but first yields the new folder, for more files that belong to the model."""
        check_folder(folder, force)
        try:
            with atomic_path(folder) as new:
                new.mkdir()
                yield new
                if self.ids is not None:
                    with (new / _IDS).open("wb") as file:
                        pyarrow.parquet.write_table(pa.table({"id": self.ids}), file)
                self.model.extra["tables"] = {
                    "scores": asdict(self.scores),
                    "notes": self.notes,
                    "files": {path.name: path.stat().st_size for path in sorted(new.iterdir())},
                    "graph": self.graph,
                    "schema": self.schema.to_dict(),
                }
                write_model(self.model, new)
                check_folder(folder, force)  # Something may have been put there meanwhile.
        except OSError as error:
            raise TableError(f"{folder}: cannot be written: {error.strerror or error}") from None
        self.folder = Path(folder)


def check_folder(folder: PathLike, force: bool) -> None:
    """Refuses a place for a model unless it is free, empty or, with `force`, an earlier model."""
    path = Path(folder)
    if path.exists() and not path.is_dir():
        raise TableError(f"{path}: is a file; name a folder for the model")
    if path.is_dir() and (path.samefile(".") or os.path.ismount(path.resolve())):
        raise TableError(f"{path}: this folder cannot be replaced; name a new one inside it")
    if path.is_dir() and (found := sorted(path.iterdir())):
        if (sizes := _files_written(path)) is None:
            raise TableError(f"{path}: already exists and holds no model; name a new folder")
        for file in found:
            size = file.lstat().st_size
            if file.name not in (_DESCRIPTION, _WEIGHTS) and sizes.get(file.name) != size:
                raise TableError(
                    f"{path}: already exists, and {show(file.name)} in it is not as training "
                    "left it; move that away, or name a new folder"
                )
        if not force:
            raise TableError(f"{path}: already exists; pass --force to replace that model")
    check_writable(path)


def _files_written(folder: Path) -> dict[str, int] | None:
    try:
        return dict(json.loads((folder / _DESCRIPTION).read_bytes())["extra"]["tables"]["files"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def check_apart(out: PathLike, inputs: Iterable[Source | None]) -> None:
    """Refuses an output that is one of the input files, or a folder that holds one."""
    for path in inputs if os.path.exists(out) else ():
        if isinstance(path, str | os.PathLike) and os.path.exists(path):
            real = Path(path).resolve()
            if any(place.samefile(out) for place in (real, *real.parents)):
                raise TableError(f"{out}: writing it would replace the input {path}; name another")


def model_files(folder: Path | None) -> list[Path]:
    """The tables in a model's folder that the model cannot do without."""
    return [] if folder is None else [folder / _IDS]
