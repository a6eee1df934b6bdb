"""Node batches of a graph with types."""

import copy

import pytest
import torch
from torch_geometric.data import HeteroData
from torch_geometric.sampler import NumNeighbors
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_sage import NeighborLoader
from pyg_sage.graph.block import carried_blocks
from tests.sampling.graphs import assert_frequencies, assert_same, assert_same_epoch, first
from tests.sampling.typed import (
    BUYS,
    EMPTY,
    FOLLOWS,
    MARKS,
    SOLD,
    VIEWS,
    as_typed,
    assert_drawn,
    contents,
    expected,
    shop,
    users,
    visible,
)

SEEDS = [3, 11, 0, 16]


def batch_of(data, fanouts, kind="item", seeds=SEEDS, **options):
    torch.manual_seed(1)
    return first(NeighborLoader(data, fanouts, (kind, seeds), batch_size=len(seeds), **options))


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize(("kind", "seeds"), [("item", SEEDS), ("user", [5, 5, 2]), ("lonely", [1])])
def test_all_neighbours(disjoint, kind, seeds):
    data = shop()
    batch = batch_of(data, [-1, -1, -1], kind, seeds, disjoint=disjoint)
    assert contents(batch) == expected(data, [(kind, i) for i in seeds], [-1] * 3, None, disjoint)
    assert batch.title == "a shop" and batch.input_type == kind
    assert batch[kind].batch_size == len(seeds)


@pytest.mark.parametrize("options", [{}, {"replace": True}, {"weight_attr": "w"}], ids=str)
@pytest.mark.parametrize("disjoint", [False, True])
def test_fanouts_by_edge_type(options, disjoint):
    data, own = shop(), {BUYS: [2, 1, 3], FOLLOWS: [0, -1, 1], MARKS: [0, 0, 0]}
    fanouts = dict.fromkeys(data.edge_types, (1, 2, 2)) | own
    for given in fanouts, NumNeighbors(own, default=[1, 2, 2]):
        batch = batch_of(data, given, disjoint=disjoint, **options)
        assert_drawn(batch, data, fanouts, replace="replace" in options)


@pytest.mark.parametrize("options", [{}, {"disjoint": True}, {"weight_attr": "w"}], ids=str)
def test_one_type_is_the_homogeneous_graph(options):
    data = shop().edge_type_subgraph([FOLLOWS])
    typed = batch_of(data, [2, 2], "user", **options)
    torch.manual_seed(1)
    plain = first(NeighborLoader(users(data), [2, 2], SEEDS, batch_size=4, **options))
    assert contents(typed) == contents(as_typed(plain))


def test_edge_types_draw_independently_and_only_some_need_weights():
    data = HeteroData(a={"num_nodes": 3}, b={"num_nodes": 1})
    for name in "one", "two", "three":
        data["a", name, "b"].edge_index = torch.tensor([[0, 1, 2], [0, 0, 0]])
    data["three"].w = torch.tensor([1.0, 0, 4])
    batch = batch_of(data, [1], "b", [0] * 6_000, weight_attr="w")
    assert_frequencies((3 * batch["one"].e_id + batch["two"].e_id).bincount(), [1] * 9)
    assert_frequencies(batch["three"].e_id.bincount(), [1, 0, 4])


def test_induced_and_bidirectional_edges():
    data = shop()
    del data[MARKS], data[VIEWS], data[EMPTY]
    kinds = "directional", "induced", "bidirectional"
    drawn, induced, both = (batch_of(data, [2, 1], subgraph_type=kind) for kind in kinds)
    assert contents(drawn)[0] == contents(induced)[0]
    assert all(torch.equal(both[kind].n_id, ids) for kind, ids in drawn.n_id_dict.items())
    for kind, reverse in (BUYS, SOLD), (SOLD, BUYS), (FOLLOWS, FOLLOWS):
        src, dst = (drawn[end].n_id.tolist() for end in kind[::2])
        edges = enumerate(data[kind].edge_index.t().tolist())
        among = [(src.index(u), dst.index(v), e) for e, (u, v) in edges if u in src and v in dst]
        assert sorted(contents(induced)[1][kind]) == sorted(among)
        pairs = torch.cat([drawn[kind].edge_index, drawn[reverse].edge_index.flip(0)], 1)
        assert sorted(both[kind].edge_index.t().tolist()) == pairs.unique(dim=1).t().tolist()
    assert "num_sampled_nodes" not in induced and "e_id" not in both and "w" not in both


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, SparseTensor])
def test_adjacency_matrices(layout):
    if layout is SparseTensor and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    data, dense = shop(), {}
    for kind in BUYS, SOLD:
        store = data[kind]
        size = store.size()[::-1]
        dense[kind] = torch.zeros(size).index_put_(tuple(store.edge_index.flip(0)), store.w)
        convert = SparseTensor.from_dense if layout is SparseTensor else None
        store.adj_t = convert(dense[kind]) if convert else dense[kind].to_sparse(layout=layout)
        del store.edge_index, store.w
    batch = batch_of(data, [-1, -1])
    for kind in BUYS, SOLD:
        wanted = dense[kind][batch[kind[2]].n_id][:, batch[kind[0]].n_id]
        wanted[sum(batch[kind[2]].num_sampled_nodes[:2]) :] = 0
        assert torch.equal(batch[kind].adj_t.to_dense(), wanted) and wanted.any()
        assert "edge_index" not in batch[kind]


def test_each_attribute_follows_its_own_type():
    data = shop()
    data["user"].names = [f"user {i}" for i in range(23)]
    data[VIEWS].since = torch.arange(23)  # As many as there are users.
    data[VIEWS].edge_label_index, data[VIEWS].edge_label = data[VIEWS].edge_index, torch.ones(23)
    data["item"].train_idx, data.per_user = torch.arange(17), torch.arange(23)
    loader = NeighborLoader(data, [1], ("item", torch.arange(17) > 12), batch_size=4)
    data["item"].y = torch.arange(17) * 2
    batch = first(loader)
    assert batch["user"].names == [f"user {i}" for i in batch["user"].n_id.tolist()]
    assert torch.equal(batch[VIEWS].since, batch[VIEWS].e_id) and len(batch[VIEWS].since)
    assert batch["item"].y[:4].tolist() == [26, 28, 30, 32]
    assert batch["item"].input_id.tolist() == [13, 14, 15, 16]
    assert len(batch[VIEWS].edge_label) == len(batch.per_user) == 23
    assert len(batch["item"].train_idx) == 17 and "n_id" not in data


def test_node_types_that_state_no_size():
    data = HeteroData()
    data["a"].y = torch.arange(6)
    data["b", "to", "a"].edge_index = torch.tensor([[7, 2], [1, 1]])
    with pytest.warns(UserWarning, match="num_nodes"):
        loader = NeighborLoader(data, [2], "a", batch_size=2)
    batch = first(loader)
    assert len(loader) == 3 and batch["b"].n_id.tolist() == [7, 2] and batch["b"].num_nodes == 2
    assert data.node_types == ["a"]


def test_a_batch_carries_the_counts_of_both_ends():
    batch = batch_of(shop(), [2, 2])
    blocks = carried_blocks(batch[BUYS].edge_index)
    assert blocks.size() == (batch["user"].num_nodes, batch["item"].num_nodes)
    assert torch.equal(blocks.graph(batch[BUYS].edge_index).edge_index(), batch[BUYS].edge_index)


def test_estimator_weights_add_up_to_each_degree():
    data = shop()
    loader = NeighborLoader(data, [2], "item", batch_size=17)
    batch = first(loader)
    for kind, weight in loader.estimator_weight(batch).items():
        total = torch.zeros(17).index_add(0, batch[kind].edge_index[1], weight)
        degree = [len(visible(data, kind, i)) * (kind[2] == "item") for i in range(17)]
        assert total.round().tolist() == degree


def test_a_transformed_sample():
    def without_tags(sample):
        del sample.node["tag"], sample.row[MARKS], sample.col[MARKS], sample.edge[MARKS]
        return sample

    def stray(sample):
        sample.node["tag"] = sample.node["tag"] + 5
        return sample

    whole, cut = (batch_of(shop(), [2], transform_sampler_output=f) for f in (None, without_tags))
    assert cut["tag"].num_nodes == cut[MARKS].num_edges == 0 < whole[MARKS].num_edges
    assert_same(whole[BUYS], cut[BUYS])
    with pytest.raises(ValueError, match="there are 5 nodes"):
        batch_of(shop(), [2], transform_sampler_output=stray)


@pytest.mark.parametrize("options", [{}, {"time_attr": "time"}], ids=str)
def test_threads_workers_and_copies_change_nothing(set_threads, options):
    data, epochs = shop("nodes edges", scale=1_000), []
    for threads, workers in (1, 0), (2, 0), (2, 1):
        set_threads(threads)
        loader = NeighborLoader(
            data, [3, 3], "item", batch_size=9_000, num_workers=workers, **options
        )
        torch.manual_seed(2)
        epochs.append(list(copy.deepcopy(loader) if threads == 1 else loader))
    assert_same_epoch(epochs[0], epochs[1])
    assert_same_epoch(epochs[0], epochs[2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input_nodes": None}, "one of the node types"),
        ({"input_nodes": "usr"}, r"node types \['user'"),
        ({"input_nodes": ("tag", [5])}, "node id 5, but there are 5"),
        ({"input_nodes": ("tag", torch.ones(17, dtype=torch.bool))}, "masks 17 nodes"),
        ({"num_neighbors": {BUYS: [1]}}, "Missing number of neighbors"),
        ({"num_neighbors": NumNeighbors({BUYS: [1]}, [1, 1])}, "hops must be the same"),
        ({"num_neighbors": NumNeighbors({("a", "b"): [1]}, [1])}, "exist in the graph"),
        ({"num_neighbors": {BUYS: [-2]}}, "-1 for all"),
        ({"weight_attr": "x"}, "no such attribute"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        NeighborLoader(shop(), **{"num_neighbors": [1], "input_nodes": "user", **options})


def test_types_given_for_a_graph_without_any():
    with pytest.raises(ValueError, match="the graph has none"):
        NeighborLoader(users(shop()), [1], "user")
    with pytest.raises(ValueError, match="no edge types"):
        NeighborLoader(users(shop()), {FOLLOWS: [1]})


def test_bad_data_is_refused_by_type():
    data = shop()
    data["item"].y = torch.ones(23)
    with pytest.raises(ValueError, match=r"'item', data\.y has 23 rows"):
        NeighborLoader(data, [1], "user")
    del data["item"].y
    loader = NeighborLoader(data, [1], "user")
    data[MARKS].edge_index[0, 0] = 5
    with pytest.raises(ValueError, match=r"'marks'.*was changed"):
        first(loader)
    with pytest.raises(ValueError, match=r"'marks'.*node id 5"):
        NeighborLoader(data, [1], "user")
    del data[MARKS]
    with pytest.raises(ValueError, match="types were changed"):
        first(loader)
