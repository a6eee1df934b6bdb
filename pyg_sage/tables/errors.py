"""The errors that tables raise, and the limits on their size."""

import json
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

MAX_ROWS = 200_000_000
MAX_COLUMNS = 20_000
MAX_FILE_BYTES = 2**35
MAX_LINE_BYTES = 2**21
MAX_CLASSES = 1_000
MAX_FEATURE_VALUES = 2**31

_ENTRIES: ContextVar[Collection[str] | None] = ContextVar("entries", default=None)


class TableError(ValueError):
    """A table or a model folder cannot be read or written. One line names it and the cause.

    Example:
        >>> from pyg_sage import tables
        >>> tables.train("absent.csv")
        Traceback (most recent call last):
        pyg_sage.tables.errors.TableError: absent.csv: cannot be read: No such file or directory
    """

    def __init__(self, message: str) -> None:
        super().__init__("".join(c if c.isprintable() else repr(c)[1:-1] for c in message))


class OptionError(ValueError):
    """A flag or keyword has a wrong value, or is missing."""


class ColumnError(ValueError):
    """What is wrong with a column's values; whoever knows the file makes it a `TableError`."""

    def __init__(self, message: str, row: int | None = None) -> None:
        super().__init__(message)
        self.row = row  #: The first row that shows it, if one does.


@contextmanager
def as_flags(entries: Collection[str] = ()) -> Iterator[None]:
    """Inside, messages name the command's flags, or these TOML `entries`, in place of keywords."""
    token = _ENTRIES.set(entries)
    try:
        yield
    finally:
        _ENTRIES.reset(token)


def option(name: str, value: object = None) -> str:
    """A keyword, and its value if one is given, as the caller would type it."""
    if (entries := _ENTRIES.get()) is None:
        return name if value is None else f"{name}={value!r}"
    if name in entries:
        text = json.dumps(value, separators=(", ", " = "), ensure_ascii=False)
        return f"the TOML's {name.removeprefix('node_')}" + f" = {text}" * (value is not None)
    flag = ("--no-" if value is False else "--") + name.replace("_", "-")
    if isinstance(value, dict):
        return " ".join([flag, *(f"{key}={item}" for key, item in value.items())])
    return flag if value is None or isinstance(value, bool) else f"{flag} {value}"


def show(value: object) -> str:
    """A user's value, quoted and short enough for a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def show_all(values: Iterable[object], limit: int = 12) -> str:
    """The first few of `values`, for a message."""
    items = list(values)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(show, items[:limit])) + rest


def check_limit(where: str, count: int, limit: int, unit: str) -> None:
    """Refuses a `count` above `limit`."""
    if count > limit:
        raise TableError(f"{where}: more than the limit of {limit:,} {unit}")
