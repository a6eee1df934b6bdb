"""Train on your own tables, and then embed, predict and recommend: `pyg-sage` from Python."""

from typing import TYPE_CHECKING

from pyg_sage._lazy import exports
from pyg_sage.tables.api import embed, inspect, predict, recommend, train
from pyg_sage.tables.errors import TableError

if TYPE_CHECKING:
    from pyg_sage.tables.folder import TableModel

__all__ = ["TableError", "TableModel", "embed", "inspect", "predict", "recommend", "train"]
__getattr__ = exports(__name__, {"TableModel": "folder"})  # It needs torch.
__dir__ = __all__.copy
