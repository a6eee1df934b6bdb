import itertools
from collections import Counter

import pytest
import torch
from torch_geometric.sampler import NegativeSampling

from pyg_sage.kernels.cpu.random import alias_table
from pyg_sage.sampling import LinkNeighborLoader, negatives
from tests.sampling.graphs import assert_frequencies, first, graph, pairs_of, random_graph

CLIQUE = list(itertools.permutations(range(4), 2))


pytestmark = pytest.mark.filterwarnings("ignore:a batch of", "ignore:src_weight")


def negative_pairs(data, pairs, mode, amount=1, shared=0, **weights):
    """One batch's negative pairs, and its mask, flattened."""
    settings = NegativeSampling(mode, amount, **weights)
    options = {"neg_sampling": settings, "shared_negatives": shared, "batch_size": 10_000}
    batch = first(LinkNeighborLoader(data, [1], pairs, **options))
    if mode == "binary":
        index = batch.edge_label_index[:, batch.edge_label == 0]
    else:
        dst = batch.dst_neg_index if shared else batch.dst_neg_index.view(len(batch.src_index), -1)
        index = torch.stack(torch.broadcast_tensors(batch.src_index[:, None], dst)).flatten(1)
    return pairs_of(batch, index), batch.neg_mask.flatten().tolist()


def test_only_the_missing_pair_of_a_clique_is_drawn():
    data = graph([edge for edge in CLIQUE if set(edge) != {1, 3}], 4)
    pairs, mask = negative_pairs(data, None, "binary", 100)
    assert set(pairs) == {(1, 3), (3, 1)} and all(mask)


@pytest.mark.parametrize("tries", [2, 64])  # With two tries, the exact draw does much work.
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_allowed_pairs_are_drawn_in_proportion(monkeypatch, tries, weighted, mode):
    monkeypatch.setattr(negatives, "_TRIES", tries)
    monkeypatch.setattr(negatives, "_FIRST_TRIES", 1)
    edges, supervision = [(0, 1), (0, 1), (1, 0), (2, 3), (4, 0), (3, 3)], [(0, 2), (3, 4)]
    src, dst = ([3.0, 1, 0, 2, 5], [1.0, 6, 2, 4, 0.5]) if weighted else ([1] * 5, [1] * 5)
    weights = {"src_weight": torch.tensor(src), "dst_weight": torch.tensor(dst)} if weighted else {}
    pairs, mask = negative_pairs(
        graph(edges, 5), torch.tensor(supervision).t(), mode, 5000, **weights
    )
    counts = Counter(pairs)
    allowed = set(itertools.permutations(range(5), 2)) - {*edges, *supervision}
    assert counts.keys() <= allowed and all(mask)
    for sources in [range(5)] if mode == "binary" else [[0], [3]]:
        group = [(a, b) for a, b in allowed if a in sources]
        assert_frequencies([counts[pair] for pair in group], [src[a] * dst[b] for a, b in group])


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_a_very_unlikely_choice_is_still_found(mode):
    weight = torch.tensor([1e30, 1e30, 1e-30, 0.0])
    weights = {"src_weight": torch.tensor([1.0, 0, 0, 0]), "dst_weight": weight}
    pairs, mask = negative_pairs(graph([(0, 1)], 4), None, mode, 20, **weights)
    assert set(pairs) == {(0, 2)} and all(mask)


def test_without_a_choice_the_mask_says_so():
    data = graph([(0, 1), (0, 2), (0, 3), (1, 2)], 4)
    pairs, mask = negative_pairs(data, None, "triplet", 5)
    assert mask == [src != 0 for src, _ in pairs]
    pairs, mask = negative_pairs(graph(CLIQUE, 4), None, "binary")
    assert len(pairs) == 12 and not any(mask)


@pytest.mark.parametrize("count", [2, 50])
def test_shared_negatives_are_masked(count):
    data, supervision = random_graph(), torch.randint(60, (2, count))
    refused = {tuple(pair) for pair in torch.cat([data.edge_index, supervision], 1).t().tolist()}
    weight = torch.arange(60.0) % 4
    pairs, mask = negative_pairs(data, supervision, "triplet", shared=2_000, dst_weight=weight)
    assert len(pairs) == count * 2_000
    assert mask == [a != b and (a, b) not in refused for a, b in pairs]
    assert_frequencies(torch.tensor([b for _, b in pairs[:2_000]]).bincount(minlength=60), weight)


def test_weights_past_the_limit_of_torch_multinomial():
    weight = torch.zeros(2**24 + 3)
    weight[[5, 2**24 + 1, 2**24 + 2]] = torch.tensor([1.0, 2.0, 5.0])
    distribution = alias_table(weight.double(), len(weight), "cpu").pick
    nodes, counts = distribution(torch.rand(9_000, dtype=torch.float64)).unique(return_counts=True)
    assert nodes.tolist() == [5, 2**24 + 1, 2**24 + 2]
    assert_frequencies(counts, [1, 2, 5])
