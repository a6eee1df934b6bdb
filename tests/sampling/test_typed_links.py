"""Link batches of a graph with types."""

from collections import Counter
from itertools import product

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NegativeSampling
from torch_geometric.transforms import RandomLinkSplit

from pyg_sage import LinkNeighborLoader
from tests.sampling.graphs import assert_frequencies, first
from tests.sampling.typed import (
    BUYS,
    FOLLOWS,
    SOLD,
    VIEWS,
    assert_drawn,
    copies,
    links_of,
    shop,
    visible,
)


def backwards(pairs):
    return [pair[::-1] for pair in pairs]


def drawn_pairs(batch, kind):
    src, dst = batch[kind].edge_index
    return set(
        zip(batch[kind[0]].n_id[src].tolist(), batch[kind[2]].n_id[dst].tolist(), strict=True)
    )


@pytest.mark.parametrize("exclude", ["auto", "self", None])
@pytest.mark.parametrize("negatives", [None, "binary", NegativeSampling("triplet", 2)])
@pytest.mark.parametrize(("kind", "reverse"), [(BUYS, SOLD), (SOLD, BUYS), (FOLLOWS, FOLLOWS)])
def test_links_are_hidden_and_the_rest_is_drawn_in_full(kind, reverse, negatives, exclude):
    data = shop()
    options = {"neg_sampling": negatives, "exclude": exclude, "batch_size": 9, "shuffle": True}
    batch = first(LinkNeighborLoader(data, [3, 2], kind, **options))
    positives, _ = links_of(batch, kind)
    assert positives == list(map(tuple, data[kind].edge_index.t()[batch[kind].input_id].tolist()))
    hidden = copies(data, kind, positives) if exclude else set()
    if exclude == "auto":
        hidden |= copies(data, reverse, backwards(positives))
    assert_drawn(batch, data, dict.fromkeys(data.edge_types, (3, 2)), hidden=hidden)


@pytest.mark.parametrize("options", [{"disjoint": True}, {"subgraph_type": "induced"}], ids=str)
def test_links_are_hidden_in_other_subgraphs(options):
    for exclude in "auto", None:
        loader = LinkNeighborLoader(
            shop(), [-1, -1], BUYS, batch_size=5, exclude=exclude, **options
        )
        batch = first(loader)
        links = set(links_of(batch, BUYS)[0])
        for seen in drawn_pairs(batch, BUYS), set(backwards(drawn_pairs(batch, SOLD))):
            assert seen & links == (set() if exclude else links) and seen - links


@pytest.mark.filterwarnings("ignore:a batch of")
@pytest.mark.parametrize(
    ("mirror", "options", "hides"),
    [
        (True, {}, True),
        (False, {}, False),
        (False, {"rev_edge_type": ("b", "back", "a")}, True),
        (False, {"rev_edge_type": "back"}, True),
        (False, {"subgraph_type": "bidirectional"}, True),
    ],
)
def test_a_reverse_under_another_name(mirror, options, hides):
    data, kind = HeteroData(a={"num_nodes": 2}, b={"num_nodes": 3}), ("a", "forth", "b")
    data[kind].edge_index = torch.tensor([[0, 1, 0], [2, 2, 1]])
    data["b", "back", "a"].edge_index = torch.tensor([[1, 2, 2 if mirror else 0], [0, 0, 1]])
    batch = LinkNeighborLoader(data, [-1], kind, **options)([0])
    assert (0, 2) not in drawn_pairs(batch, kind)
    assert drawn_pairs(batch, ("b", "back", "a")) & {(1, 0), (2, 0)} == {(1, 0), (2 - hides, 0)}


def test_a_reverse_within_one_node_type():
    data, reverse = shop(), ("user", "rev_follows", "user")
    data[reverse].edge_index, data[reverse].w = data[FOLLOWS].edge_index.flip(0), data[FOLLOWS].w
    batch = first(LinkNeighborLoader(data, [-1], FOLLOWS, batch_size=8))
    links = links_of(batch, FOLLOWS)[0]
    hidden = {
        e for kind in (FOLLOWS, reverse) for e in copies(data, kind, links + backwards(links))
    }
    assert_drawn(batch, data, dict.fromkeys(data.edge_types, (-1,)), hidden=hidden)


def test_auto_hides_only_the_training_part_of_a_split():
    data = shop()
    data[BUYS].edge_index = data[BUYS].edge_index.unique(dim=1)
    data[SOLD].edge_index = data[BUYS].edge_index.flip(0)
    del data[BUYS].w, data[SOLD].w
    found = []
    for part in RandomLinkSplit(0.2, 0.2, edge_types=BUYS, rev_edge_types=SOLD)(data):
        pairs, label = part[BUYS].edge_label_index, part[BUYS].edge_label
        loader = LinkNeighborLoader(part, [2], (BUYS, pairs), label, batch_size=3)
        assert torch.equal(first(loader)[BUYS].edge_label, label[:3])
        found.append(loader.exclude)
    assert found == ["reverse", None, None]
    assert LinkNeighborLoader(shop(), [2], BUYS, torch.arange(70)).exclude is None


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("rare", [False, True])
def test_negatives_are_the_non_edges_between_the_right_types(mode, rare):
    """Equal ids are no self pair here. With `rare`, rejection fails and the exact draw runs."""
    data, kind = HeteroData(a={"num_nodes": 3}, b={"num_nodes": 5}), ("a", "to", "b")
    data[kind].edge_index = torch.tensor([[0, 1, 2, 0], [4, 4, 4, 1]])
    weight = [1, 2, 0, 3, 1e6 if rare else 1]
    negatives = NegativeSampling(mode, 2_000, dst_weight=torch.tensor(weight))
    pairs = kind, torch.tensor([[0, 1, 2], [1, 3, 4]])
    batch = LinkNeighborLoader(data, [], pairs, neg_sampling=negatives, exclude=None)([0, 1, 2])
    counts, taken = Counter(links_of(batch, kind)[1]), {(0, 4), (1, 4), (2, 4), (0, 1), (1, 3)}
    assert batch[kind].neg_mask.all()
    for sources in [range(3)] if mode == "binary" else [[0], [1], [2]]:
        cells = list(product(sources, range(5)))
        assert_frequencies(
            [counts[c] for c in cells], [weight[c[1]] * (c not in taken) for c in cells]
        )


def test_shared_negatives():
    data = shop()
    batch = LinkNeighborLoader(data, [1], BUYS, neg_sampling="triplet", shared_negatives=60)(
        range(20)
    )
    src = batch["user"].n_id[batch["user"].src_index].tolist()
    dst = batch["item"].n_id[batch["item"].dst_neg_index].tolist()
    edges = data[BUYS].edge_index.t().tolist()
    assert batch[BUYS].neg_mask.tolist() == [[[u, v] not in edges for v in dst] for u in src]


@pytest.mark.parametrize(
    "negatives", [NegativeSampling("binary", 1.3), NegativeSampling("triplet", 2)]
)
def test_a_disjoint_pair_and_its_negatives_share_a_subgraph(negatives):
    batch = LinkNeighborLoader(shop(), [2], BUYS, neg_sampling=negatives, disjoint=True)(range(4))
    for kind in "user", "item":
        trees = batch[kind].batch[: batch[kind].num_sampled_nodes[0]].tolist()
        assert trees == [i % 4 for i in range(len(trees))]
    for (src, _, dst), (u, v) in batch.edge_index_dict.items():
        assert torch.equal(batch[src].batch[u], batch[dst].batch[v])


@pytest.mark.parametrize("listed", [False, True])
def test_pairs_of_a_type_without_edges(listed):
    data, kind = shop(), ("user", "wants", "tag")
    pairs = torch.tensor([[22, 1], [4, 4]])
    if listed:
        data[kind].edge_label_index = pairs
    loader = LinkNeighborLoader(data, [2], (kind, pairs), neg_sampling_ratio=200)
    positives, negatives = links_of(loader([0, 1]), kind)
    assert positives == [(22, 4), (1, 4)] and not set(positives) & set(negatives)
    assert loader.exclude is None and (kind in data.edge_types) == listed


def test_estimator_weights_leave_hidden_links_out():
    data = shop()
    loader = LinkNeighborLoader(data, [1], BUYS, neg_sampling="triplet")
    batch = loader(range(9))
    hidden = copies(data, SOLD, backwards(links_of(batch, BUYS)[0]))
    targets = batch["user"].n_id[batch[SOLD].edge_index[1]].tolist()
    degrees = [len(visible(data, SOLD, node, hidden=hidden)) for node in targets]
    assert loader.estimator_weight(batch)[SOLD].tolist() == degrees


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": None}, "one of the edge types"),
        ({"edge_label_index": ("user", "item")}, "does not name one"),
        ({"edge_label_index": ("user", "sells", "item")}, "no such edges"),
        ({"edge_label_index": (BUYS, torch.tensor([[22], [17]]))}, "id 17, but there are 17"),
        ({"edge_label_index": (("user", "to", "cat"), torch.tensor([[0], [0]]))}, "'cat' nodes"),
        ({"rev_edge_type": VIEWS}, "rev_edge_type must be one of"),
        ({"rev_edge_type": SOLD, "exclude": None}, "rev_edge_type needs"),
        ({"neg_sampling": {"mode": "triplet", "dst_weight": torch.ones(23)}}, r"shape \[17\]"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        LinkNeighborLoader(shop(), [1], **{"edge_label_index": BUYS, **options})
