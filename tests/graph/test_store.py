import copy
import gc
import io
import json
import os
import pickle
import shutil
import sys
import weakref
from multiprocessing.reduction import ForkingPickler
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.multiprocessing.reductions import reduce_tensor
from torch_geometric.data import Data
from torch_geometric.transforms import RandomLinkSplit

from pyg_sage import NeighborLoader
from pyg_sage.datasets import open_store, synthetic_graph, write_store
from pyg_sage.files import checksum
from pyg_sage.graph import store
from pyg_sage.graph.mapped import map_tensor

VERSION_1 = Path(__file__).with_name("store_v1")


def tiny():
    """The graph that `store_v1` holds."""
    return Data(
        x=torch.tensor([[0.5, 1], [2, 3], [4, 5], [6, -7]]),
        edge_index=torch.tensor([[2, 0, 1, 0, 2], [1, 1, 0, 2, 1]]),
        edge_weight=torch.tensor([1.0, 2, 3, 4, 5]),
        y=torch.tensor([0, 1, 1, -1]),
        train_mask=torch.tensor([True, False, True, False]),
        name="tiny",
    )


@pytest.fixture
def path(tmp_path):
    write_store(tiny(), tmp_path / "store")
    return tmp_path / "store"


def edit_manifest(path, change):
    """With a right checksum, so that the other checks are reached."""
    manifest = json.loads((path / "manifest.json").read_text())
    del manifest["checksum"]
    change(manifest)
    (path / "manifest.json").write_text(store._FORMAT.dumps(manifest))


@pytest.mark.parametrize("fresh", [False, True])
def test_version_1_opens(fresh, path):
    data = open_store(path if fresh else VERSION_1)
    graph = data.adjacency
    assert (graph.ptr.tolist(), graph.src.tolist()) == ([0, 1, 4, 5, 5], [1, 0, 2, 2, 0])
    assert graph.rows_sorted and graph.edge_id is None
    assert data.edge_weight.tolist() == [3, 2, 1, 5, 4]
    assert (data.num_nodes, data.num_edges, data.name) == (4, 5, "tiny")
    assert all(torch.equal(data[key], tiny()[key]) for key in ("x", "y", "train_mask"))


def test_round_trip_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CHUNK_BYTES", 1000)
    data = synthetic_graph("collab", 0.002)
    data.edge_attr = data.edge_index.T
    data.odd = torch.randn(3, 700, dtype=torch.bfloat16).T
    data.level, data.nothing = torch.tensor(2.5), torch.empty(4, 0)
    data.last_column = torch.arange(6).view(1, 6)[:, 5]
    write_store(data, tmp_path / "first")
    write_store(open_store(tmp_path / "first"), tmp_path / "first")
    opened = open_store(tmp_path / "first")
    order = np.lexsort(data.edge_index.numpy())
    assert torch.equal(opened.adjacency.edge_index(), data.edge_index[:, order])
    assert torch.equal(opened.edge_attr.T, data.edge_index[:, order])
    assert torch.equal(opened.edge_weight, data.edge_weight[order])
    for key in "x", "odd", "level", "nothing", "last_column":
        assert opened[key].dtype == data[key].dtype and torch.equal(opened[key], data[key])


def test_every_attribute_matches_what_it_describes(tmp_path):
    torch.manual_seed(0)
    whole = synthetic_graph("arxiv", 1e-4)
    data = RandomLinkSplit(is_undirected=True)(whole)[0]
    assert data.edge_label.shape == (data.num_edges,)
    code = data.edge_index[0] * 1000 + data.edge_index[1]
    data.edge_type, data.edge_list, data.edge_array = code, code.tolist(), code.numpy()
    data.edge_ends = data.edge_index.clone()
    write_store(data, tmp_path)
    opened = open_store(tmp_path)
    edges = opened.adjacency.edge_index()
    assert not torch.equal(edges, data.edge_index) and torch.equal(opened.edge_ends, edges)
    for key in "edge_type", "edge_list", "edge_array":
        assert torch.equal(torch.as_tensor(opened[key]), edges[0] * 1000 + edges[1])
    for key in "edge_label", "edge_label_index", "x", "y", "train_mask":
        assert torch.equal(opened[key], data[key])


def test_swapped_rows_and_arrays_are_caught(path):
    x, y = path / "2.bin", path / "3.bin"
    features, labels = x.read_bytes(), y.read_bytes()
    assert features == tiny().x.numpy().tobytes() and len(labels) == len(features)
    for damaged in features[8:] + features[:8], labels:
        x.write_bytes(damaged)
        with pytest.raises(ValueError, match=r"2\.bin does not match its checksum"):
            open_store(path)


def test_large_arrays_are_read_on_opening_and_sampled_on_request(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "_CHECKED_BYTES", 1000)
    write_store(tiny().update({"x": torch.ones(4, 1 << 16)}), tmp_path)
    whole = (tmp_path / "2.bin").read_bytes()
    open_store(tmp_path, verify=True)
    (tmp_path / "2.bin").write_bytes(whole[:-4] + bytes(4))
    with pytest.raises(ValueError, match="checksum"):
        open_store(tmp_path, verify=False)
    (tmp_path / "2.bin").write_bytes(whole[:5000] + bytes(4) + whole[5004:])
    open_store(tmp_path, verify=False)
    with pytest.raises(ValueError, match="checksum"):
        open_store(tmp_path)


def test_verify_says_what_version_1_cannot_check(tmp_path):
    path = shutil.copytree(VERSION_1, tmp_path / "store")
    manifest = json.loads((path / "manifest.json").read_text())
    del manifest["tensors"]["x"]["checksum"]
    (path / "manifest.json").write_text(json.dumps(manifest))
    with pytest.warns(UserWarning, match="no checksum to verify"):
        open_store(path, verify=True)
    write_store(tiny(), path)


def test_adj_t_values_become_weights(tmp_path):
    write_store(Data(adj_t=torch.tensor([[0, 2.0], [3, 4]]).to_sparse(), num_nodes=2), tmp_path)
    data = open_store(tmp_path)
    assert (data.adjacency.src.tolist(), data.edge_weight.tolist()) == ([1, 0, 1], [2, 3, 4])


def test_as_many_nodes_as_edges_and_no_edges(tmp_path):
    ring = torch.tensor([[0, 1, 2], [1, 2, 0]])
    write_store(Data(x=torch.eye(3), edge_index=ring, edge_weight=torch.arange(3.0)), tmp_path)
    data = open_store(tmp_path)
    assert torch.equal(data.x, torch.eye(3)) and data.edge_weight.tolist() == [2, 0, 1]
    write_store(Data(edge_index=ring[:, :0], num_nodes=3), tmp_path)
    assert open_store(tmp_path).adjacency.ptr.tolist() == [0, 0, 0, 0]


def test_half_refuses_overflow_and_keeps_the_old_store(path):
    data = tiny()
    write_store(data, path, half=True)
    data.x[2, 1] = 1e5
    with pytest.raises(ValueError, match="node 2 has the feature 100000"):
        write_store(data, path, half=True)
    opened = open_store(path)
    assert opened.x.dtype == torch.float16 and torch.equal(opened.x.float(), tiny().x)
    assert opened.edge_weight.dtype == torch.float32
    assert os.listdir(path.parent) == ["store"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.eye(4).to_sparse()}, "dense tensors, but x"),
        ({"note": {1, 2}}, "note is neither"),
        ({"names": {0: "a"}}, "names is neither"),
        ({"train_edge_idx": torch.tensor([0, 3])}, "train_edge_idx lists edges by position"),
        ({"edge_weight": torch.ones(3)}, "3 rows, but there are 5 edges"),
        ({"num_nodes": 6}, "x has 4 rows"),
        ({"edge_index": torch.tensor([[0], [4]])}, "node id 4"),
    ],
)
def test_refuses_what_it_cannot_hold(change, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        write_store(tiny().update(change), tmp_path / "store")
    with pytest.raises(ValueError, match="a Data or a HeteroData, not list"):
        write_store([], tmp_path / "store")
    assert not os.listdir(tmp_path)


def test_replaces_nothing_but_a_store(path, tmp_path):
    (path / "notes.txt").write_text("mine")
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "manifest.json").write_text("{}")
    for target in path, path / "notes.txt", tmp_path / "app", tmp_path:
        with pytest.raises(
            FileExistsError, match=r"more than a saved store|is a file|holds no store"
        ):
            write_store(tiny(), target)
    assert (path / "notes.txt").read_text() == "mine"


def test_missing_and_newer_stores(path):
    with pytest.raises(FileNotFoundError, match="no store at"):
        open_store(path.parent)
    edit_manifest(path, lambda manifest: manifest.update(version=3, adjacency=None))
    with pytest.raises(ValueError, match=r"format version is 3.*upgrade"):
        open_store(path)


@pytest.mark.parametrize("name", sorted(os.listdir(VERSION_1)))
def test_any_truncated_or_altered_file_is_caught(name, tmp_path):
    path = shutil.copytree(VERSION_1, tmp_path / "store")
    whole = (path / name).read_bytes()
    for damaged in whole[: len(whole) // 2], b"", bytes([whole[0] ^ 1]) + whole[1:]:
        (path / name).write_bytes(damaged)
        with pytest.raises(ValueError, match="is damaged"):
            open_store(path)


@pytest.mark.parametrize(
    ("key", "values"),
    [
        ("src", [1, 0, 2, 2, 4]),
        ("src", [-1, 0, 2, 2, 0]),
        ("ptr", [0, 9, 4, 5, 5]),
        ("ptr", [0] * 5),
    ],
)
def test_bad_structure_is_caught_despite_right_checksums(key, values, path):
    def change(manifest):
        entry = manifest["adjacency"][key]
        np.array(values, entry["dtype"]).tofile(path / entry["file"])
        entry["checksum"] = checksum(path / entry["file"])

    edit_manifest(path, change)
    with pytest.raises(ValueError, match=r"is damaged.*the adjacency"):
        open_store(path)


@pytest.mark.parametrize(
    "change",
    [
        {"shape": [2, 4]},
        {"shape": [-4, -2]},
        {"dtype": "load"},
        {"dtype": "qint32"},
        {"file": "../2.bin"},
        {"file": 3},
    ],
)
def test_bad_entry_is_caught(change, path):
    edit_manifest(path, lambda manifest: manifest["tensors"]["x"].update(change))
    with pytest.raises(ValueError, match="is damaged"):
        open_store(path)


def test_in_place_write_stays_in_memory(path):
    data = open_store(path)
    data.x.zero_()
    assert not data.x.any() and torch.equal(open_store(path).x, tiny().x)


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and overcommit")
def test_file_larger_than_memory_maps(tmp_path):
    size = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") + (64 << 30)
    with (tmp_path / "huge").open("wb") as file:
        file.seek(size - 1)
        file.write(b"\x07")
    assert map_tensor(tmp_path / "huge", torch.uint8, [size])[[0, -1]].tolist() == [0, 7]


def test_workers_map_the_files_again(path):
    with torch.inference_mode():
        data = open_store(path)
    sent = pickle.loads(ForkingPickler.dumps(data))
    view = pickle.loads(ForkingPickler.dumps(data.x[1:, 1]))
    pairs = (data.x, sent.x), (data.adjacency.src, sent.adjacency.src), (data.x[1:, 1], view)
    for ours, theirs in pairs:
        assert type(ours) is torch.Tensor and torch.equal(ours, theirs)
        assert not ours.is_shared() and not theirs.is_shared()
    assert ForkingPickler(io.BytesIO()).dispatch_table[torch.Tensor] is reduce_tensor
    for other in sent.x.add_(1), copy.deepcopy(data.x).add_(1):
        assert torch.equal(pickle.loads(ForkingPickler.dumps(other)), tiny().x + 1)


def test_a_worker_refuses_a_store_that_was_replaced_meanwhile(path):
    sent = ForkingPickler.dumps(open_store(path).x)
    write_store(tiny().update({"x": torch.ones(4, 2)}), path)
    with pytest.raises(ValueError, match="was replaced"):
        pickle.loads(sent)


def test_the_mapping_ends_with_its_tensor(path):
    x = open_store(path).x
    storage = weakref.ref(x.untyped_storage())
    assert storage() is not None
    del x
    gc.collect()
    assert storage() is None


def test_workers_get_a_copy_of_what_differs_from_the_files(path):
    data = open_store(path)
    data.x[0] += 1
    assert torch.equal(pickle.loads(ForkingPickler.dumps(data.x)), data.x)
    assert pickle.loads(ForkingPickler.dumps(data.edge_weight.share_memory_())).is_shared()
    write_store(tiny().update({"y": torch.zeros(4, dtype=torch.int64)}), path)
    assert torch.equal(pickle.loads(ForkingPickler.dumps(data.y)), tiny().y)


def test_copies_outlive_the_store(path):
    data, saved = open_store(path), io.BytesIO()
    torch.save(data.x, saved)
    pickled = pickle.dumps(data)
    shutil.rmtree(path)
    saved.seek(0)
    for x in torch.load(saved), pickle.loads(pickled).x, copy.deepcopy(data).x, data.x[:]:
        assert torch.equal(x, tiny().x)


class ByColumn(Data):
    def __cat_dim__(self, key, value, *args, **kwargs):
        return -1 if key in ("history", "flow", "edge_attr", "square") else 0


def test_a_subclass_keeps_its_cat_dim(tmp_path):
    data = ByColumn(**tiny().to_dict())
    data.history, data.square = torch.rand(5, 4), torch.rand(4, 4)  # As many rows as edges; nodes.
    data.hub_index = torch.rand(4, 5)  # By rows here, where PyG's default is by columns.
    ids = torch.arange(5)
    data.edge_number, data.flow, data.edge_attr = ids, torch.rand(4, 5), torch.rand(2, 5)
    write_store(data, tmp_path / "first")
    write_store(open_store(tmp_path / "first"), tmp_path / "second")
    for name in ("first", "second"):
        batch = NeighborLoader(copy.copy(open_store(tmp_path / name)), [-1])([2, 0])
        nodes, edges = batch.n_id, batch.edge_number
        assert torch.equal(nodes[batch.edge_index], data.edge_index[:, edges])
        assert torch.equal(batch.hub_index, data.hub_index[nodes])
        for key, index in dict(history=nodes, square=nodes, flow=edges, edge_attr=edges).items():
            assert torch.equal(batch[key], data[key][:, index])


def test_a_users_own_adjacency_is_not_dropped(tmp_path):
    with pytest.raises(ValueError, match=r"data\.adjacency: rename"):
        write_store(Data(**tiny().to_dict(), adjacency=torch.eye(4)), tmp_path / "store")
