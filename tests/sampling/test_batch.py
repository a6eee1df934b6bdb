import numpy as np
import pytest
import torch
from scipy.sparse import csr_matrix
from torch_geometric.data import Data
from torch_geometric.transforms import ToSparseTensor
from torch_geometric.typing import WITH_TORCH_SPARSE
from torch_geometric.utils import coalesce

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.block import carried_blocks
from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader
from tests.sampling.graphs import first, graph, random_graph

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


def batch_of(data, **options):
    return first(NeighborLoader(data, [3, 3], batch_size=12, shuffle=True, **options))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.bool])
@pytest.mark.parametrize("layout", ["dense", "strided", "csr", "coo"])
def test_features_keep_their_dtype_and_layout(dtype, layout):
    data, x = random_graph(), torch.randn(60, 9_001).sub(2).relu().to(dtype)
    forms = {"dense": x.clone, "csr": x.to_sparse_csr, "coo": x.to_sparse}
    data.x = x.t().contiguous().t() if layout == "strided" else forms[layout]()
    batch = batch_of(data)
    assert batch.x.dtype == dtype and batch.x.layout == data.x.layout
    assert torch.equal(batch.x.to_dense(), x[batch.n_id])


@pytest.mark.filterwarnings("ignore:The given NumPy array is not writable")
def test_read_only_memory_maps(tmp_path):
    def mapped(name, tensor):
        np.save(tmp_path / name, tensor.numpy())
        return torch.from_numpy(np.load(tmp_path / f"{name}.npy", mmap_mode="r"))

    data, x = random_graph(), torch.randn(60, 9_001).half()
    rows = Graph.of(data).sort_rows()
    ptr, src, edge_id = (mapped(name, getattr(rows, name)) for name in ("ptr", "src", "edge_id"))
    stored = CompressedData(x=mapped("x", x), adjacency=Graph(ptr, src, 60, edge_id, True))
    links = LinkNeighborLoader(stored, [2], batch_size=9, neg_sampling="binary")
    for batch in batch_of(stored), first(links):
        assert type(batch) is Data and "adjacency" not in batch
        assert torch.equal(batch.x, x[batch.n_id])
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])


@pytest.mark.parametrize("sparse", [False, True])
def test_gradients_reach_learned_features(sparse):
    data, x = random_graph(), torch.ones(60, 9_001, requires_grad=True)
    data.x = x.to_sparse_csr() if sparse else x
    batch = batch_of(data)
    batch.x.to_dense().sum().backward()
    assert torch.equal(x.grad[:, 0], batch.n_id.bincount(minlength=60).float())


def test_every_kind_of_attribute():
    data = random_graph()
    data.update({"names": [str(i) for i in range(60)], "array": np.arange(60), "title": "a graph"})
    data.update({"other": torch.ones(7), "face_index": torch.arange(120).view(2, 60)})
    data.num_nodes, data.n_id, data.e_id = 60, torch.arange(60) + 100, torch.arange(400) + 1000
    batch = batch_of(data)
    assert batch.names == [str(i) for i in batch.y.tolist()]
    assert torch.equal(batch.array, batch.y) and torch.equal(batch.face_index[0], batch.y)
    assert torch.equal(batch.n_id, batch.y + 100) and batch.num_nodes == len(batch.y)
    assert torch.equal(batch.weight, data.weight[batch.e_id - 1000])
    assert batch.title == "a graph" and batch.other is data.other


def test_as_many_edges_as_nodes():
    values = torch.tensor([10.0, 20.0, 30.0])
    data = graph([(1, 2), (2, 0), (0, 1)], 3, y=values, edge_attr=values, w=values)
    batch = first(NeighborLoader(data, [1], [0], weight_attr="w"))
    assert batch.y.tolist() == [10, 30] and batch.edge_attr.tolist() == batch.w.tolist() == [20]


def test_attributes_set_later_are_seen():
    data = random_graph()
    loader = NeighborLoader(data, [2], batch_size=5)
    first(loader)
    data.x, data.y = torch.randn(60, 2), torch.ones(1, 3)
    batch = first(loader)
    assert torch.equal(batch.x, data.x[batch.n_id]) and batch.y is data.y
    data.x = torch.randn(59, 2)
    with pytest.raises(ValueError, match="59 rows, but there are 60 nodes"):
        first(loader)


def test_broken_csr_features_are_refused():
    data = graph([(0, 1)], 2)
    data.x = torch.sparse_csr_tensor([0, 9, 1], [0], [1.0], (2, 1), check_invariants=False)
    with pytest.raises(ValueError, match="row pointers"):
        NeighborLoader(data, [1])


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc, None])
@pytest.mark.parametrize("with_edge_index", [False, True])
def test_adj_t_comes_back_in_its_own_form(layout, with_edge_index):
    if layout is None and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    source = random_graph()
    edge_index, weight = coalesce(source.edge_index, source.weight)
    dense = torch.zeros(60, 60).index_put_(tuple(edge_index.flip(0)), weight)
    if layout is None:
        data = ToSparseTensor()(Data(x=source.x, edge_index=edge_index, edge_weight=weight))
    else:
        data = Data(x=source.x, adj_t=dense.to_sparse(layout=layout))
    if with_edge_index:
        data.edge_index = edge_index
    batch = batch_of(data)
    assert type(batch.adj_t) is type(data.adj_t) and (not layout or batch.adj_t.layout == layout)
    got = batch.adj_t.to_dense()
    assert torch.equal(got, dense[batch.n_id][:, batch.n_id] * (got != 0))
    assert torch.equal((got[:12] != 0).sum(1), (dense[batch.n_id[:12]] != 0).sum(1).clamp(max=3))
    if with_edge_index:
        assert torch.equal(batch.n_id[batch.edge_index], edge_index[:, batch.e_id])
        data.edge_index = edge_index.flip(0)
        with pytest.raises(ValueError, match="different edges"):
            batch_of(data)


@pytest.mark.parametrize("form", [torch.Tensor.to_sparse, torch.Tensor.to_sparse_csr, csr_matrix])
def test_a_node_by_node_matrix_is_cut_both_ways(form):
    data, dense = random_graph(), torch.randn(60, 60).relu()
    data.adj, data.ppr = dense, form(dense)
    batch = batch_of(data)
    got = torch.tensor(batch.ppr.toarray()) if form is csr_matrix else batch.ppr.to_dense()
    assert torch.equal(got, dense[batch.n_id][:, batch.n_id]) and torch.equal(got, batch.adj)


def test_pairs_and_lists_of_ids_are_passed_on_whole():
    data = random_graph()
    data.edge_label, data.train_idx = torch.arange(400), torch.randperm(60)
    loader = NeighborLoader(data, [2], batch_size=5)
    batch = first(loader)
    assert torch.equal(batch.edge_label, batch.e_id) and batch.train_idx is data.train_idx
    data.edge_label_index = torch.randint(60, (2, 400))
    batch = first(loader)
    assert batch.edge_label is data.edge_label and batch.edge_label_index is data.edge_label_index


def test_only_an_untransformed_directional_batch_carries_its_blocks():
    data = random_graph()
    batch = batch_of(data)
    blocks = carried_blocks(batch.to("cpu").edge_index)
    assert blocks.nodes_per_hop == batch.num_sampled_nodes and blocks.edge_id is batch.e_id
    assert blocks.edges_per_hop == batch.num_sampled_edges
    for options in {"transform_sampler_output": lambda out: out}, {"subgraph_type": "induced"}:
        assert carried_blocks(batch_of(data, **options).edge_index) is None


def test_a_users_own_adjacency_is_cut_like_any_matrix():
    data = random_graph()
    data.adjacency = torch.rand(60, 60)
    batch = batch_of(data)
    assert torch.equal(batch.adjacency, data.adjacency[batch.n_id][:, batch.n_id])
