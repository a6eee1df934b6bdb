"""A table in memory, and how its columns are found by name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import pyarrow as pa

from pyg_sage.tables.errors import ColumnError, TableError, show, show_all
from pyg_sage.tables.io.layout import fold
from pyg_sage.tables.values import TEXT, is_text


@dataclass
class Table:
    """A table's columns. Text files give text columns, with null for an empty cell."""

    name: str  #: What messages call the table.
    names: list[str]  #: A column without a name, which is in `unnamed`, is called `column3` or so.
    columns: list[pa.ChunkedArray]
    delimiter: str | None = None  #: What separated the cells, if the table was a text file.
    notes: list[str] = field(default_factory=list)  #: What was set aside while reading.

    def __post_init__(self) -> None:
        self.unnamed: set[str] = set()
        self.semicolons = self.delimiter == ";"  # Such files tend to have decimal commas.
        self._positions: dict[str, list[int]] = {}
        for j, name in enumerate(self.names):
            if re.fullmatch(r"|Unnamed: \d+|__index_level_\d+__", name):
                name = self.names[j] = f"column{j + 1}"
                self.unnamed.add(name)
            self._positions.setdefault(fold(name), []).append(j)
        types = zip(self.names, (column.type for column in self.columns), strict=True)
        self.categorical = {name for name, stored in types if pa.types.is_dictionary(stored)}

    def __len__(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def find(self, name: str, by_position: bool = True) -> str | None:
        """The column called `name`, in another letter case if need be; `column3` is the third."""
        alike = self._positions.get(fold(name), [])
        found = [j for j in alike if self.names[j] == name] or alike
        if len(found) > 1:
            raise self.error(f"has {len(found)} columns called {show(name)}")
        if found:
            return self.names[found[0]]
        position = re.fullmatch(r"column([1-9]\d*)", name)
        if by_position and position and int(position[1]) <= len(self.names):
            return self.names[int(position[1]) - 1]
        return None

    def require(self, name: str) -> str:
        """Like `find`, for a column that must be there."""
        if (found := self.find(name)) is None:
            raise self.error(f"has no column {show(name)}; its columns are {show_all(self.names)}")
        return found

    def chunks(self, name: str) -> pa.ChunkedArray:
        """The values of a column, in pieces."""
        name = self.require(name)
        column = next(self.columns[j] for j in self._positions[fold(name)] if self.names[j] == name)
        if pa.types.is_dictionary(column.type):
            column = column.cast(column.type.value_type)
        if getattr(column.type, "extension_name", None) == "arrow.uuid":
            return pa.chunked_array([[key and str(key) for key in column.to_pylist()]], TEXT)
        if isinstance(column.type, pa.BaseExtensionType):
            column = column.cast(column.type.storage_type)
        if pa.types.is_floating(column.type):
            return column.cast(pa.float64())
        return column.cast(TEXT) if is_text(column) or pa.types.is_null(column.type) else column

    def column(self, name: str) -> pa.Array:
        """The values of a column."""
        return self.chunks(name).combine_chunks()

    def note(self, text: str) -> None:
        self.notes.append(f"{self.name}: {text}")

    def error(self, text: str) -> TableError:
        return TableError(f"{self.name}: {text}")

    @contextmanager
    def blame(self, name: str) -> Iterator[None]:
        """Names this table and a column in any `ColumnError` raised inside."""
        try:
            yield
        except ColumnError as error:
            raise self.error(f"column {show(name)} {error}") from None
