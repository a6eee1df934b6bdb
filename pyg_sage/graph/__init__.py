"""The compressed graph, its types, attributes and transforms, and the store."""

from pyg_sage._compat import mend_pyg_annotations
from pyg_sage.graph.csr import CompressedData, Graph, check_ids
from pyg_sage.graph.typed import CompressedHeteroData, typed_graphs

__all__ = ["CompressedData", "CompressedHeteroData", "Graph", "check_ids", "typed_graphs"]

mend_pyg_annotations()  # Every part that uses PyG imports this one first.
