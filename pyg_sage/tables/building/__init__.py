"""Makes a graph of tables: its ids, edges, labels and features."""

from pyg_sage import _pyg  # noqa: F401
