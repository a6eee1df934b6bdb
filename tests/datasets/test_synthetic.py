import numpy as np
import pytest
import scipy.sparse
import torch
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from torch_geometric.utils import coalesce, degree, is_undirected, spmm, to_torch_csr_tensor

from pyg_sage.datasets import split_edges, synthetic_graph


def neighbour_mean(data):
    return spmm(to_torch_csr_tensor(data.edge_index, size=data.num_nodes), data.x, "mean")


@pytest.mark.parametrize(
    ("name", "scale", "nodes", "edges", "features"),
    [
        ("products", 0.002, 2_449_029, 123_718_280, 100),
        ("arxiv", 0.02, 169_343, 2_332_486, 128),
        ("collab", 0.01, 235_868, 2_570_930, 128),
        ("citation2", 0.001, 2_927_963, 61_122_374, 128),
    ],
)
def test_size_and_form(name, scale, nodes, edges, features):
    data = synthetic_graph(name, scale)
    assert data.x.shape == (round(nodes * scale), features) and data.x.dtype == torch.float32
    assert data.num_edges == pytest.approx(edges * scale, rel=1e-3)
    assert data.edge_index.dtype == torch.int64 and data.validate()
    assert is_undirected(data.edge_index, data.edge_weight) and not data.has_self_loops()
    assert coalesce(data.edge_index).size(1) == data.num_edges
    assert not data.is_sorted() and not data.is_sorted(sort_by_row=False)


@pytest.mark.parametrize("name", ["products", "arxiv", "collab", "citation2"])
def test_seeded_down_to_the_smallest(name):
    first, again, other = (synthetic_graph(name, 1e-9, seed) for seed in (0, 0, 1))
    assert first.num_nodes == 200
    assert all(torch.equal(value, again[key]) for key, value in first)
    assert not torch.equal(first.edge_index, other.edge_index)
    assert all(value.any() for _, value in first)


def ridge_accuracy(data, x):
    model = RidgeClassifier().fit(x[data.train_mask], data.y[data.train_mask])
    return model.score(x[~data.train_mask], data.y[~data.train_mask])


def test_products_takes_two_hops_and_many_neighbours():
    data = synthetic_graph("products", 0.01)

    def by_hops(edges):
        n, ones = data.num_nodes, np.ones(edges.size(1), np.float32)
        matrix = scipy.sparse.csr_array((ones, edges.flip(0).numpy()), shape=(n, n))
        matrix = matrix / matrix.sum(1).clip(min=1)[:, None]
        one = matrix @ data.x.numpy()
        return ridge_accuracy(data, one), ridge_accuracy(data, matrix @ one)

    (one, two), (_, two_of_few) = by_hops(data.edge_index), by_hops(data.edge_index[:, ::8])
    assert two > one + 0.2 and two > two_of_few + 0.2


@pytest.mark.parametrize(
    ("name", "scale", "classes"), [("products", 0.02, 47), ("arxiv", 0.03, 40)]
)
def test_neighbours_help_to_classify(name, scale, classes):
    data = synthetic_graph(name, scale)
    assert data.y.unique().tolist() == list(range(classes))
    assert (data.train_mask.int() + data.val_mask + data.test_mask == 1).all()
    degrees = degree(data.edge_index[1], data.num_nodes)
    assert degrees[data.train_mask].median() > 1.5 * degrees[data.test_mask].median()
    alone, together = (
        RidgeClassifier()
        .fit(x[data.train_mask], data.y[data.train_mask])
        .score(x[data.val_mask], data.y[data.val_mask])
        for x in (data.x, neighbour_mean(data))
    )
    assert alone > 1 / classes and together > alone + 0.2


@pytest.mark.parametrize(("name", "scale"), [("collab", 0.01), ("citation2", 0.001)])
def test_links_are_predictable(name, scale):
    links = split_edges(synthetic_graph(name, scale))
    src, dst = torch.cat([links.valid.pos, links.valid.neg], dim=1)
    linked = torch.arange(len(src)) < links.valid.pos.size(1)
    for z in links.data.x, neighbour_mean(links.data):
        assert roc_auc_score(linked, torch.cosine_similarity(z[src], z[dst])) > 0.8


def test_bad_arguments():
    with pytest.raises(ValueError, match="choose from products"):
        synthetic_graph("cora")
    for scale in 0, -1, float("nan"), 1e6:
        with pytest.raises(ValueError, match="scale must be"):
            synthetic_graph("arxiv", scale)
