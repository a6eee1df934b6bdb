"""Small graphs, and checks of batches against plain Python."""

from collections import Counter

import torch
from scipy.stats import chisquare
from torch_geometric.data import Data, HeteroData


def graph(edges, num_nodes, **attrs):
    edge_index = torch.tensor(edges, dtype=torch.long).view(-1, 2).t().contiguous()
    return Data(x=torch.arange(float(num_nodes))[:, None], edge_index=edge_index, **attrs)


def random_graph(num_nodes=60, num_edges=400, seed=0):
    """Directed, with parallel edges, self-loops, skewed degrees and nodes without neighbours."""
    rng = torch.Generator().manual_seed(seed)
    src = torch.randint(num_nodes, (num_edges,), generator=rng)
    dst = (torch.rand(num_edges, generator=rng) ** 2 * (num_nodes - 3)).long()
    return Data(
        x=torch.randn(num_nodes, 5, generator=rng),
        y=torch.arange(num_nodes),
        edge_index=torch.stack([src, dst]),
        edge_attr=torch.randn(num_edges, 2, generator=rng),
        weight=torch.rand(num_edges, generator=rng) + 0.1,
    )


def star(degree, **attrs):
    """Edge i runs from node i + 1 to node 0."""
    edge_index = torch.stack([torch.arange(degree) + 1, torch.zeros(degree, dtype=torch.long)])
    return Data(edge_index=edge_index, num_nodes=degree + 1, **attrs)


def first(loader):
    return next(iter(loader))


def pairs_of(batch, index=None):
    """A batch's edges, or other pairs of its rows, in the ids of the whole graph."""
    index = batch.edge_index if index is None else index
    return [tuple(pair) for pair in batch.n_id[index].t().tolist()]


def assert_same(a, b):
    assert type(a) is type(b) and set(a.keys()) == set(b.keys())
    if isinstance(a, HeteroData):
        assert set(a.to_dict()) == set(b.to_dict())
        for kind in a.node_types + a.edge_types:
            assert_same(a[kind], b[kind])
        a, b = a.stores[0], b.stores[0]
    for key, value in a.items():
        if isinstance(value, torch.Tensor):
            torch.testing.assert_close(value.cpu(), b[key].cpu(), rtol=0, atol=0, msg=key)
        else:
            assert value == b[key], key


def assert_same_epoch(a, b):
    for one, other in zip(a, b, strict=True):
        assert_same(one, other)


def assert_frequencies(counts, weights):
    counts, weights = (torch.as_tensor(v, dtype=torch.float64) for v in (counts, weights))
    assert not counts[weights == 0].any()
    counts, weights = counts[weights > 0], weights[weights > 0]
    assert chisquare(counts, weights / weights.sum() * counts.sum()).pvalue > 1e-4


def assert_sampled(batch, data, fanouts, replace=False, hidden=()):
    """The batch is a correct directional sample of `data` without the pairs `hidden`."""
    edges = [tuple(pair) for pair in data.edge_index.t().tolist()]
    assert pairs_of(batch) == [edges[e] for e in batch.e_id.tolist()]
    assert not set(pairs_of(batch)) & set(hidden)
    assert torch.equal(batch.x, data.x[batch.n_id])
    nodes, counts = batch.num_sampled_nodes, batch.num_sampled_edges
    assert sum(nodes) == len(batch.n_id) and sum(counts) == len(batch.e_id)
    degree = Counter(dst for src, dst in edges if (src, dst) not in hidden)
    src, dst = batch.edge_index.tolist()
    assert dst == sorted(dst)
    for hop, fanout in enumerate(fanouts):
        start, stop, at = sum(nodes[:hop]), sum(nodes[: hop + 1]), sum(counts[:hop])
        for row in range(start, stop):
            have = degree[int(batch.n_id[row])]
            count = have if fanout < 0 or not have else fanout if replace else min(fanout, have)
            assert dst[at : at + count] == [row] * count
            if fanout < 0 or not replace:
                assert len(set(batch.e_id[at : at + count].tolist())) == count
            at += count
        assert at == sum(counts[: hop + 1])
        new = [row for row in dict.fromkeys(src[sum(counts[:hop]) : at]) if row >= stop]
        assert new == list(range(stop, stop + nodes[hop + 1]))
    if batch.batch is None:
        seeds, others = batch.n_id[: nodes[0]].tolist(), batch.n_id[nodes[0] :].tolist()
        assert len(set(others)) == len(others) and not set(others) & set(seeds)
    else:
        assert torch.equal(*batch.batch[batch.edge_index])
