"""Data that is inconsistent, or changes under a loader, gives an error or the right batch."""

import copy

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage import LinkNeighborLoader, NeighborLoader
from pyg_sage.graph import CompressedData, Graph

EDGES = torch.tensor([[3, 0, 2, 1, 0], [0, 3, 1, 2, 1]])


def matrix():
    return torch.sparse_coo_tensor(EDGES.flip(0), torch.ones(5), (4, 4))


@pytest.mark.parametrize("key", ["y", "edge_weight"])
def test_an_attribute_of_the_wrong_length(key):
    with pytest.raises(ValueError, match=f"data.{key} has 3 rows"):
        NeighborLoader(Data(edge_index=EDGES, num_nodes=4, **{key: torch.ones(3)}), [1])


def test_replaced_edges():
    data = Data(edge_index=EDGES, num_nodes=4)
    loader = NeighborLoader(data, [-1])
    data.edge_index = EDGES.clone()
    assert loader([1]).num_edges == 2
    data.edge_index = EDGES.flip(0)
    with pytest.raises(ValueError, match="replaced"):
        loader([1])


def test_a_matrix_edited_in_place():
    data = Data(adj_t=matrix().to_sparse_csr(), num_nodes=4)
    loader = NeighborLoader(data, [-1])
    data.adj_t.crow_indices()[1:] += 10**8
    with pytest.raises(ValueError, match="adj_t was changed"):
        loader([1])


def test_repeated_draws_are_never_merged():
    with pytest.raises(ValueError, match="use CSR"):
        NeighborLoader(Data(adj_t=matrix(), num_nodes=4), [3], replace=True)


def test_positions_name_the_users_edges_in_a_compressed_graph():
    data = CompressedData(adjacency=Graph.from_edges(EDGES, 4, 4), num_nodes=4)
    batch = LinkNeighborLoader(data, [1])([0, 4])
    assert torch.equal(batch.n_id[batch.edge_label_index], EDGES[:, [0, 4]])


def test_on_an_undirected_graph_a_positives_reverse_is_no_negative():
    data, pair = Data(edge_index=EDGES[:, :4], num_nodes=4), torch.tensor([[0], [1]])
    batch = LinkNeighborLoader(data, [1], edge_label_index=pair, neg_sampling_ratio=200)([0])
    assert [1, 0] not in batch.n_id[batch.edge_label_index].T.tolist()


@pytest.mark.parametrize("route", ["in place", "numpy", "replaced"])
def test_changed_weights(route):
    data = Data(edge_index=EDGES[:, [2, 4]], num_nodes=4, w=torch.ones(2))
    loader = NeighborLoader(data, [-1], weight_attr="w", batch_size=4)
    if route == "replaced":
        data.w = torch.tensor([1.0, 5.0])
    else:
        (data.w.numpy() if route == "numpy" else data.w)[0] = 0
    with pytest.raises(ValueError, match=r"data\.w was changed"):
        list(loader)


@pytest.mark.parametrize("compressed", [False, True])
def test_edges_edited_in_place(compressed):
    data = Data(edge_index=EDGES.clone(), num_nodes=4)
    if compressed:
        data = CompressedData(adjacency=Graph.of(data))
    loader = NeighborLoader(data, [-1])
    (data.adjacency.src if compressed else data.edge_index).add_(10**8)
    with pytest.raises(ValueError, match="was changed"):
        loader([1])


def test_a_copied_loader_is_not_taken_for_changed():
    data = Data(edge_index=EDGES.clone().mul_(1).mul_(1).mul_(1), num_nodes=4)
    assert copy.deepcopy(NeighborLoader(data, [-1]))([1]).num_edges == 2


def test_features_changed_in_place():
    data = Data(edge_index=EDGES, x=torch.ones(4, 100_000))
    loader = NeighborLoader(data, [-1])
    assert data.x.mul_(2) is data.x and (loader([1]).x == 2).all()
    data.x.data = torch.ones(1, 100_000)
    with pytest.raises(ValueError, match=r"data\.x has 1 rows"):
        loader([1])
    data.x = torch.eye(4).to_sparse_csr()
    loader([1])
    data.x.crow_indices().numpy()[2] = 10**9
    with pytest.raises(ValueError, match="row pointers"):
        loader([1])


def test_a_stored_weight_that_could_be_per_node():
    ring = Graph.from_edges(torch.tensor([[1, 2, 0], [0, 1, 2]]), 3, 3)
    with pytest.raises(ValueError, match=r"data\.w could be per node"):
        NeighborLoader(CompressedData(adjacency=ring, w=torch.ones(3)), [1], weight_attr="w")
