"""The compressed graph, its attributes and transforms, and the store."""

from pyg_sage.graph.csr import CompressedData, Graph, check_ids

__all__ = ["CompressedData", "Graph", "check_ids"]
