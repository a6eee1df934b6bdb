"""The trainer, its settings, and saved models."""

from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.saved import load_model, save_model
from pyg_sage.training.report import Report
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.train import train_links, train_nodes

__all__ = [
    "Execution",
    "Metric",
    "Model",
    "Report",
    "Settings",
    "load_model",
    "save_model",
    "train_links",
    "train_nodes",
]
