"""The trainer, its settings, and saved models."""

from typing import TYPE_CHECKING

from pyg_sage import _pyg  # noqa: F401
from pyg_sage._lazy import exports
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.saved import load_model, save_model
from pyg_sage.training.report import Epoch, Report
from pyg_sage.training.settings import Execution, Settings

if TYPE_CHECKING:
    from pyg_sage.training.train import train_edges, train_links, train_nodes

__all__ = [
    "Epoch",
    "Execution",
    "Metric",
    "Model",
    "Report",
    "Settings",
    "load_model",
    "save_model",
    "train_edges",
    "train_links",
    "train_nodes",
]
# Serving a model does without the training loop.
__getattr__ = exports(
    __name__, dict.fromkeys(["train_edges", "train_links", "train_nodes"], "train")
)
__dir__ = __all__.copy
