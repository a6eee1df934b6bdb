"""A sum over a sample, under `estimator_weight`, against the sum over all visible neighbours."""

import pytest
import torch

from pyg_sage import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import first, pairs_of, random_graph, star

WEIGHTED = {"weight_attr": "weight", "replace": True}


@pytest.mark.parametrize("options", [{}, {"replace": True}, WEIGHTED])
@pytest.mark.parametrize("fanout", [2, -1])
def test_the_estimate_is_unbiased(options, fanout):
    data, values = star(5, weight=torch.tensor([1.0, 0, 4, 2, 3])), torch.tensor([3.0, 9, 1, 5, 2])
    loader = NeighborLoader(data, [fanout], [0] * 20_000, batch_size=20_000, **options)
    batch = first(loader)
    estimate = (loader.estimator_weight(batch) * values[batch.e_id]).sum() / 20_000
    exact = (values * (data.weight if options is WEIGHTED else 1)).sum()
    assert abs(estimate / exact - 1) < 0.02


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, WEIGHTED])
@pytest.mark.parametrize("negatives", ["binary", "triplet"])
def test_hidden_edges_do_not_count(options, negatives):
    data = random_graph()
    data.weight[0] = 1e12  # It is hidden, and must not swallow its neighbours' weights.
    loader = LinkNeighborLoader(data, [2, 2], neg_sampling=negatives, batch_size=30, **options)
    batch, edges = first(loader), [tuple(pair) for pair in data.edge_index.t().tolist()]
    hidden = {*edges[:30], *((b, a) for a, b in edges[:30])}
    visible = torch.tensor([pair not in hidden for pair in edges])
    weight = visible * (data.weight if options is WEIGHTED else 1.0)
    expected = torch.zeros(60).index_add(0, data.edge_index[1], weight)
    dst = batch.edge_index[1]
    sums = torch.zeros(batch.num_nodes).index_add(0, dst, loader.estimator_weight(batch))
    assert not hidden & set(pairs_of(batch))
    torch.testing.assert_close(sums[dst], expected[batch.n_id[dst]])


@pytest.mark.parametrize(
    ("options", "message"),
    [({"weight_attr": "weight"}, "replace=True"), ({"subgraph_type": "induced"}, "directional")],
)
def test_samples_without_an_estimator(options, message):
    loader = NeighborLoader(random_graph(), [2], **options)
    with pytest.raises(ValueError, match=message):
        loader.estimator_weight(first(loader))
