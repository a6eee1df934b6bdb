"""With every neighbour taken, a batch must equal PyG's field by field."""

import pytest
import torch
import torch_geometric.loader
from torch_geometric.sampler import NegativeSampling
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE
from torch_geometric.utils import coalesce

from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import assert_same_epoch, first, random_graph

pytestmark = pytest.mark.skipif(not WITH_PYG_LIB, reason="needs pyg-lib")
MODES = [{}, {"disjoint": True}, {"subgraph_type": "induced"}, {"subgraph_type": "bidirectional"}]


@pytest.fixture(params=MODES, ids=str)
def options(request):
    if request.param.get("subgraph_type") == "induced" and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    return {"num_neighbors": [-1, -1], "batch_size": 4, "is_sorted": True, **request.param}


@pytest.fixture
def data():
    """Sorted by destination and source, since PyG's own sort is not stable."""
    data = random_graph(60, 150)
    data.edge_index, (data.edge_attr, data.weight) = coalesce(
        data.edge_index, [data.edge_attr, data.weight], sort_by_row=False
    )
    data.title, data.other, data.num_nodes = "a graph", torch.ones(3), 60
    return data


def comparable(loader, options):
    """PyG gives an edge that was drawn both ways the id of either; ours keeps its own."""
    for batch in loader:
        if options.get("subgraph_type") == "bidirectional":
            batch.update({key: batch[key].shape for key in ("e_id", "edge_attr", "weight")})
        batch.neg_mask = None
        yield batch


@pytest.mark.parametrize("seeds", [None, torch.arange(60) % 3 == 0, torch.tensor([9, 2, 58, 4, 0])])
def test_node_batches(data, options, seeds):
    kinds = NeighborLoader, torch_geometric.loader.NeighborLoader
    loaders = (kind(data, input_nodes=seeds, **options) for kind in kinds)
    assert_same_epoch(*(comparable(loader, options) for loader in loaders))


@pytest.mark.parametrize("label", [None, torch.arange(10) % 2])
def test_link_batches(data, options, label):
    options |= {"edge_label_index": torch.randint(60, (2, 10)), "edge_label": label}
    ours = LinkNeighborLoader(data, exclude=None, **options)
    theirs = torch_geometric.loader.LinkNeighborLoader(data, **options)
    assert_same_epoch(comparable(ours, options), comparable(theirs, options))


@pytest.mark.parametrize(("mode", "amount"), [("binary", 2), ("triplet", 1), ("triplet", 3)])
def test_link_batches_with_negatives(data, options, mode, amount):
    """Weights that leave one choice make the negatives equal too."""
    only = torch.eye(60)
    source = only[58] if mode == "binary" else None
    options |= {
        "edge_label_index": torch.randint(50, (2, 10)),
        "neg_sampling": NegativeSampling(mode, amount, src_weight=source, dst_weight=only[59]),
    }
    ours = LinkNeighborLoader(data, exclude=None, **options)
    theirs = torch_geometric.loader.LinkNeighborLoader(data, **options)
    assert first(ours).neg_mask.all()
    assert_same_epoch(comparable(ours, options), comparable(theirs, options))
