"""Train on your own tables, and then embed, predict and recommend: `pyg-sage` from Python."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_sage.tables.errors import TableError
    from pyg_sage.tables.folder import TableModel
    from pyg_sage.tables.learning import train
    from pyg_sage.tables.serving import embed, predict, recommend

__all__ = ["TableError", "TableModel", "embed", "predict", "recommend", "train"]

_HOMES = {"TableError": "folder", "TableModel": "folder", "train": "learning"}


def __getattr__(name: str) -> Any:
    """Imports a name on first use, so that the command can read its options without torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'serving')}"), name)


def __dir__() -> list[str]:
    return __all__
