"""Digests of seeded epochs, which must never change: a seed gives the same batches for good."""

import zlib

import torch
from torch_geometric.sampler import NegativeSampling

from pyg_sage import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import graph


def digest(links, **options):
    """Integer arithmetic makes the graph, so only the loader draws."""
    i = torch.arange(900)
    edges = torch.stack([(i * i * 7 + i // 3) % 97, (i * 31 % 101) ** 2 // 110], 1)
    data = graph(edges.tolist(), 97, w=(i % 7).float())
    options = {"num_neighbors": [4, 3], "batch_size": 40, **options}
    if "neg" in options:
        mode, amount, weighted = options.pop("neg")
        weight = torch.arange(97.0) % 5 if weighted else None
        options["neg_sampling"] = NegativeSampling(mode, amount, dst_weight=weight)
    torch.manual_seed(5)
    total = 0
    for batch in (LinkNeighborLoader if links else NeighborLoader)(data, shuffle=True, **options):
        for key in sorted(batch.keys()):
            values = torch.as_tensor(batch[key])
            total = zlib.crc32(f"{key}{values.dtype}{values.tolist()}".encode(), total)
    return total
