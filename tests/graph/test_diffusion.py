import pytest
import torch
from torch.testing import assert_close

from pyg_sage.graph import diffusion
from pyg_sage.training.model.graphs import compress
from tests.graphs import communities


@pytest.mark.parametrize(("smallest", "error"), [(0, 1e-6), (1e-3, 3e-3)])
def test_the_diffusion_is_the_mean_of_the_powers(monkeypatch, smallest, error):
    monkeypatch.setattr(diffusion, "_SMALLEST", smallest)
    monkeypatch.setattr(diffusion, "_ROWS_AT_ONCE", 7)
    data = communities(30)
    data.edge_weight = torch.rand(data.num_edges, generator=torch.Generator().manual_seed(0))
    matrix = torch.eye(30).index_put((*data.edge_index.flip(0),), data.edge_weight)
    step = matrix / torch.outer(matrix.sum(1), matrix.sum(1)).sqrt()
    out = diffusion.diffused(compress(data), 3)
    found = torch.zeros(30, 30).index_put((*out.adjacency.edge_index().flip(0),), out.edge_weight)
    assert_close(found, sum(step.matrix_power(k) for k in range(4)) / 4, atol=error, rtol=0)
