import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_sage.graph import diffusion
from pyg_sage.training.model.graphs import compress
from tests.graphs import communities


@pytest.mark.parametrize(("smallest", "error"), [(0, 1e-6), (1e-3, 3e-3)])
def test_the_diffusion_is_the_mean_of_the_powers(monkeypatch, smallest, error):
    monkeypatch.setattr(diffusion, "_SMALLEST", smallest)
    monkeypatch.setattr(diffusion, "_SMALLEST_PUSH", smallest / 10)
    monkeypatch.setattr(diffusion, "_ROWS_AT_ONCE", 7)
    data = communities(30)
    data.edge_weight = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
    matrix = torch.eye(30).index_put((*data.edge_index.flip(0),), data.edge_weight)
    step = matrix / torch.outer(matrix.sum(1), matrix.sum(1)).sqrt()
    out = diffusion.diffused(compress(data), 3)
    found = torch.zeros(30, 30).index_put((*out.adjacency.edge_index().flip(0),), out.edge_weight)
    assert_close(found, sum(step.matrix_power(k) for k in range(4)) / 4, atol=error, rtol=0)


def star(nodes):
    return torch.stack([torch.zeros(nodes - 1, dtype=torch.long), torch.arange(1, nodes)])


def ring(nodes, degree):
    first = torch.arange(nodes).repeat_interleave(degree // 2)
    return torch.stack([first, (first + 1 + torch.arange(len(first)) % (degree // 2)) % nodes])


@pytest.mark.parametrize("edges", [star(20_000), ring(1000, 360)])
def test_hubs_and_dense_graphs_keep_their_edges_and_weight_at_a_bounded_cost(edges, monkeypatch):
    nodes, at_least, sizes = int(edges.max()) + 1, diffusion._at_least, []
    edges = to_undirected(edges)
    monkeypatch.setattr(diffusion, "_at_least", lambda m, v: sizes.append(m.nnz) or at_least(m, v))
    out = diffusion.diffused(compress(Data(edge_index=edges, num_nodes=nodes)), 8)
    assert max(sizes) < 2 * (edges.size(1) + nodes)
    found = out.adjacency.edge_index()
    assert torch.isin(edges[0] * nodes + edges[1], found[0] * nodes + found[1]).all()

    scale = (edges[1].bincount().double() + 1).rsqrt()
    powers = [torch.ones(nodes, dtype=torch.float64)]
    for _ in range(8):
        sent = scale * powers[-1]
        powers.append(scale * sent.index_add(0, edges[1], sent[edges[0]]))
    sums = found[1].bincount(out.edge_weight.double())
    assert_close(sums, torch.stack(powers).mean(0), rtol=1e-3, atol=0)
