"""Reads a declaration from TOML, and writes one."""

import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyg_sage.tables.declaring.declaration import Declaration
from pyg_sage.tables.errors import OptionError, TableError

_ORDER = ("table", "file", "key", "links", "label", "time", "shift")


def read_declaration(graph: object) -> Declaration:
    """From a TOML file, whose paths start at its folder, or from a dict of the same shape."""
    if isinstance(graph, Mapping):
        return Declaration.from_dict(dict(graph))
    if not isinstance(graph, str | os.PathLike):
        raise OptionError(f"graph must be a TOML file or a dict, not {type(graph).__name__}")
    try:
        declaration = Declaration.from_dict(tomllib.loads(Path(graph).read_text("utf-8-sig")))
    except OSError as error:
        raise TableError(f"{graph}: cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise TableError(f"{graph}: {error}") from None
    for spec in (*declaration.tables.values(), declaration.target):
        if isinstance(spec.file, str):
            spec.file = Path(graph).parent / spec.file
    return declaration


def as_toml(
    declaration: Declaration,
    folder: str | os.PathLike[str] = ".",
    comments: Mapping[str, list[str]] | None = None,
) -> str:
    """The text of a file in `folder`. The `comments` end the sections of the tables they name."""
    top = declaration.to_dict()
    sections = {f"tables.{_key(name)}": (name, spec) for name, spec in top.pop("tables").items()}
    if target := top.pop("target"):
        sections["target"] = None, target
    blocks = [_entries(top, folder)] if top else []
    for heading, (name, spec) in sections.items():
        notes = [f"# {_printable(line)}" for line in (comments or {}).get(name, ())]
        blocks.append([f"[{heading}]", *_entries(spec, folder), *notes])
    return "\n\n".join(map("\n".join, blocks)) + "\n"


def _entries(spec: dict[str, Any], folder: str | os.PathLike[str]) -> list[str]:
    lines = []
    for name in dict.fromkeys([*(name for name in _ORDER if name in spec), *spec]):
        value = spec[name]
        if name == "file" and not isinstance(value, str | os.PathLike):
            lines.append("# file: this table was given in memory")
            continue
        if name == "file":
            value = _relative(value, folder)
        if name == "time" and len(value) == 1:
            value = value[0]
        lines.append(f"{name} = {_value(value)}")
    return lines


def _relative(path: str | os.PathLike[str], folder: str | os.PathLike[str]) -> str:
    """A path from `folder`, so that both can move together; or a whole one, if they lie apart."""
    whole, start = Path(path).parent.resolve() / Path(path).name, Path(folder).resolve()
    if whole.parts[:2] != start.parts[:2]:
        return whole.as_posix()
    return Path(os.path.relpath(whole, start)).as_posix()


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(k)} = {_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list):
        return "[" + ", ".join(map(_value, value)) + "]"
    if isinstance(value, str):
        return '"' + _printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'
    return "true" if value else "false"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _printable(text: str) -> str:
    """With TOML's escapes for line ends and control characters. It has none for a stray byte."""
    text = text.encode(errors="replace").decode()
    return "".join(c if c.isprintable() else f"\\U{ord(c):08X}" for c in text)
