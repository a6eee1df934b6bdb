"""The harness of the scripts in experiments/. A script is one `Experiment`."""

from pyg_sage import _pyg  # noqa: F401
from pyg_sage.experiment.description import describe
from pyg_sage.experiment.leaderboard import ogb_experiment
from pyg_sage.experiment.script import Experiment, embed_and_probe, predict_links
from pyg_sage.experiment.sources import (
    CoraFlags,
    Flags,
    Source,
    cora_source,
    edge_split,
    planetoid_source,
)

__all__ = [
    "CoraFlags",
    "Experiment",
    "Flags",
    "Source",
    "cora_source",
    "describe",
    "edge_split",
    "embed_and_probe",
    "ogb_experiment",
    "planetoid_source",
    "predict_links",
]
