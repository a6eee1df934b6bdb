import pytest
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.typing import WITH_TORCH_SPARSE, SparseTensor

from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.kernels.cpu import csr

pytestmark = pytest.mark.filterwarnings("ignore:Sparse")


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    ("num_src", "num_dst", "num_edges"),
    [(1, 1, 0), (5, 9, 1), (7, 3, 200), (50, 70_000, 300_000), (2**31 - 1, 900, 300_000)],
)
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_grouping_and_sorting_are_stable(set_threads, threads, num_src, num_dst, num_edges, device):
    set_threads(threads)
    torch.manual_seed(0)
    src, dst = torch.randint(num_src, (num_edges,)), (torch.rand(num_edges) ** 3 * num_dst).long()
    edge_index = torch.stack([src, dst]).to(device)
    grouped = Graph.from_edges(edge_index, num_src, num_dst)
    for graph, key in (grouped, dst), (grouped.sort_rows(), dst << 32 | src):
        order = key.argsort(stable=True).to(device)
        assert (graph.num_dst, graph.num_edges) == (num_dst, num_edges)
        assert (graph.ptr.dtype, graph.src.dtype) == (torch.int64, torch.int32)
        assert torch.equal(graph.edge_index(), edge_index[:, order])
        assert torch.equal(graph.arrange(torch.arange(num_edges, device=device)), order)
    assert graph.rows_sorted and graph.sort_rows() is graph


@pytest.mark.parametrize("num_keys", [3, 2048, 70_001])
def test_grouping_by_way_of_buckets(set_threads, monkeypatch, num_keys):
    monkeypatch.setattr(csr, "_MIN_BUCKETED", 0)
    set_threads(2)
    torch.manual_seed(0)
    key, value = (torch.rand(100_000) ** 3 * num_keys).long(), torch.randint(2**31, (100_000,))
    key[0] = num_keys - 1
    (ptr, values, order), expected = csr.group_by(key, value, num_keys), key.sort(stable=True)
    assert torch.equal(order.long(), expected.indices) and torch.equal(values.long(), value[order])
    assert ptr[0] == 0 and torch.equal(ptr.diff(), key.bincount())


def test_edges_in_order_need_no_ids():
    assert Graph.from_edges(torch.tensor([[2, 0, 1], [0, 0, 2]]), 3, 3).edge_id is None


def test_transpose():
    graph = Graph.from_edges(torch.tensor([[3, 0, 1, 0], [1, 1, 0, 0]]), 4, 2)
    flipped = graph.transpose()
    assert (flipped.num_src, flipped.num_dst) == (2, 4)
    assert torch.equal(flipped.edge_index().flip(0), flipped.arrange(graph.edge_index().t()).t())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, None])
def test_sparse_matrices_are_destination_by_source(layout):
    if layout is None and not WITH_TORCH_SPARSE:
        pytest.skip("needs torch-sparse")
    dense = torch.tensor([[0.0, 2, 3], [4, 0, 0]])
    adj_t = dense.to_sparse(layout=layout) if layout else SparseTensor.from_dense(dense)
    graph, values = Graph.from_adjacency(adj_t)
    assert graph.edge_index().tolist() == [[1, 2, 0], [0, 0, 1]]
    assert graph.arrange(values).tolist() == [2, 3, 4]
    with pytest.raises(ValueError, match="2 × 3, but there are 3 nodes"):
        Graph.of(Data(adj_t=adj_t, num_nodes=3))


def test_every_form_of_data():
    edge_index = torch.tensor([[2, 0], [1, 2]])
    for edges in edge_index, edge_index.int(), EdgeIndex(edge_index):
        graph = Graph.of(Data(edge_index=edges, num_nodes=4))
        assert graph.ptr.tolist() == [0, 0, 1, 2, 2] and graph.src.tolist() == [2, 0]
    compressed = CompressedData(adjacency=graph, num_nodes=4)
    assert Graph.of(compressed) is graph and compressed.num_edges == 2
    assert compressed.to("meta").adjacency.src.is_meta
    with pytest.raises(ValueError, match="neither edge_index nor adj_t"):
        Graph.of(Data(num_nodes=2))


@pytest.mark.parametrize(
    ("edge_index", "message"),
    [
        (torch.tensor([[0], [3]]), "node id 3"),
        (torch.tensor([[-1], [0]]), "node id -1"),
        (torch.zeros(2, 1), "integer node ids"),
        (torch.zeros(3, 2, dtype=torch.long), r"shape \[2, E\]"),
        ([[0], [1]], "must be a tensor"),
    ],
)
def test_bad_edges(edge_index, message):
    with pytest.raises(ValueError, match=message):
        Graph.from_edges(edge_index, 3, 3)


def test_other_bad_input():
    with pytest.raises(ValueError, match="2,147,483,647 nodes"):
        Graph.from_edges(torch.zeros(2, 0, dtype=torch.long), 2**31, 1)
    with pytest.raises(ValueError, match="seeds must hold integer"):
        check_ids(torch.tensor([True]), 2, "seeds")
    broken = torch.sparse_csr_tensor([0, 2, 1], [0], [1.0], (2, 2), check_invariants=False)
    with pytest.raises(ValueError, match="row pointers"):
        Graph.from_adjacency(broken)


@pytest.mark.parametrize("fault", [None, "order", "source", "target", "negative"])
def test_sorted_edges_are_compressed_in_one_pass_on_threads(fault):
    n, generator = 300_000, torch.Generator().manual_seed(0)
    edge_index = torch.randint(3, 5000, (2, n), generator=generator).sort().values
    changes = {
        "order": (1, n // 2, 3),
        "source": (0, n // 2, 5003),
        "target": (1, -1, 5003),
        "negative": (1, n // 2 - 1, -(2**40)),
    }
    if fault:
        row, column, value = changes[fault]
        edge_index[row, column] = value
    if fault not in (None, "order"):
        with pytest.raises(ValueError, match=f"node id {value}"):
            Graph.from_edges(edge_index, 5003, 5003)
        return
    graph = Graph.from_edges(edge_index, 5003, 5003)
    assert (graph.edge_id is None) == (fault is None)
    assert torch.equal(graph.edge_index(), edge_index[:, edge_index[1].argsort(stable=True)])


@pytest.mark.parametrize("num_edges", [0, 1, 2, 7, 40, 400])
def test_threads_agree_on_empty_rows_and_on_rows_that_they_split(
    num_edges, monkeypatch, set_threads
):
    set_threads(3)
    monkeypatch.setattr("pyg_sage.kernels.threads._MIN_PARALLEL_WORK", 0)
    for rows in 1, 2, 30:
        edge_index = torch.randint(rows, (2, num_edges)).sort().values
        graph = Graph.from_edges(edge_index, rows, rows)
        assert torch.equal(graph.ptr, torch.searchsorted(edge_index[1], torch.arange(rows + 1)))
        assert graph.edge_id is None and graph.src.tolist() == edge_index[0].tolist()
