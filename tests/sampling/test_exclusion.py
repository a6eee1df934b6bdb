import warnings

import pytest
import torch
from torch_geometric.transforms import RandomLinkSplit

from pyg_sage import LinkNeighborLoader
from tests.sampling.graphs import first, graph, pairs_of, random_graph

RING = [(i, (i + 1) % 12) for i in range(12)]
EDGES, ABSENT = RING[:3], [(0, 5), (2, 8)]
REVERSED = [(b, a) for a, b in EDGES]


@pytest.mark.parametrize(
    ("pairs", "label", "negatives", "expected"),
    [
        (None, None, None, "reverse"),
        (None, [0, 1, 2] * 4, None, None),
        (None, [0, 1, 2] * 4, "binary", "reverse"),
        (EDGES, None, None, "reverse"),
        (EDGES, None, "triplet", "reverse"),
        (EDGES, [0, 1, 1], None, None),
        (EDGES, [4.5, 1.0, 3.0], None, None),
        (REVERSED, None, None, "reverse"),
        (EDGES + REVERSED, [1, 1, 1, 0, 0, 0], None, "reverse"),
        (EDGES + ABSENT, [1, 1, 1, 0, 0], None, "reverse"),
        (EDGES + ABSENT, [1, 1, 1, 0, 0], "binary", "reverse"),
        (EDGES + ABSENT, [1, 2, -1, -1, -1], None, "reverse"),
        (EDGES + ABSENT, [0, 1, 0, 2, 2], None, "reverse"),
        (EDGES + ABSENT, [[0, 1], [1, 0], [1, 1], [0, 0], [0, 0]], None, "reverse"),
        (EDGES + ABSENT, [1, 1, 0, 1, 0], None, None),
        (EDGES + ABSENT, [1, 1, 1, 1, 1], None, None),
        (EDGES + ABSENT, None, "binary", None),
        (ABSENT, [1, 0], None, None),
    ],
)
def test_pairs_are_hidden_where_being_an_edge_gives_the_label_away(
    pairs, label, negatives, expected
):
    index = None if pairs is None else torch.tensor(pairs).t()
    label = None if label is None else torch.tensor(label)
    loader = LinkNeighborLoader(graph(RING, 12), [-1], index, label, neg_sampling=negatives)
    assert loader.exclude == expected
    if pairs != ABSENT:
        assert (RING[0] in pairs_of(first(loader))) == (expected is None)


def test_edge_classification_finds_its_seed_edges():
    data = random_graph()
    for batch in LinkNeighborLoader(data, [-1], data.edge_index, torch.ones(400), batch_size=50):
        assert torch.isin(batch.input_id, batch.e_id).all()


def test_only_the_training_part_of_a_link_split_hides():
    data = graph(torch.combinations(torch.arange(30))[::4].tolist(), 30)
    parts = RandomLinkSplit()(data)
    loaders = (LinkNeighborLoader(p, [2], p.edge_label_index, p.edge_label) for p in parts)
    assert [loader.exclude for loader in loaders] == ["reverse", None, None]


@pytest.mark.parametrize(
    ("options", "count"),
    [({"batch_size": 7}, 1), ({"batch_size": 6}, 0), ({"batch_size": 12, "exclude": None}, 0)],
)
def test_one_warning_when_most_of_the_graph_is_hidden(options, count):
    loader = LinkNeighborLoader(graph(RING, 12), [2], **options)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        list(loader), list(loader), loader(range(options["batch_size"]))
    messages = [str(warning.message) for warning in caught]
    assert sum("batch_size" in text and "exclude" in text for text in messages) == count
