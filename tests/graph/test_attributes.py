import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from pyg_sage.datasets.splits import split_edges
from pyg_sage.graph.attributes import Level, level_of, node_ids, select
from pyg_sage.graph.store import open_store, write_store

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")
N, E = 6, 9


def kinds(num_edges=E, **values):
    data = Data(**values)
    return {level_of(data, key, N, num_edges).kind for key in values}


@pytest.mark.parametrize("count", [N, E, 4])
@pytest.mark.parametrize("stem", ["edge_label", "pos_edge_label", "neg_edge", "val_pos_edge"])
def test_pairs_and_their_labels_stay_whole(stem, count):
    pairs, values = torch.zeros(2, count, dtype=torch.long), torch.ones(count)
    assert kinds(**{f"{stem}_index": pairs, stem: values, f"{stem}_time": values}) == {"graph"}


@pytest.mark.parametrize("count", [N, E])
@pytest.mark.parametrize("form", [torch.tensor, np.array, list])
def test_lists_of_ids_stay_whole(count, form):
    ids = form([i % N for i in range(count)])
    assert kinds(train_idx=ids, train_y=ids, idx_test=ids, val_nodes=ids) == {"graph"}
    assert kinds(cluster_idx=ids) == {"node" if count == N else "edge"}


def test_what_sizes_and_names_decide():
    assert kinds(edge_label=torch.ones(E), words=["a"] * E, w=np.ones((E, 2))) == {"edge"}
    assert kinds(edge_label=torch.ones(N), scalar=torch.tensor(1), title="a" * N) == {"graph"}
    assert kinds(train_idx=torch.ones(N).bool(), knn_index=torch.ones(N, 3)) == {"node"}
    assert kinds(val_idx=[torch.arange(i) for i in range(N)]) == {"graph"}
    assert kinds(train_mask=torch.arange(E) % N) == {"graph"}
    assert kinds(N, x=torch.ones(N), time=torch.ones(N)) == {"node"}
    assert kinds(N, edge_time=torch.ones(N), e_id=torch.ones(N)) == {"edge"}
    square = torch.eye(N)
    assert kinds(adj=square, ppr=square.to_sparse_csr(), a=scipy.sparse.eye(N)) == {"matrix"}
    assert kinds(x=square.to_sparse(), dense=square) == {"node"}
    with pytest.raises(ValueError, match=r"data\.edge_attr has 6 rows, but there are 9 edges"):
        kinds(edge_attr=torch.ones(N))


@pytest.mark.parametrize("layout", ["strided", "sparse_coo", "sparse_csr", "sparse_csc"])
def test_a_matrix_is_cut_both_ways(layout):
    dense, index = torch.arange(36.0).view(6, 6), torch.tensor([4, 1, 1, 3])
    value = dense if layout == "strided" else dense.to_sparse(layout=getattr(torch, layout))
    got = select(value, index, Level("matrix"))
    assert got.layout == value.layout and torch.equal(got.to_dense(), dense[index][:, index])


def described_edges():
    pairs = torch.randperm(400, generator=torch.Generator().manual_seed(0))[:90]
    edges = torch.stack([pairs // 20, pairs % 20])
    forms = {"listed": pairs.tolist(), "array": pairs.numpy(), "edge_feat": pairs.expand(3, -1)}
    return Data(edge_index=edges, num_nodes=20, ends_index=edges.clone(), **forms)


@pytest.mark.parametrize("route", ["store", "split"])
def test_edge_attributes_of_every_form_follow_their_edges(route, tmp_path):
    if route == "store":
        write_store(described_edges(), tmp_path / "store")
        data = open_store(tmp_path / "store")
        edges = data.adjacency.edge_index()
    else:
        data = split_edges(described_edges()).data
        edges = data.edge_index
    pairs = (edges[0] * 20 + edges[1]).tolist()
    assert data.listed == data.array.tolist() == data.edge_feat[2].tolist() == pairs
    assert torch.equal(data.ends_index, edges)


def test_a_store_keeps_supervision_pairs_with_their_labels(tmp_path):
    torch.manual_seed(0)
    edges = torch.combinations(torch.arange(20))[::3].t()
    data = Data(edge_index=torch.cat([edges, edges.flip(0)], 1), num_nodes=20)
    part = RandomLinkSplit(is_undirected=True)(data)[0]
    assert len(part.edge_label) == part.num_edges
    write_store(part, tmp_path / "store")
    stored = open_store(tmp_path / "store")
    assert torch.equal(stored.edge_label, part.edge_label)
    assert torch.equal(stored.edge_label_index, part.edge_label_index)


@pytest.mark.parametrize("form", [torch.tensor, np.array, list])
@pytest.mark.parametrize("kind", [bool, int, float])
def test_masks_of_every_type(form, kind):
    assert node_ids(form([kind(i) for i in (0, 1, 1, 0)]), 4, "mask").tolist() == [1, 2]


def test_ids():
    for ids in [3, 0, 3, 1], [1, 0], [], range(2), np.array([1, 2], np.uint32)[::-1]:
        got = node_ids(ids, 4, "ids")
        assert got.dtype == torch.int64 and got.tolist() == list(ids)
    assert node_ids([0, 0, 1], 3, "ids").tolist() == [0, 0, 1]
    assert node_ids(torch.tensor([1, 0], dtype=torch.uint8), 2, "mask").tolist() == [0]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([True, False], "masks 2 nodes"),
        ([0, 1] * 49, "masks 98 nodes"),
        ([0.5, 2.0], "integer node ids"),
        ([100], "node id 100"),
        ([[1, 2]], "one dimension"),
        ({1, 2}, "ids or a mask"),
    ],
)
def test_bad_nodes(nodes, message):
    with pytest.raises(ValueError, match=f"seeds .*{message}"):
        node_ids(nodes, 100, "seeds")
