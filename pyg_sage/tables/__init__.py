"""Train on your own tables, and then embed, predict and recommend: `pyg-sage` from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from pyg_sage.tables.api import embed, predict, recommend, train
from pyg_sage.tables.errors import TableError

if TYPE_CHECKING:
    from pyg_sage.tables.folder import TableModel

__all__ = ["TableError", "TableModel", "embed", "predict", "recommend", "train"]


def __getattr__(name: str) -> Any:
    if name != "TableModel":  # It needs torch, for which `pyg-sage --help` does not wait.
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.folder").TableModel


def __dir__() -> list[str]:
    return __all__
