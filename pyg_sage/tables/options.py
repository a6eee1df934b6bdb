"""What the user says about the tables, and about a run."""

import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from os import PathLike

from pyg_sage.tables.errors import OptionError


@dataclass
class Declaration:
    """The tables and their columns, as `tables.train` describes them. None is left to a guess."""

    edges: object  #: A path or a table, as `read_table` checks.
    nodes: object = None
    source: str | None = None
    target: str | None = None
    id: str | None = None
    weight: str | None = None
    header: bool | None = None
    node_header: bool | None = None
    label: str | None = None
    features: Sequence[str] | None = None
    directed: bool = False

    def __post_init__(self) -> None:
        for role in ("source", "target", "id", "weight", "label"):  # A frame's may be numbers.
            if getattr(self, role) is not None:
                setattr(self, role, str(getattr(self, role)))
        self.features = None if self.features is None else as_strings(self.features)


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
        raise OptionError(f"--{name} must be a whole number in [{least}, 2^32), not {value!r}")
