import copy
import itertools
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.typed import EDGES
from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader, requests
from tests.sampling.graphs import (
    assert_frequencies,
    assert_same,
    assert_same_epoch,
    assert_sampled,
    first,
    graph,
    pairs_of,
    random_graph,
    star,
)


def epoch(data, fanouts=(3, 2), **kwargs):
    torch.manual_seed(1)
    return list(NeighborLoader(data, fanouts, **{"batch_size": 16, "shuffle": True, **kwargs}))


def draws(data, fanout, times, **kwargs):
    """The edge ids of `times` separate draws for node 0, one row each."""
    seeds = torch.zeros(times, dtype=torch.long)
    loader = NeighborLoader(data, [fanout], seeds, batch_size=times, **kwargs)
    return first(loader).e_id.view(times, -1)


@pytest.mark.parametrize("fanouts", [[3, 2], [-1, -1], [0, 2], [2, 0, 2], [1000], [2, -1, 1], []])
@pytest.mark.parametrize("replace", [False, True])
@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"weight_attr": "weight"}])
def test_batches_are_samples_of_the_graph(fanouts, replace, options):
    data, seeds = random_graph(), torch.tensor([5, 0, 59, 5, 17, 30, 1])
    for batch in epoch(data, fanouts, input_nodes=seeds, batch_size=4, replace=replace, **options):
        assert_sampled(batch, data, fanouts, replace)
        assert torch.equal(batch.n_id[: batch.batch_size], seeds[batch.input_id])
        assert torch.equal(batch.edge_attr, data.edge_attr[batch.e_id])
        if "disjoint" in options:
            rows = list(zip(batch.batch.tolist(), batch.n_id.tolist(), strict=True))
            assert len(set(rows)) == len(rows)
            assert batch.batch[: batch.batch_size].tolist() == list(range(batch.batch_size))


def test_repeated_seeds_each_get_the_whole_graph_output():
    data, model = graph([(2, 1)], 3), GraphSAGE(1, 4, 2)
    for seeds in [0, 0, 1], [1, 1, 2]:
        batch = first(NeighborLoader(data, [-1, -1], seeds, batch_size=3))
        assert pairs_of(batch) == [(2, 1)] * seeds.count(1)
        expected = model(data.x, data.edge_index)[seeds]
        torch.testing.assert_close(model(batch.x, batch.edge_index)[:3], expected)


def test_stock_models_can_trim_by_the_hop_counts():
    model = GraphSAGE(5, 8, 3)
    for batch in epoch(random_graph(), [3, 2, 2]):
        trimmed = model(
            batch.x,
            batch.edge_index,
            num_sampled_nodes_per_hop=batch.num_sampled_nodes,
            num_sampled_edges_per_hop=batch.num_sampled_edges,
        )
        n = batch.batch_size
        torch.testing.assert_close(trimmed[:n], model(batch.x, batch.edge_index)[:n])


@pytest.mark.parametrize("bad", [3, -1])
def test_ids_out_of_range_are_named(bad):
    for edge in (0, bad), (bad, 0):
        with pytest.raises(ValueError, match=f"edge_index holds node id {bad}"):
            NeighborLoader(graph([edge], 3), [1])
    with pytest.raises(ValueError, match=f"input_nodes holds node id {bad}"):
        NeighborLoader(graph([(0, 1)], 3), [1], [0, bad])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": torch.tensor([0.5])}, "integer node ids"),
        ({"input_nodes": torch.ones(3, dtype=torch.bool)}, "masks 3 nodes"),
        ({"input_nodes": torch.zeros(2, 2, dtype=torch.long)}, "one dimension"),
        ({"num_neighbors": [-2]}, "num_neighbors"),
        ({"num_neighbors": [1.5]}, "num_neighbors"),
        ({"num_neighbors": 3}, "num_neighbors"),
        ({"temporal_strategy": "last"}, "needs time_attr"),
        ({"input_time": torch.ones(60)}, "time_attr"),
        ({"collate_fn": list}, "pass transform"),
        ({"weight_attr": "missing"}, "no such attribute"),
        ({"weight_attr": "edge_attr"}, r"shape \[400\]"),
        ({"disjoint": True, "subgraph_type": "induced"}, "cannot be combined"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(random_graph(), **{"num_neighbors": [2], **options})


def test_float_edges_are_refused():
    with pytest.raises(ValueError, match="integer node ids"):
        NeighborLoader(Data(edge_index=torch.zeros(2, 1), num_nodes=2), [1])


@pytest.mark.parametrize("form", ["int32", "EdgeIndex", "compressed"])
def test_forms_of_one_graph_give_the_same_batches(form):
    data = random_graph()
    other = copy.copy(data)
    if form == "compressed":
        other.edge_index = None
        other = CompressedData(adjacency=Graph.of(data), **other.to_dict())
    else:
        other.edge_index = data.edge_index.int() if form == "int32" else EdgeIndex(data.edge_index)
    assert_same_epoch(epoch(data), epoch(other))


def test_a_compressed_graph_is_used_as_it_is():
    adjacency = Graph.of(random_graph())
    loader = NeighborLoader(CompressedData(adjacency=adjacency), [2], batch_size=60)
    assert loader.node_sampler.graphs[EDGES].src is adjacency.src
    assert first(loader).num_nodes == 60


@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float32])
def test_masks_give_node_ids_as_input_id(dtype):
    mask = (torch.arange(60) % 7 == 0).to(dtype)
    batch = first(NeighborLoader(random_graph(), [2], mask, batch_size=60))
    assert batch.input_id.tolist() == batch.n_id[:9].tolist() == list(range(0, 60, 7))


def test_no_edges_and_no_seeds():
    for subgraph_type in "directional", "bidirectional", "induced":
        batch = first(NeighborLoader(graph([], 3), [2], batch_size=2, subgraph_type=subgraph_type))
        assert batch.edge_index.shape == (2, 0) and batch.n_id.tolist() == [0, 1]
    loader = NeighborLoader(random_graph(), [2], [])
    assert list(loader) == [] and loader([]).x.shape == (0, 5)


def test_each_pair_of_four_neighbours_is_equally_likely():
    counts = Counter(frozenset(row) for row in draws(star(4), 2, 12_000).tolist())
    assert len(counts) == 6
    assert_frequencies(list(counts.values()), [1] * 6)


@pytest.mark.parametrize(("fanout", "replace"), [(10, False), (10, True), (30_000, False)])
def test_draws_are_uniform_at_a_high_degree(fanout, replace):
    drawn = draws(star(40_000), fanout, 600_000 // fanout, replace=replace)
    assert replace or (drawn.sort().values.diff() > 0).all()
    assert_frequencies(drawn.flatten().bincount(minlength=40_000), [1] * 40_000)
    assert_frequencies((drawn.flatten() // 4_000).bincount(), [1] * 10)


@pytest.mark.parametrize("dtype", [torch.float64, torch.int64])
def test_weighted_draws_follow_successive_sampling(dtype):
    w = [1, 0, 8, 2, 4, 1, 3]
    data = star(7, w=torch.tensor(w, dtype=dtype))
    drawn = draws(data, 3, 10_000, weight_attr="w", replace=True)
    assert_frequencies(drawn.flatten().bincount(), w)
    chance = Counter()
    for a, b, c in itertools.permutations(range(7), 3):
        chance[frozenset((a, b, c))] += w[a] * w[b] * w[c] / (19 - w[a]) / (19 - w[a] - w[b])
    counts = Counter(frozenset(row) for row in draws(data, 3, 30_000, weight_attr="w").tolist())
    assert counts.keys() <= chance.keys()
    assert_frequencies([counts[key] for key in chance], list(chance.values()))


def test_weighted_draws_among_many_neighbours_match_multinomial():
    w = torch.rand(300) ** 3 + 0.01
    for fanout in 1, 20, 200:
        drawn = draws(star(300, w=w), fanout, 3_000, weight_attr="w")
        assert (drawn.sort().values.diff() > 0).all()
        ours = drawn.flatten().bincount(minlength=300)
        theirs = torch.multinomial(w.expand(3_000, -1), fanout).flatten().bincount(minlength=300)
        assert ((ours - theirs) ** 2 / (ours + theirs).clamp(min=1)).sum() < 400


@pytest.mark.parametrize("replace", [False, True])
def test_zero_weights_are_never_drawn(replace):
    options = {"weight_attr": "w", "replace": replace}
    assert (draws(star(2, w=torch.tensor([0.0, 1.0])), 2, 50, **options) == 1).all()
    assert first(NeighborLoader(star(2, w=torch.zeros(2)), [2], **options)).num_edges == 0


@pytest.mark.parametrize("bad", [-1.0, float("nan"), float("inf")])
def test_bad_weights_are_refused(bad):
    with pytest.raises(ValueError, match=f"entry 1 is {bad:g}"):
        NeighborLoader(star(2, w=torch.tensor([1.0, bad])), [1], weight_attr="w")


def test_induced_and_bidirectional_edges():
    data = random_graph()
    edges = [tuple(pair) for pair in data.edge_index.t().tolist()]
    epochs = (epoch(data, subgraph_type=t) for t in ("directional", "induced", "bidirectional"))
    for drawn, induced, both in zip(*epochs, strict=True):
        nodes = set(drawn.n_id.tolist())
        assert torch.equal(induced.n_id, drawn.n_id) and torch.equal(both.n_id, drawn.n_id)
        assert sorted(induced.e_id.tolist()) == [i for i, e in enumerate(edges) if set(e) <= nodes]
        assert pairs_of(induced) == [edges[e] for e in induced.e_id.tolist()]
        expected = {pair for a, b in pairs_of(drawn) for pair in ((a, b), (b, a))}
        assert sorted(pairs_of(both)) == sorted(expected)
        for (a, b), e in zip(pairs_of(both), both.e_id.tolist(), strict=True):
            assert edges[e] == (a, b) or (edges[e] == (b, a) and (a, b) not in pairs_of(drawn))
        for batch in induced, both:
            assert "num_sampled_nodes" not in batch and "num_sampled_edges" not in batch
            assert (batch.edge_index[1].diff() >= 0).all()


@pytest.mark.parametrize("options", [{}, {"weight_attr": "weight"}, {"subgraph_type": "induced"}])
def test_thread_count_changes_nothing(set_threads, options):
    data, epochs = random_graph(20_000, 300_000), []
    for threads in 1, 2:
        set_threads(threads)
        epochs.append(epoch(data, [10, 10], batch_size=10_000, **options))
    assert_same_epoch(*epochs)


def test_epochs_and_batches_differ():
    loader = NeighborLoader(star(1000), [5], [0, 0])
    assert len({tuple(batch.e_id.tolist()) for _ in range(2) for batch in loader}) == 4


def test_a_generator_drives_everything():
    data, epochs = random_graph(), []
    for seed in 1, 2:
        state = torch.manual_seed(seed).get_state()
        generator = torch.Generator().manual_seed(7)
        loader = NeighborLoader(data, [2], batch_size=9, shuffle=True, generator=generator)
        epochs.append([*loader, loader([1, 2])])
        assert torch.equal(torch.get_rng_state(), state)
    assert_same_epoch(*epochs)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("context", "filter_per_worker"),
    [("fork", True), ("fork", False), ("spawn", True), ("forkserver", False)],
)
def test_workers_give_the_batches_of_the_parent(set_threads, context, filter_per_worker):
    set_threads(2)
    data, workers = random_graph(20_000, 300_000), 2 if context == "fork" else 1
    options = {"fanouts": [10, 10], "batch_size": 5_000, "filter_per_worker": filter_per_worker}
    expected = epoch(data, **options)
    got = epoch(data, num_workers=workers, multiprocessing_context=context, **options)
    assert_same_epoch(expected, got)


def test_iterators_do_not_disturb_each_other():
    data = random_graph(3_000, 30_000)
    loader = NeighborLoader(data, [5, 5], batch_size=100)
    kept = first(loader)
    before = kept.clone()
    batches = [batch for pair in zip(loader, loader, strict=True) for batch in pair]
    with ThreadPoolExecutor(2) as pool:
        batches += itertools.chain(*pool.map(list, [loader] * 4))
    assert_same(kept, before)
    for batch in batches:
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
        assert len(batch.n_id.unique()) == len(batch.n_id)


@pytest.mark.parametrize("stored", [0, 1000])
@pytest.mark.parametrize("drop_last", [False, True])
def test_shuffling_visits_each_seed_once(monkeypatch, stored, drop_last):
    monkeypatch.setattr(requests, "_MAX_STORED_SHUFFLE", stored)
    loader = NeighborLoader(random_graph(), [1], batch_size=7, shuffle=True, drop_last=drop_last)
    one, two = (torch.cat([batch.input_id for batch in loader]).tolist() for _ in range(2))
    assert len(set(one)) == len(one) == (56 if drop_last else 60) and one != two
    assert len(loader) == len(iter(loader)) == (8 if drop_last else 9)


def test_torch_samplers_and_direct_calls():
    data = random_graph()

    def seeds(**options):
        return [batch.input_id.tolist() for batch in NeighborLoader(data, [1], **options)]

    assert seeds(sampler=[4, 2, 9], batch_size=2) == [[4, 2], [9]]
    assert seeds(batch_sampler=[[1], [3, 3]]) == [[1], [3, 3]]
    assert seeds(sampler=[torch.tensor([7, 8])], batch_size=None) == [[7, 8]]
    loader = NeighborLoader(data, [1])
    assert loader([3, -1]).n_id[:2].tolist() == [3, 59]
    with pytest.raises(IndexError, match="position 60"):
        loader([60])


def test_transforms():
    def reverse(sample):
        sample.row, sample.col = sample.col, sample.row
        return sample

    def stray(sample):
        sample.node = sample.node + 100
        return sample

    data = graph([(2, 1)], 3)
    loader = NeighborLoader(data, [1], [1], transform_sampler_output=reverse, transform=pairs_of)
    assert list(loader) == [[(1, 2)]]
    with pytest.raises(ValueError, match="node id 102"):
        first(NeighborLoader(data, [1], [1], transform_sampler_output=stray))


def test_one_sampler_serves_other_loaders_and_pygs():
    data = random_graph()
    sampler = NeighborLoader(data, [3, 2]).node_sampler
    for kind in NeighborLoader, torch_geometric.loader.NeighborLoader:
        assert_sampled(first(kind(data, [], neighbor_sampler=sampler, batch_size=4)), data, [3, 2])


@pytest.mark.parametrize(
    "options", [{"num_neighbors": [9]}, {"replace": True}, {"weight_attr": "weight"}]
)
def test_settings_that_a_given_sampler_would_not_follow(options):
    data = random_graph()
    sampler = NeighborLoader(data, [2]).node_sampler
    with pytest.raises(ValueError, match=f"{next(iter(options))} is .*given neighbor_sampler"):
        NeighborLoader(data, **{"num_neighbors": [2], **options}, neighbor_sampler=sampler)
    with pytest.raises(ValueError, match="another graph"):
        NeighborLoader(random_graph(60, 90), [2], neighbor_sampler=sampler)


def test_data_without_edges():
    data = Data(x=torch.randn(5, 2))
    assert torch.equal(first(NeighborLoader(data, [], batch_size=3)).x, data.x[:3])
    with pytest.warns(UserWarning, match="no edge is drawn"):
        assert first(NeighborLoader(data, [2], batch_size=3)).num_edges == 0


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_list_of_graphs(count):
    with pytest.raises(ValueError, match="one graph, not list"):
        NeighborLoader([random_graph()] * count, [2])


@pytest.mark.parametrize("kind", [NeighborLoader, LinkNeighborLoader])
def test_the_loaders_can_replace_pygs_in_its_module(kind, monkeypatch):
    monkeypatch.setattr(torch_geometric.loader, kind.__name__, kind)
    assert len(first(kind(random_graph(), [2], batch_size=3)).input_id) == 3
