"""A seed gives the batches that it gave in the first release."""

import zlib

import pytest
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


@pytest.mark.parametrize(
    ("links", "options", "expected"),
    [
        (False, {}, 2161000378),
        (False, {"replace": True, "disjoint": True}, 238790797),
        (False, {"weight_attr": "w", "subgraph_type": "induced"}, 2831130457),
        (
            False,
            {"weight_attr": "w", "replace": True, "subgraph_type": "bidirectional"},
            4247639605,
        ),
        (True, {"neg": ("binary", 1.5, True)}, 1059065333),
        (True, {"neg": ("triplet", 2, False), "exclude": "self", "weight_attr": "w"}, 1165210893),
        (True, {"neg": ("triplet", 1, True), "shared_negatives": 7, "exclude": None}, 1144552248),
    ],
)
def test_seeded_epochs_never_change(links, options, expected):
    assert digest(links, **options) == expected
