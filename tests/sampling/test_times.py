"""Sampling from each seed's past."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch_geometric.sampler import NegativeSampling

from pyg_sage import LinkNeighborLoader, NeighborLoader
from pyg_sage.graph import CompressedData, Graph
from tests.sampling.graphs import assert_frequencies, first, graph, pairs_of, star
from tests.sampling.typed import (
    BUYS,
    FOLLOWS,
    SOLD,
    as_typed,
    assert_drawn,
    contents,
    copies,
    expected,
    links_of,
    shop,
    users,
)

SEEDS, UNTIL = [3, 11, 3, 16, 7], [9, 4, 2, -1, 6]
LEVELS = ["nodes", "edges", "nodes edges"]


def batch_of(data, fanouts, seeds, until, **options):
    torch.manual_seed(1)
    options |= {"time_attr": "time", "batch_size": 10**6}
    return first(NeighborLoader(data, fanouts, seeds, until, **options))


@pytest.mark.parametrize("times", LEVELS)
@pytest.mark.parametrize("strategy", ["uniform", "last"])
def test_all_or_the_latest_of_the_past(times, strategy):
    data, fanouts = shop(times), [2, -1, 3] if strategy == "last" else [-1] * 3
    del data["marks"]  # These have no times, so none of them are the latest.
    batch = batch_of(data, fanouts, ("item", SEEDS), UNTIL, temporal_strategy=strategy)
    assert contents(batch) == expected(data, [("item", i) for i in SEEDS], fanouts, UNTIL)
    assert batch["item"].seed_time.tolist() == UNTIL


@pytest.mark.parametrize("times", ["nodes", "edges"])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_graph_without_types(times, compressed):
    data = shop(times).edge_type_subgraph([FOLLOWS])
    plain = users(data)
    if compressed:  # Sorted rows do not change which of two equal times is the later.
        adjacency, plain.edge_index = Graph.of(plain).sort_rows(), None
        plain = CompressedData(adjacency=adjacency, **plain.to_dict())
    batch = as_typed(batch_of(plain, [1, 2], range(23), [7] * 23, temporal_strategy="last"))
    assert contents(batch) == expected(data, [("user", i) for i in range(23)], [1, 2], [7] * 23)


def test_seeds_have_their_own_times_by_default():
    data = shop("nodes")
    until = data["item"].time[SEEDS].tolist()
    batch = batch_of(data, [-1, -1], ("item", SEEDS), None)
    assert contents(batch) == expected(data, [("item", i) for i in SEEDS], [-1, -1], until)


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"weight_attr": "w"}], ids=str)
@pytest.mark.parametrize("times", LEVELS)
def test_draws_are_from_the_past(times, options):
    data = shop(times)
    batch = batch_of(data, [2, 1, 2], ("item", SEEDS), UNTIL, **options)
    fanouts = dict.fromkeys(data.edge_types, (2, 1, 2))
    assert_drawn(batch, data, fanouts, UNTIL, replace="replace" in options)


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, [1, 0, 1, 1, 1, 1]),
        ({"weight_attr": "w"}, [1, 0, 0, 2, 5, 3]),
        ({"temporal_strategy": "last"}, [0, 0, 1, 0, 0, 0]),
        ({"temporal_strategy": "last", "weight_attr": "w"}, [1, 0, 0, 0, 0, 0]),
    ],
)
def test_chances_within_the_past(options, chances):
    data = star(6, time=torch.tensor([5, 6, 5, 0, 3, 1]), w=torch.tensor([1.0, 9, 0, 2, 5, 3]))
    counts = batch_of(data, [1], [0] * 4_000, [5] * 4_000, **options).e_id.bincount(minlength=6)
    if sum(chances) == 1:
        assert counts.tolist() == [4_000 * chance for chance in chances]
    else:
        assert_frequencies(counts, chances)


@pytest.mark.parametrize(
    "values",
    [
        torch.tensor([-(2**63) + 1, -5, 0, 2**31, 2**62 + 1, 2**62 + 2, 2**63 - 1]),
        torch.tensor([-torch.inf, -1e30, -0.5, 0.0, 1e-40, 0.1, torch.inf]),
        torch.tensor([-2.5, -1e-300, 1.6e9, 1.6e9 + 1e-6], dtype=torch.float64),
        torch.arange(300, dtype=torch.int32) * 7_000_000,
    ],
    ids=lambda values: str(values.dtype),
)
def test_times_of_any_size_compare_exactly(values):
    order = torch.randperm(len(values))
    data = star(len(values), time=values[order])
    batch = batch_of(data, [1], torch.zeros_like(order), values, temporal_strategy="last")
    assert torch.equal(batch.time, values) and torch.equal(batch.e_id, order.argsort())


def test_whole_and_fractional_times_mix():
    for time, until, count in [
        ([-2, -1, 0], -1.5, 1),
        ([-0.5, 0.0, 0.5], -0.0, 2),
        ([1.5, 2.0], 2, 2),
        ([1_599_999_990, 1_600_000_000], 1_599_999_999.5, 1),
    ]:
        data = star(len(time), time=np.array(time))
        assert batch_of(data, [-1], [0], [until]).num_edges == count


def with_another_future(data, until, rng):
    """Later nodes get other features and times; later edges go, and others come."""
    data = data.clone()
    for store in data.node_stores:
        if "time" in store:
            late = store.time > until
            store.x[late] += 1
            store.time[late] = torch.from_numpy(rng.integers(until + 1, 15, int(late.sum())))
    for (src, _, _), store in data.edge_items():
        count = 30
        new = {"w": rng.random(count, np.float32), "time": rng.integers(until + 1, 15, count)}
        ends = np.stack([rng.integers(size, size=count) for size in store.size()])
        if "time" in store:
            kept = store.time <= until
        elif "time" in data[src] and (late := data[src].time > until).any():
            kept, ends[0] = ~late[store.edge_index[0]], rng.choice(late.nonzero()[:, 0], count)
        else:
            continue
        for key, value in (new | {"edge_index": ends}).items():
            if key in store:
                store[key] = torch.cat([torch.from_numpy(value), store[key][..., kept]], -1)
    return data


def subgraph(batch, tree):
    """All that a batch says of one tree, in its order, without the numbers of rows and edges."""
    found = []
    for store in batch.node_stores:
        own = store.batch == tree
        found += [store[key][own].tolist() for key in ("n_id", "x", "time") if key in store]
    for (src, _, dst), store in batch.edge_items():
        u, v = store.edge_index
        own = batch[dst].batch[v] == tree
        found += [batch[src].n_id[u[own]].tolist(), batch[dst].n_id[v[own]].tolist()]
        found += [store[key][own].tolist() for key in ("w", "time") if key in store]
    return found


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    times=st.sampled_from(LEVELS),
    links=st.booleans(),
    options=st.fixed_dictionaries(
        {
            "replace": st.booleans(),
            "weight_attr": st.sampled_from([None, "w"]),
            "temporal_strategy": st.sampled_from(["uniform", "last"]),
        }
    ),
)
def test_nothing_after_a_seeds_time_changes_its_subgraph(seed, times, links, options):
    """Not even through the other seeds of its batch, which do see those changes."""
    rng, data = np.random.default_rng(seed), shop(times, seed)
    until, pairs = [9, 14, int(rng.integers(3, 8)), 12], data[BUYS].edge_index[:, :4]
    for kind, nodes in zip(BUYS[::2], pairs, strict=True):
        if "time" in data[kind]:
            data[kind].time[nodes] = 0
    found = []
    for version in data, with_another_future(data, until[2], rng):
        if links:
            loader = LinkNeighborLoader(
                version,
                [2, 2, 1],
                (BUYS, pairs),
                None,
                until,
                time_attr="time",
                exclude=None,
                **options,
            )
            torch.manual_seed(1)
            found.append(loader(range(4)))
        else:
            found.append(batch_of(version, [2, 2, 1], ("item", pairs[1]), until, **options))
    assert subgraph(found[0], 2) == subgraph(found[1], 2)
    assert subgraph(found[0], 1) != subgraph(found[1], 1)


@pytest.mark.parametrize("times", LEVELS)
@pytest.mark.parametrize("weight_attr", [None, "w"])
def test_a_link_does_not_see_itself(times, weight_attr):
    data, chosen = shop(times), [4, 9, 33, 50, 61, 12]
    time = data[BUYS].get("time", torch.full((70,), 7))
    options = {"edge_label_time": time, "time_attr": "time", "weight_attr": weight_attr}
    loader = LinkNeighborLoader(data, [3, 2], BUYS, **options)
    batch, hidden = loader(chosen), set()
    for pair, e in zip(links_of(batch, BUYS)[0], chosen, strict=True):
        same = copies(data, BUYS, [pair]) | copies(data, SOLD, [pair[::-1]])
        hidden |= {(kind, i) for kind, i in same if time[i] == time[e]}
    assert loader.exclude == "reverse" and torch.equal(batch[BUYS].edge_label_time, time[chosen])
    fanouts = dict.fromkeys(data.edge_types, (3, 2))
    assert_drawn(batch, data, fanouts, time[chosen].tolist(), hidden)


@pytest.mark.filterwarnings("ignore:a batch of")
@pytest.mark.parametrize(
    ("shift", "exclude", "decided", "seen"),
    [
        (0, "auto", "reverse", [0, 3, 5]),
        (0, "self", "self", [0, 2, 3, 5]),
        (0, None, None, [0, 1, 2, 3, 5]),
        (-1, "auto", None, [0, 3]),
        (1, "reverse", "reverse", [0, 3, 5]),
    ],
)
def test_a_repeated_link_keeps_its_history(shift, exclude, decided, seen):
    time = torch.tensor([1, 5, 5, 3, 9, 5])
    data = graph([(0, 1), (0, 1), (1, 0), (1, 0), (0, 1), (2, 1)], 3, time=time)
    options = {"edge_label_time": time + shift, "time_attr": "time", "exclude": exclude}
    for form in data, CompressedData(adjacency=Graph.of(data), time=time):
        loader = LinkNeighborLoader(form, [-1], **options)
        assert (loader.exclude, sorted(loader([1]).e_id.tolist())) == (decided, seen)


@pytest.mark.parametrize("mode", ["binary", "triplet"])
@pytest.mark.parametrize("rare", [False, True])
def test_negatives_exist_at_their_pairs_time(mode, rare):
    """With `rare`, rejection fails and the exact draw runs."""
    born, weight = [0, 3, 1, 7, 3, 2], [1e6 if rare else 1, 2, 1, 5, 3, 0]
    edges = [(u, 0) for u in range(1, 6)] + [(2, 3), (4, 1)]
    data, pairs = graph(edges, 6, node_time=torch.tensor(born)), torch.tensor([[2, 1], [0, 0]])
    options = {"neg_sampling": NegativeSampling(mode, 1_000, dst_weight=torch.tensor(weight))}
    batch = LinkNeighborLoader(data, [], pairs, None, [3, 7], time_attr="node_time", **options)(
        [0, 1]
    )
    assert batch.neg_mask.all()
    for i, until in enumerate([3, 7]):
        if mode == "binary":
            rows = batch.edge_label_index[:, 2:][:, batch.edge_label_time[2:] == until]
        else:
            rows = torch.stack([batch.src_index[i].expand(1_000), batch.dst_neg_index[i]])
        counts = Counter(pairs_of(batch, rows))
        cells = list(product(range(6) if mode == "binary" else [int(pairs[0, i])], range(6)))
        allowed = [
            u != v and (u, v) not in edges and max(born[u], born[v]) <= until for u, v in cells
        ]
        chances = [weight[v] * ok for (_, v), ok in zip(cells, allowed, strict=True)]
        assert_frequencies([counts[cell] for cell in cells], chances)
        assert (batch.batch[rows] == i).all() and rows.size(1) == 1_000


@pytest.mark.parametrize("mode", ["binary", "triplet"])
def test_a_time_before_any_negative(mode):
    data = graph([(0, 1), (1, 0)], 3, time=torch.tensor([1, 1, 5]))
    options = {"time_attr": "time", "neg_sampling": mode, "exclude": None}
    loader = LinkNeighborLoader(data, [1], data.edge_index[:, [0] * 3], None, [0, 1, 5], **options)
    assert loader([0, 1, 2]).neg_mask.tolist() == [False, False, True]
    assert loader([]).num_nodes == 0


def test_typed_negatives_follow_their_own_types_times():
    data = shop("nodes")
    del data["user"].time
    options = {"edge_label_time": [4] * 70, "time_attr": "time", "neg_sampling_ratio": 300}
    src, dst = zip(
        *links_of(LinkNeighborLoader(data, [], BUYS, **options)([0, 1]), BUYS)[1], strict=True
    )
    assert set(src) == set(range(23))
    assert set(dst) == {i for i, time in enumerate(data["item"].time) if time <= 4}


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        (torch.arange(2), {}, "pass input_time"),
        (torch.arange(3), {"input_time": [1, 2]}, r"input_time must have shape \[3\]"),
        (torch.arange(3), {"input_time": [1, 2, torch.nan]}, "entry 2 of input_time is NaN"),
        (torch.arange(3), {"input_time": [1, 2, 3], "time_attr": None}, "needs time_attr"),
        (torch.arange(3), {"time_attr": "tim"}, "no nodes or edges have"),
        (torch.arange(3), {"temporal_strategy": "first"}, "'uniform' or 'last'"),
        (torch.arange(3), {"subgraph_type": "induced"}, "time_attr cannot be combined"),
        (torch.arange(5), {}, "each of the 3 nodes or each of the 2 edges"),
        (torch.ones(3, 2), {}, r"shape \[3\]"),
        (torch.tensor([0, torch.nan, 1]), {}, "entry 1 of time_attr"),
        (["May", "June", "July"], {}, "must hold numbers"),
    ],
)
def test_bad_times(time, options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(star(2, time=time), [1], **{"time_attr": "time", **options})


def test_times_that_change_or_disagree():
    data = shop("nodes")
    loader = NeighborLoader(data, [1], "item", time_attr="time")
    with pytest.raises(ValueError, match="no time_attr"):
        loader.estimator_weight(first(loader))
    data["user"].time += 1
    with pytest.raises(ValueError, match=r"'user', data\.time was changed"):
        first(loader)
    data["user"].time = data["user"].time.float()
    with pytest.raises(ValueError, match="integers for some types, floats for others"):
        NeighborLoader(data, [1], "item", time_attr="time")
