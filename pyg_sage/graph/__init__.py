"""The compressed graph, its types, attributes and transforms, and the store."""

from pyg_sage import _pyg  # noqa: F401
from pyg_sage.graph.csr import CompressedData, Graph, check_ids
from pyg_sage.graph.typed import CompressedHeteroData, typed_graphs

__all__ = ["CompressedData", "CompressedHeteroData", "Graph", "check_ids", "typed_graphs"]
