from collections import Counter
from itertools import combinations

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from torch_geometric.data import Data

from pyg_sage.datasets import (
    LinkData,
    Pairs,
    cora,
    open_store,
    random_split,
    split_edges,
    two_sided,
    write_store,
)
from tests.graphs import tastes


def pairs(tensor):
    return list(map(tuple, tensor.T.tolist()))


def graph(edges, num_nodes):
    edge_index = torch.tensor(edges, dtype=torch.int64).view(-1, 2).T
    return Data(edge_index=edge_index, num_nodes=num_nodes)


def test_random_split_is_stratified_and_seeded():
    y = torch.tensor([0] * 100 + [7] * 10 + [-1] * 5 + [3])
    masks = random_split(y)
    assert [Counter(y[mask].tolist()) for mask in masks] == [
        {0: 60, 7: 6, 3: 1},
        {0: 20, 7: 2},
        {0: 20, 7: 2},
    ]
    assert torch.equal(sum(masks), (y >= 0).long())
    assert all(map(torch.equal, masks, random_split(y[:, None])))
    assert not torch.equal(masks[0], random_split(y, seed=1)[0])
    assert [int(mask.sum()) for mask in random_split(y[:100], (0.1, 0, 0.3))] == [10, 0, 30]


def test_many_tiny_classes_fill_every_part():
    y = torch.arange(500).repeat(2)
    train, valid, test = random_split(y)
    assert len(y[train].unique()) == 500
    assert 150 < valid.sum() < 250 and 150 < test.sum() < 250
    assert not any(mask.any() for mask in random_split(torch.tensor([-1, -1])))


def test_random_split_refuses_bad_input():
    for y in torch.rand(4), torch.zeros(4, 2, dtype=torch.int64):
        with pytest.raises(ValueError, match="one integer a node"):
            random_split(y)
    for fractions in (0.8, 0.2), (0.8, 0.2, 0.2), (0, 0.5, 0.5), (0.5, -0.1, 0.1):
        with pytest.raises(ValueError, match="fractions must be"):
            random_split(torch.arange(4), fractions)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), min_size=6, max_size=50),
    st.booleans(),
    st.integers(0, 9),
)
def test_held_out_pairs_vanish_with_reverses_and_copies(edges, undirected, seed):
    linked = {frozenset(edge) for edge in edges if edge[0] != edge[1]}
    assume(3 <= len(linked) < 28)
    data = graph(edges, 8)
    data.edge_weight, data.x = torch.arange(len(edges)), torch.eye(8)
    links = split_edges(data, 0.2, 0.3, seed, undirected)
    valid, test = (set(map(frozenset, pairs(part.pos))) for part in (links.valid, links.test))
    assert valid and test and not valid & test and valid | test < linked
    kept = sorted(zip(links.data.edge_weight.tolist(), pairs(links.data.edge_index), strict=True))
    assert kept == [(i, edge) for i, edge in enumerate(edges) if set(edge) not in valid | test]
    assert links.data.x is data.x and pairs(data.edge_index) == edges
    for part, held in (links.valid, valid), (links.test, test):
        expected = {tuple(sorted(e)) if undirected else e for e in edges if set(e) in held}
        assert sorted(pairs(part.pos)) == sorted(expected)
        assert part.neg.shape == part.pos.shape and part.neg.min() >= 0 and part.neg.max() < 8
        assert all(a != b and {a, b} not in linked for a, b in pairs(part.neg))


def test_cora_is_split_85_5_10_whatever_its_form(tmp_path):
    data = cora()
    links = split_edges(data)
    sizes = links.data.num_edges // 2, links.valid.pos.size(1), links.test.pos.size(1)
    assert sizes == (4486, 264, 528) and links.train is None
    assert len({*pairs(links.valid.neg), *pairs(links.test.neg)}) == 264 + 528
    assert not torch.equal(links.test.pos, split_edges(data, seed=1).test.pos)
    data.edge_index = data.edge_index[:, torch.randperm(data.num_edges)]
    write_store(data, tmp_path)
    for other in split_edges(data), split_edges(open_store(tmp_path)):
        assert torch.equal(other.test.pos, links.test.pos)
        assert torch.equal(other.test.neg, links.test.neg)
        assert set(pairs(other.data.edge_index)) == set(pairs(links.data.edge_index))
    assert split_edges(data, test=0).test.neg.shape == (2, 0)


def test_negatives_are_uniform():
    data = graph([(0, 1), (1, 2), (4, 2), (3, 4)], 5)
    counts = Counter(pairs(split_edges(data, seed=seed).test.neg)[0] for seed in range(600))
    assert len(counts) == 6 and min(counts.values()) > 70


def test_dense_and_tiny_graphs():
    clique = list(combinations(range(30), 2))
    assert set(pairs(split_edges(graph(clique[1:], 30)).test.neg)) == {(0, 1)}
    with pytest.raises(ValueError, match="no negative"):
        split_edges(graph(clique, 30))
    for edges in [], [(0, 0)], [(0, 1), (1, 0), (1, 2)]:
        with pytest.raises(ValueError, match="too small to split"):
            split_edges(graph(edges, 3))
    with pytest.raises(ValueError, match="must be fractions"):
        split_edges(graph(clique, 40), valid=0.5, test=0.5)
    with pytest.raises(ValueError, match="node id 29"):
        split_edges(graph(clique, 29))


def test_pairs_checks_its_shapes():
    pos = torch.zeros(2, 3, dtype=torch.int64)
    for arguments in {"neg": pos, "neg_dst": pos.T}, {"neg": pos.T}, {"neg_dst": pos}:
        with pytest.raises(ValueError, match="neg"):
            Pairs(pos, **arguments)
    for ids in pos.float(), pos.bool(), pos.tolist():
        with pytest.raises(ValueError, match="pos must be a tensor of integer node ids"):
            Pairs(ids, pos)
    with pytest.raises(ValueError, match=r"train must have shape \[2, E\]"):
        LinkData(Data(), Pairs(pos, pos), Pairs(pos, pos), pos.T)


def test_attributes_still_match_what_they_describe():
    data = graph(list(combinations(range(8), 2))[::2], 8)
    data.edge_names = [f"{a}-{b}" for a, b in pairs(data.edge_index)]
    data.edge_ends = data.edge_index.clone()
    data.edge_label_index, data.edge_label = data.edge_index.flip(1), torch.arange(14)
    kept = split_edges(data, 0.2, 0.2).data
    assert kept.edge_names == [f"{a}-{b}" for a, b in pairs(kept.edge_index)]
    assert kept.num_edges == 8 and torch.equal(kept.edge_ends, kept.edge_index)
    assert kept.edge_label is data.edge_label and kept.edge_label_index is data.edge_label_index
    with pytest.raises(ValueError, match="train_edge_idx lists edges by position"):
        split_edges(data.update({"train_edge_idx": torch.tensor([3, 5])}))


def pair_set(pairs):
    return set(map(tuple, pairs.t().tolist()))


@pytest.mark.parametrize("by", ["pair", "user", "time"])
def test_users_and_items_are_split_across_the_sides(by):
    pairs = tastes(users=60, items=40, each=10)
    links = split_edges(two_sided(pairs, edge_time=torch.randperm(600)), 0.1, 0.2, by=by)
    linked = pair_set(pairs + torch.tensor([[0], [60]]))
    parts = links.data.edge_index[:, links.data.edge_index[0] < 60], links.valid.pos, links.test.pos
    assert [part.size(1) for part in parts] == [420, 60, 120]
    assert pair_set(torch.cat(parts, 1)) == linked and links.data.is_undirected()
    negatives = torch.cat([links.valid.neg, links.test.neg], 1)
    assert negatives[0].max() < 60 <= negatives[1].min() and not pair_set(negatives) & linked
    if by == "user":
        assert (links.test.pos[0].bincount() == 2).all()


def test_a_split_by_time_keeps_only_the_past():
    edges = [(0, 1, 1), (1, 2, 2), (2, 3, 3), (3, 4, 4), (4, 5, 5), (5, 6, 6), (6, 7, 6), (0, 1, 9)]
    *ends, time = torch.tensor(edges).t()
    data = Data(edge_index=torch.stack(ends), edge_time=time, edge_weight=time * 1.0, num_nodes=8)
    links = split_edges(data, 0.1, 0.1, by="time")
    assert pair_set(links.test.pos) == {(5, 6), (6, 7)} and pair_set(links.valid.pos) == {(4, 5)}
    assert links.data.edge_weight.tolist() == [1, 2, 3, 4] and "edge_time" not in links.data
    for by, message in (
        ("user", "needs data.side"),
        ("time", "needs data.edge_time"),
        ("x", "by must"),
    ):
        with pytest.raises(ValueError, match=message):
            split_edges(links.data, by=by)
