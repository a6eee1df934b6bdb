import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import BaseSampler, NegativeSampling, SamplerOutput

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.typed import EDGES
from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import (
    assert_frequencies,
    assert_same_epoch,
    assert_sampled,
    first,
    graph,
    pairs_of,
    random_graph,
    star,
)

pytestmark = pytest.mark.filterwarnings("ignore:a batch of")
TRIANGLE = [(0, 1), (0, 1), (1, 0), (1, 2), (2, 1), (0, 2), (2, 0)]
TARGET = torch.tensor([[0], [1]])


@pytest.mark.parametrize("subgraph_type", ["directional", "induced", "bidirectional"])
@pytest.mark.parametrize(
    ("options", "hidden"),
    [({}, {(0, 1), (1, 0)}), ({"exclude": "self"}, {(0, 1)}), ({"exclude": None}, set())],
)
def test_the_target_is_hidden_in_a_triangle(subgraph_type, options, hidden):
    arguments = graph(TRIANGLE, 3), [-1, -1, -1], TARGET
    if subgraph_type == "bidirectional" and len(hidden) == 1:
        with pytest.raises(ValueError, match="bidirectional"):
            LinkNeighborLoader(*arguments, subgraph_type=subgraph_type, **options)
    else:
        batch = first(LinkNeighborLoader(*arguments, subgraph_type=subgraph_type, **options))
        assert set(pairs_of(batch)) == set(TRIANGLE) - hidden


@pytest.mark.parametrize("weight_attr", [None, "w"])
def test_exclusion_comes_before_the_draw(weight_attr):
    data = star(3, w=torch.tensor([1.0, 9.0, 1.0]))
    loader = LinkNeighborLoader(
        data, [2], torch.tensor([[2] * 20, [0] * 20]), weight_attr=weight_attr
    )
    for batch in loader:
        assert sorted(pairs_of(batch)) == [(1, 0), (3, 0)]


@pytest.mark.parametrize("weight_attr", [None, "w"])
@pytest.mark.parametrize("replace", [False, True])
def test_the_other_neighbours_keep_their_chances(weight_attr, replace):
    data = star(7, w=torch.arange(7.0))
    pairs = torch.tensor([[1, 4, 5], [0, 0, 0]]).repeat(1, 2_000)
    options = {"weight_attr": weight_attr, "replace": replace, "disjoint": True}
    batch = first(LinkNeighborLoader(data, [1], pairs, batch_size=6_000, **options))
    expected = [0, 1, 2, 0, 0, 5, 6] if weight_attr else [0, 1, 1, 0, 0, 1, 1]
    assert_frequencies(batch.e_id.bincount(), expected)


PAIRS = st.tuples(st.integers(0, 6), st.integers(0, 6))


@settings(max_examples=250)
@given(
    edges=st.lists(PAIRS, max_size=40),
    targets=st.lists(PAIRS, min_size=1, max_size=6),
    fanouts=st.lists(st.integers(-1, 3), min_size=1, max_size=3),
    exclude=st.sampled_from(["reverse", "self"]),
    mode=st.sampled_from(["directional", "disjoint", "induced", "bidirectional"]),
    weight_attr=st.sampled_from([None, "edge_weight"]),
    replace=st.booleans(),
    neg_sampling=st.sampled_from([None, "binary", "triplet"]),
)
def test_no_excluded_pair_ever_appears(edges, targets, fanouts, exclude, mode, **options):
    edges = edges + targets[::2] + [(b, a) for a, b in targets[:3]]
    data = graph(edges, 7, edge_weight=torch.arange(len(edges)) + 1.0)
    exclude = "reverse" if mode == "bidirectional" else exclude
    options |= {"disjoint": True} if mode == "disjoint" else {"subgraph_type": mode}
    pairs = torch.tensor(targets).t()
    for batch in LinkNeighborLoader(data, fanouts, pairs, exclude=exclude, batch_size=4, **options):
        hidden = {targets[i] for i in batch.input_id.tolist()}
        if exclude == "reverse":
            hidden |= {(b, a) for a, b in hidden}
        assert not hidden & set(pairs_of(batch))
        if mode == "induced":
            nodes = set(batch.n_id.tolist())
            among = [edge for edge in edges if set(edge) <= nodes and edge not in hidden]
            assert sorted(pairs_of(batch)) == sorted(among)
        elif mode != "bidirectional":
            assert_sampled(batch, data, fanouts, options["replace"], hidden)


def test_hop_counts_still_trim_after_exclusion():
    model = GraphSAGE(5, 8, 2)
    batch = first(LinkNeighborLoader(random_graph(), [3, 2], batch_size=9, neg_sampling="binary"))
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    trimmed = model(batch.x, batch.edge_index, None, None, None, None, *counts)
    rows = batch.edge_label_index
    torch.testing.assert_close(trimmed[rows], model(batch.x, batch.edge_index)[rows])


@pytest.mark.parametrize("disjoint", [False, True])
def test_labels_and_pairs_follow_pygs_conventions(disjoint):
    data = random_graph()
    label = torch.arange(400) % 3
    options = {"batch_size": 5, "shuffle": True, "disjoint": disjoint}
    batch = first(LinkNeighborLoader(data, [2], edge_label=label, **options))
    assert torch.equal(batch.n_id[batch.edge_label_index], data.edge_index[:, batch.input_id])
    assert torch.equal(batch.edge_label, label[batch.input_id])
    batch = first(
        LinkNeighborLoader(data, [2], edge_label=label, neg_sampling_ratio=0.5, **options)
    )
    assert batch.edge_label.tolist() == [*(label[batch.input_id] + 1).tolist(), 0, 0, 0]
    positives = batch.n_id[batch.edge_label_index[:, :5]]
    assert torch.equal(positives, data.edge_index[:, batch.input_id])
    batch = first(LinkNeighborLoader(data, [2], neg_sampling="binary", **options))
    assert batch.edge_label.tolist() == [1.0] * 5 + [0.0] * 5
    triplet = NegativeSampling("triplet", 3)
    batch = first(LinkNeighborLoader(data, [2], neg_sampling=triplet, **options))
    positives = batch.n_id[torch.stack([batch.src_index, batch.dst_pos_index])]
    assert torch.equal(positives, data.edge_index[:, batch.input_id])
    assert batch.dst_neg_index.shape == batch.neg_mask.shape == (5, 3)
    if disjoint:
        assert (batch.batch[batch.dst_neg_index] == torch.arange(5)[:, None]).all()


@pytest.mark.parametrize("form", ["compressed", "sorted", "adj_t"])
def test_all_edges_are_the_default_pairs(form):
    data = random_graph()
    edge_index, adjacency = data.edge_index, Graph.of(data)
    if form == "adj_t":
        data.adj_t = torch.sparse_coo_tensor(edge_index.flip(0), data.weight, (60, 60)).coalesce()
        edge_index, data.edge_index = data.adj_t.indices().flip(0), None
        del data.edge_attr  # Parallel edges were merged.
    else:
        data = CompressedData(adjacency=adjacency.sort_rows() if form == "sorted" else adjacency)
    label, seen = torch.arange(edge_index.size(1)), []
    loader = LinkNeighborLoader(data, [2], edge_label=label, batch_size=64, shuffle=True)
    for batch in loader:
        assert torch.equal(batch.n_id[batch.edge_label_index], edge_index[:, batch.input_id])
        assert torch.equal(batch.edge_label, batch.input_id)
        seen += batch.input_id.tolist()
    assert sorted(seen) == label.tolist()
    if form == "sorted":
        assert loader.link_sampler.graphs[EDGES].src is data.adjacency.src


@pytest.mark.parametrize("neg_sampling", [None, "binary", "triplet"])
@pytest.mark.parametrize("subgraph_type", ["directional", "induced", "bidirectional"])
def test_no_pairs(neg_sampling, subgraph_type):
    options = {"neg_sampling": neg_sampling, "subgraph_type": subgraph_type}
    loader = LinkNeighborLoader(graph(TRIANGLE, 3), [2], TARGET[:, :0], **options)
    assert list(loader) == [] and loader([]).num_nodes == 0


def test_threads_and_workers_change_nothing(set_threads):
    data, epochs = random_graph(5_000, 60_000), []
    for threads, num_workers in (1, 0), (2, 0), (2, 1):
        set_threads(threads)
        torch.manual_seed(1)
        options = {"neg_sampling": "binary", "shuffle": True, "num_workers": num_workers}
        epochs.append(list(LinkNeighborLoader(data, [9, 9], batch_size=30_000, **options)))
    assert_same_epoch(epochs[0], epochs[1])
    assert_same_epoch(epochs[0], epochs[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_label_index": torch.tensor([[0], [3]])}, "edge_label_index holds node id 3"),
        ({"edge_label_index": torch.tensor([[-1], [0]])}, "edge_label_index holds node id -1"),
        ({"edge_label_index": torch.zeros(2, 1)}, "integer node ids"),
        ({"edge_label_index": torch.zeros(3, 2, dtype=torch.long)}, r"shape \[2, E\]"),
        ({"edge_label": torch.ones(2)}, "2 rows for 7 pairs"),
        ({"exclude": "both"}, "exclude must be"),
        ({"neg_sampling": "triplet", "neg_sampling_ratio": 2}, "pass one of them"),
        ({"neg_sampling": NegativeSampling("triplet", 2), "shared_negatives": 4}, "amount"),
        ({"edge_label_time": torch.ones(7)}, "time_attr"),
        ({"shared_negatives": 4}, "needs neg_sampling='triplet'"),
        ({"shared_negatives": 4, "neg_sampling": "triplet", "disjoint": True}, "disjoint=False"),
        ({"shared_negatives": -1, "neg_sampling": "triplet"}, "must be a count"),
        ({"neg_sampling": {"mode": "triplet", "dst_weight": torch.ones(2)}}, r"shape \[3\]"),
        ({"neg_sampling": {"mode": "binary", "src_weight": torch.zeros(3)}}, "zero for every"),
        ({"neg_sampling": {"mode": "binary", "dst_weight": -torch.ones(3)}}, "not negative"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        LinkNeighborLoader(graph(TRIANGLE, 3), [2], **options)


def test_a_foreign_sampler_is_never_used_without_the_exclusion_asked_for():
    class Foreign(BaseSampler):
        def sample_from_nodes(self, index):
            raise NotImplementedError

        def sample_from_edges(self, index, neg_sampling=None):
            none, rows = index.row[:0], torch.tensor([[1], [0]])
            metadata = index.input_id, rows, None, None
            nodes = torch.cat([index.col, index.row])
            return SamplerOutput(nodes, none, none, none, metadata=metadata)

    arguments = graph(TRIANGLE, 3), [1], TARGET
    with pytest.raises(ValueError, match=r"neighbor_sampler.*exclude=None"):
        LinkNeighborLoader(*arguments, neighbor_sampler=Foreign())
    batch = first(LinkNeighborLoader(*arguments, neighbor_sampler=Foreign(), exclude=None))
    assert batch.n_id.tolist() == [1, 0]


@pytest.mark.parametrize("ratio", [0.5, 1, 1.3, 2])
def test_both_ends_of_a_disjoint_pair_share_a_subgraph(ratio):
    options = {"disjoint": True, "neg_sampling_ratio": ratio, "batch_size": 4}
    batch = first(LinkNeighborLoader(random_graph(), [2], **options))
    src, dst = batch.batch[batch.edge_label_index].tolist()
    assert src == dst == [i % 4 for i in range(len(src))]


def test_a_triplets_source_weights_are_not_passed_over_in_silence():
    with pytest.warns(UserWarning, match="src_weight"):
        negatives = NegativeSampling("triplet", src_weight=torch.ones(3))
        LinkNeighborLoader(graph(TRIANGLE, 3), [2], neg_sampling=negatives)


def test_a_node_loaders_sampler_serves_links():
    data = graph(TRIANGLE[::-1], 3)
    sampler = NeighborLoader(data, [-1, -1]).node_sampler
    batch = first(LinkNeighborLoader(data, [-1, -1], TARGET, neighbor_sampler=sampler))
    assert set(pairs_of(batch)) == set(TRIANGLE) - {(0, 1), (1, 0)}


@pytest.mark.parametrize("convert", [torch.Tensor.numpy, torch.Tensor.tolist])
def test_labels_may_be_an_array_or_a_list(convert):
    data, labels = random_graph(), torch.tensor([2, 0, 1])
    loader = LinkNeighborLoader(data, [2], data.edge_index[:, :3], convert(labels), batch_size=3)
    assert torch.equal(first(loader).edge_label, labels)


def test_a_pair_of_tensors_is_no_remote_store():
    data = random_graph()
    for kind in NeighborLoader, LinkNeighborLoader:
        with pytest.raises(ValueError, match="data must be one graph, not tuple"):
            kind((data.x, data.edge_index), [2])
