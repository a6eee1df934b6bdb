import pytest
import torch

from pyg_sage.graph import Graph
from pyg_sage.nn import ranking
from pyg_sage.nn.decoders import DotDecoder


@pytest.mark.parametrize(("size", "k"), [(1, 3), (9, 20), (128, 1), (700, 3), (700, 40)])
def test_it_matches_a_stable_sort_of_all_scores(size, k, monkeypatch):
    monkeypatch.setattr(ranking, "_BLOCK_ROWS", 97)
    generator = torch.Generator().manual_seed(size)
    z = torch.randint(-2, 3, (size, 3), generator=generator).float()  # Ties everywhere.
    linked = torch.rand(size, size, generator=generator) < 0.2
    linked[0] = True
    known = Graph.from_edges(linked.nonzero().t().flip(0), size, size)
    asked = torch.randperm(size, generator=generator)
    sources, targets, scores = map(
        torch.cat, zip(*ranking.best_links(DotDecoder(), z, known, asked, k), strict=True)
    )

    dense = (z @ z.t()).masked_fill(linked, -torch.inf).fill_diagonal_(-torch.inf)[asked]
    expected = dense.sort(dim=1, descending=True, stable=True)
    assert torch.equal(sources, asked) and torch.equal(scores, expected.values[:, :k])
    assert torch.equal(targets[scores.isfinite()], expected.indices[:, :k][scores.isfinite()])
