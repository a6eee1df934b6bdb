"""Graphs to train on: Cora, public benchmarks, synthetic graphs, splits and the on-disk store."""

from pyg_sage import _pyg  # noqa: F401
from pyg_sage.datasets.cora import CLASS_NAMES, cora, paper_ids
from pyg_sage.datasets.facebook import facebook
from pyg_sage.datasets.gowalla import gowalla
from pyg_sage.datasets.links import LinkData, Pairs, two_sided
from pyg_sage.datasets.minesweeper import minesweeper
from pyg_sage.datasets.ogb import ogb_evaluator, ogb_links, ogb_nodes, ogb_version
from pyg_sage.datasets.planetoid import planetoid
from pyg_sage.datasets.splits import random_split, split_edges
from pyg_sage.datasets.synthetic import synthetic_graph
from pyg_sage.graph.store import open_store, write_store

__all__ = [
    "CLASS_NAMES",
    "LinkData",
    "Pairs",
    "cora",
    "facebook",
    "gowalla",
    "minesweeper",
    "ogb_evaluator",
    "ogb_links",
    "ogb_nodes",
    "ogb_version",
    "open_store",
    "paper_ids",
    "planetoid",
    "random_split",
    "split_edges",
    "synthetic_graph",
    "two_sided",
    "write_store",
]
