"""Mini-batches for nodes and links: PyG's loaders over our own sampler."""

from pyg_sage import _pyg  # noqa: F401
from pyg_sage.sampling.link_loader import LinkNeighborLoader
from pyg_sage.sampling.neighbor_sampler import NeighborSampler
from pyg_sage.sampling.node_loader import NeighborLoader
from pyg_sage.sampling.walks import random_walk_pairs

__all__ = ["LinkNeighborLoader", "NeighborLoader", "NeighborSampler", "random_walk_pairs"]
