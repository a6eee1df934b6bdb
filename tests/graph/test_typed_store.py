"""Graphs with types and times in a store."""

import json

import pytest
import torch
from torch_geometric.data import HeteroData

from pyg_sage import LinkNeighborLoader, NeighborLoader
from pyg_sage.graph import CompressedHeteroData, store
from pyg_sage.graph.store import open_store, write_store
from tests.sampling.graphs import assert_same_epoch
from tests.sampling.typed import BUYS, FOLLOWS, shop, users


def in_stored_order(data):
    data = data.clone()
    for edges in data.edge_stores:
        order = (edges.edge_index[1] * 100 + edges.edge_index[0]).argsort(stable=True)
        for key in edges.edge_attrs():
            edges[key] = edges[key][..., order]
    return data


def epoch(kind, data, *args, **options):
    torch.manual_seed(0)
    return list(kind(data, [2, 2], *args, batch_size=9, **options))


@pytest.mark.parametrize("times", ["", "nodes", "edges"])
@pytest.mark.parametrize("typed", [False, True])
def test_a_store_gives_the_graphs_batches(tmp_path, times, typed):
    data = shop(times) if typed else users(shop(times))
    write_store(data, tmp_path / "store")
    forms = in_stored_order(data), open_store(tmp_path / "store")
    options = {"time_attr": "time"} if times else {"weight_attr": "w"}
    nodes = "user" if typed else None, [6] * 23 if times else None
    assert_same_epoch(*(epoch(NeighborLoader, form, *nodes, **options) for form in forms))
    links = FOLLOWS if typed else None, None, [9] * 50 if times else None
    options["neg_sampling"] = "triplet"
    assert_same_epoch(*(epoch(LinkNeighborLoader, form, *links, **options) for form in forms))


def test_everything_comes_back_and_can_be_written_again(tmp_path):
    data, path = shop(), tmp_path / "store"
    data.scale, data[BUYS].names = torch.ones(70), [str(e) for e in range(70)]
    data[BUYS].edge_label_index, data[BUYS].edge_label = data[BUYS].edge_index, torch.arange(70)
    write_store(data, path, half=True)
    write_store(open_store(path), path)
    opened = open_store(path)
    assert isinstance(opened, CompressedHeteroData) and opened.metadata() == data.metadata()
    assert (opened.num_nodes, opened.num_edges, opened[BUYS].num_edges) == (49, 225, 70)
    order = [int(name) for name in opened[BUYS].names]
    assert torch.equal(opened[BUYS].adjacency.edge_index(), data[BUYS].edge_index[:, order])
    assert torch.equal(opened[BUYS].w, data[BUYS].w[order])
    assert torch.equal(opened[BUYS].edge_label, data[BUYS].edge_label)
    assert torch.equal(opened["user"].x, data["user"].x.half())
    assert opened.title == "a shop" and torch.equal(opened.scale, data.scale)


def test_a_matrix_and_a_class_with_its_own_dimensions(tmp_path):
    class Columns(HeteroData):
        def __cat_dim__(self, key, *args, **kwargs):
            return 1 if key == "columns" else super().__cat_dim__(key, *args, **kwargs)

    data = Columns(a={"num_nodes": 3, "columns": torch.arange(9).view(3, 3)}, b={"num_nodes": 1})
    data["a", "to", "b"].adj_t = torch.tensor([[0, 0, 2.5]]).to_sparse_csr()
    write_store(data, tmp_path / "store")
    batch = NeighborLoader(open_store(tmp_path / "store"), [1], "b")([0])
    assert batch["a"].columns.tolist() == [[2], [5], [8]] and batch["to"].edge_weight == 2.5


@pytest.mark.parametrize(
    "damage",
    [
        lambda manifest: manifest["node_types"][2].update(num_nodes=1),
        lambda manifest: manifest["node_types"][3].update(num_nodes=5),
        lambda manifest: manifest["node_types"][0].update(num_nodes="23"),
        lambda manifest: manifest["node_types"].pop(0),
        lambda manifest: manifest["edge_types"][0].update(name=["item", "buys", "user"]),
        lambda manifest: manifest["edge_types"].append(manifest["edge_types"][0]),
    ],
)
def test_types_that_do_not_fit_their_arrays(tmp_path, damage):
    write_store(shop(), tmp_path)
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest["checksum"]
    (tmp_path / "manifest.json").write_text(store._FORMAT.dumps(manifest))
    open_store(tmp_path)
    damage(manifest)
    (tmp_path / "manifest.json").write_text(store._FORMAT.dumps(manifest))
    with pytest.raises(ValueError, match="damaged"):
        open_store(tmp_path)


def test_what_cannot_be_stored_is_named_by_type(tmp_path):
    data = shop()
    data[BUYS].train_edge_idx = torch.arange(5)
    with pytest.raises(ValueError, match=r"'buys'.*train_edge_idx lists edges"):
        write_store(data, tmp_path / "store")
    assert not list(tmp_path.iterdir())
