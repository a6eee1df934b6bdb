import pytest
import torch
from torch.testing import assert_close

from pyg_sage.graph import Graph
from pyg_sage.nn import ranking
from pyg_sage.nn.decoders import DistMultDecoder, DotDecoder, MLPDecoder
from pyg_sage.nn.ranking import EmbeddingScorer, best_links


@pytest.mark.parametrize("all_are_candidates", [True, False])
@pytest.mark.parametrize(("size", "k"), [(1, 3), (9, 200), (128, 1), (700, 3), (700, 40)])
def test_it_matches_a_stable_sort_of_all_scores(size, k, all_are_candidates, monkeypatch):
    monkeypatch.setattr(ranking, "_BLOCK_ROWS", 97)
    z, offset = torch.randint(-2, 3, (size, 3)).float(), torch.randint(3, (size,)).float()  # Ties.
    linked = torch.rand(size, size) < 0.2
    linked[0] = True
    known = Graph.from_edges(linked.nonzero().t().flip(0), size, size)
    asked, candidates = torch.randperm(size), torch.arange(0, size, 1 if all_are_candidates else 3)
    blocks = best_links(EmbeddingScorer(DotDecoder(), z, offset), known, asked, candidates, k)
    targets, scores = map(torch.cat, zip(*blocks, strict=True))

    dense = (z @ z.t() + offset + offset[:, None]).masked_fill(linked, -torch.inf)
    dense = dense.fill_diagonal_(-torch.inf)[asked][:, candidates]
    values, places = (part[:, :k] for part in dense.sort(dim=1, descending=True, stable=True))
    width = values.size(1)
    assert targets.shape == scores.shape == (size, k)
    assert torch.equal(scores[:, :width], values) and scores[:, width:].isneginf().all()
    assert torch.equal(targets[:, :width], candidates[places].where(values.isfinite(), -1))


@pytest.mark.parametrize("decoder", [DotDecoder(), DistMultDecoder(6), MLPDecoder(6)], ids=type)
def test_pairs_and_rows_give_the_decoders_scores(decoder, monkeypatch):
    monkeypatch.setattr(ranking, "_CHUNK_VALUES", 100)
    z, offset, ids = torch.randn(11, 6), torch.randn(11), torch.arange(11)
    expected = torch.tensor([[decoder(a, b).item() for b in z] for a in z])
    assert_close(decoder.pairwise(z, z), expected)
    scorer, rows = EmbeddingScorer(decoder, z, offset), torch.empty(11, 11)
    with torch.no_grad():
        scorer.against(ids)(ids, rows)
    assert_close(rows, expected + offset + offset[:, None])
    assert_close(scorer.pairs(ids, ids.expand(11, -1)), rows)
