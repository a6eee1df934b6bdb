"""Lets a package export names whose modules are imported on first use."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def exports(package: str, homes: dict[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`, given each name's module within the package."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        try:
            module = import_module(f"{package}.{homes[name]}")
        except AttributeError as error:  # Python would hide it, and say that `name` is missing.
            raise ImportError(f"importing {package}.{name} failed: {error}") from error
        return getattr(module, name)

    return get
