"""The keywords that stand for a declaration, and those of a run."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from numbers import Integral
from os import PathLike
from typing import Any, Self

from pyg_sage.tables.errors import OptionError, option

_COLUMNS = ("source", "target", "id", "weight", "label", "split", "time", "node_time", "until")


@dataclass
class Flags:
    """The tables and their columns, as `tables.train` describes them. None is left to a guess."""

    edges: object = None  #: A path or a table, as `read_table` checks.
    nodes: object = None
    graph: object = None
    two_sided: bool | None = None
    source_nodes: object = None
    target_nodes: object = None
    rows: object = None
    source: str | None = None
    target: str | None = None
    id: str | None = None
    weight: str | None = None
    directed: bool = False
    time: str | None = None
    node_time: str | None = None
    until: str | None = None
    label: str | None = None
    task: str | None = None
    metric: str | None = None
    split: str | None = None
    features: Sequence[str] | None = None
    edge_features: Sequence[str] | None = None
    skip: Sequence[str] | None = None
    types: Any = None  #: A dict, or items such as "zip=category".
    text_model: str | None = None
    header: bool | None = None
    node_header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        for name in _COLUMNS:  # A frame's columns may be numbers.
            if getattr(self, name) is not None:
                setattr(self, name, str(getattr(self, name)))
        for name in ("features", "edge_features", "skip"):
            if getattr(self, name) is not None:
                setattr(self, name, as_strings(getattr(self, name)))
        if isinstance(self.types, Mapping):
            self.types = {str(column): str(kind) for column, kind in self.types.items()}
        elif self.types is not None:
            items = as_strings(self.types)
            if not all("=" in item for item in items):
                raise OptionError(f"{option('types')} takes items such as zip=category")
            self.types = dict(item.rsplit("=", 1) for item in items)

    @classmethod
    def among(cls, keywords: Mapping[str, Any]) -> Self:
        """Takes its own fields from an operation's keywords."""
        return cls(**{f.name: keywords[f.name] for f in fields(cls) if f.name in keywords})

    def given(self) -> list[str]:
        """The names of those that the user passed."""
        return [f.name for f in fields(self) if getattr(self, f.name) is not f.default]


@dataclass(frozen=True)
class Run:
    """How an operation computes, and where it writes."""

    out: str | PathLike[str] | None
    force: bool
    device: str
    quiet: bool
    epochs: int | None = None
    seed: int = 0

    def say(self, *lines: str) -> None:
        for line in () if self.quiet else lines:
            print(line, file=sys.stderr)


def as_strings(given: object) -> list[str]:
    """One name or id, or several, as a list of text."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return [str(given)]


def check_count(name: str, value: int, least: int) -> None:
    if not isinstance(value, Integral) or not least <= value < 2**32:
        raise OptionError(
            f"{option(name)} must be a whole number in [{least}, 2^32), not {value!r}"
        )
