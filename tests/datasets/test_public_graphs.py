import hashlib
import json
import os
import pickle
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric.datasets import Planetoid

from pyg_sage.datasets import CLASS_NAMES, cora, facebook, minesweeper, paper_ids, planetoid


def real_root(name):
    root = os.environ.get("PYG_SAGE_DATA")
    if not root or not Path(root, name).is_dir():
        pytest.skip(f"$PYG_SAGE_DATA has no {name}")
    return Path(root)


def sizes(data):
    return [int(data[f"{part}_mask"].sum()) for part in ("train", "val", "test")]


def write_planetoid(folder, monkeypatch):
    """600 nodes in the layout of Planetoid's Cora, whose checksums become the known ones."""
    folder.mkdir(parents=True, exist_ok=True)
    x = scipy.sparse.csr_matrix(np.random.default_rng(0).random((600, 3)))
    y = np.eye(2)[np.arange(600) % 2]
    parts = {"graph": {node: [(node + 1) % 600] for node in range(600)}}
    for prefix, rows in ("", slice(20)), ("all", slice(550)), ("t", slice(550, 600)):
        parts |= {f"{prefix}x": x[rows], f"{prefix}y": y[rows]}
    for name, value in parts.items():
        (folder / f"ind.cora.{name}").write_bytes(pickle.dumps(value))
    np.savetxt(folder / "ind.cora.test.index", range(550, 600), "%d")
    blobs = {p.name: b"blob %d\0%b" % (p.stat().st_size, p.read_bytes()) for p in folder.iterdir()}
    known = [f"{hashlib.sha1(blob).hexdigest()}  {name}" for name, blob in blobs.items()]
    monkeypatch.setattr(sys.modules[planetoid.__module__], "_KNOWN", known)


def assert_same(ours, theirs):
    assert set(ours.keys()) == set(theirs.keys())
    assert all(torch.equal(value, theirs[key]) for key, value in ours)


def test_embedded_cora(offline):
    data = cora()
    assert data.x.shape == (2708, 1433) and data.x.dtype == torch.float32 and data.x.sum() == 49216
    assert data.num_edges == 2 * 5278 and data.is_undirected() and not data.has_self_loops()
    counts = dict(zip(CLASS_NAMES, data.y.bincount().tolist(), strict=True))
    assert (counts["Neural Networks"], counts["Rule Learning"], counts["Theory"]) == (818, 180, 351)
    assert len(paper_ids().unique()) == 2708
    assert paper_ids()[data.edge_index[0].bincount().argmax()] == 35
    assert data.y[data.train_mask].bincount().tolist() == [20] * 7
    assert sizes(data) == [140, 500, 1000]
    assert (data.train_mask | data.val_mask | data.test_mask).sum() == 1640
    assert_same(data, cora(0))
    assert not torch.equal(data.train_mask, cora(1).train_mask)


def test_embedded_cora_is_planetoids_graph(offline):
    def fingerprint(data):
        """Each node's words, its neighbours' words and its class's size, in no order."""
        code = data.x.long() @ torch.arange(1433) ** 3
        around = torch.zeros_like(code).index_add(0, data.edge_index[1], code[data.edge_index[0]])
        return sorted(torch.stack([code, around, data.y.bincount()[data.y]], dim=1).tolist())

    assert fingerprint(cora()) == fingerprint(planetoid("Cora", real_root("Cora")))


@pytest.mark.parametrize("name", ["Cora", "CiteSeer"])
def test_real_planetoid_equals_pygs(name, tmp_path, offline):
    shutil.copytree(real_root(name) / name / "raw", tmp_path / name / "raw")
    assert_same(planetoid(name.lower(), tmp_path), Planetoid(str(tmp_path), name)[0])


def test_planetoid_only_reads_a_complete_folder(tmp_path, offline, monkeypatch):
    write_planetoid(tmp_path / "Cora" / "raw", monkeypatch)
    before = set(tmp_path.rglob("*"))
    data = planetoid("cora", tmp_path)
    assert set(tmp_path.rglob("*")) == before
    assert_same(data, Planetoid(str(tmp_path), "Cora")[0])
    with pytest.raises(ValueError, match="choose from Cora"):
        planetoid("kora", tmp_path)


def test_planetoid_downloads_what_is_missing(tmp_path, server, monkeypatch):
    monkeypatch.setattr(Planetoid, "url", server.url)
    with pytest.raises(FileNotFoundError, match=r"Cora.raw lacks ind.cora.x, .*Copy the files"):
        planetoid("Cora", tmp_path)
    write_planetoid(server.folder, monkeypatch)
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: planetoid("Cora", tmp_path), range(3)))
    assert all(sizes(data) == [20, 500, 50] for data in results)
    (tmp_path / "Cora" / "raw" / "ind.cora.ty").unlink()
    server.requests.clear()
    assert_same(planetoid("Cora", tmp_path), results[0])
    assert server.requests == ["/ind.cora.ty"]


@pytest.mark.parametrize("wrong", [b"<html>Sign in</html>", b"", pickle.dumps([])], ids=len)
def test_a_wrong_planetoid_file_is_never_unpickled_nor_lost(wrong, tmp_path, server, monkeypatch):
    monkeypatch.setattr(Planetoid, "url", server.url)
    write_planetoid(server.folder, monkeypatch)
    raw = shutil.copytree(server.folder, tmp_path / "Cora" / "raw")
    right = (raw / "ind.cora.ty").read_bytes()
    for folder in raw, server.folder:
        (folder / "ind.cora.ty").write_bytes(wrong)
    with pytest.raises(ValueError, match=r"ind\.cora\.ty does not match its known checksum"):
        planetoid("Cora", tmp_path)
    assert (raw / "ind.cora.ty").read_bytes() == wrong
    (server.folder / "ind.cora.ty").write_bytes(right)
    assert sizes(planetoid("Cora", tmp_path)) == [20, 500, 50]
    assert [path.read_bytes() for path in raw.glob("*.bad-*")] == [wrong]


def test_minesweeper(tmp_path, offline):
    with pytest.raises(FileNotFoundError, match=r"lacks minesweeper\.npz.*github"):
        minesweeper(0, tmp_path)
    (tmp_path / "minesweeper").mkdir()
    masks = {
        f"{part}_masks": np.roll(np.eye(3, dtype=bool), shift, axis=1)
        for shift, part in enumerate(("train", "val", "test"))
    }
    arrays = {"node_features": np.eye(3), "node_labels": [0, 1, 0], "edges": [[0, 2]]}
    np.savez(tmp_path / "minesweeper" / "minesweeper.npz", **arrays, **masks)
    data = minesweeper(1, tmp_path)
    assert data.edge_index.tolist() == [[0, 2], [2, 0]] and data.x.dtype == torch.float32
    assert data.train_mask[1] and data.val_mask[2] and data.test_mask[0]
    for split in -1, 3:
        with pytest.raises(ValueError, match="from 0 to 2"):
            minesweeper(split, tmp_path)
    (tmp_path / "minesweeper" / "minesweeper.npz").write_text("<html>Sign in</html>")
    with pytest.raises(ValueError, match=r"is damaged.*github"):
        minesweeper(0, tmp_path)


def test_facebook(tmp_path, offline):
    folder = tmp_path / "facebook"
    folder.mkdir()
    (folder / "edges.csv").write_text("id_1,id_2\n0,2\n")
    (folder / "pages.csv").write_text("id,page_type\n1,company\n0,tvshow\n2,company\n")
    data = facebook(words=False, root=tmp_path)
    assert "x" not in data and data.y.tolist() == [3, 0, 0]
    assert data.edge_index.tolist() == [[0, 2], [2, 0]]
    with pytest.raises(FileNotFoundError, match=r"lacks words\.json.*github"):
        facebook(root=tmp_path)
    (folder / "words.json").write_text(json.dumps({"2": [2, 0, 2], "0": [1], "1": []}))
    x = facebook(root=tmp_path).x
    assert x.layout == torch.sparse_csr
    assert x.to_dense().tolist() == [[0, 1, 0], [0, 0, 0], [1, 0, 1]]
    (folder / "pages.csv").write_text("<html>\nSign in</html>")
    with pytest.raises(ValueError, match=r"is damaged.*github"):
        facebook(root=tmp_path)


def test_real_minesweeper():
    data = minesweeper(9, real_root("minesweeper"))
    assert data.num_edges == 2 * 39_402 and sizes(data) == [5000, 2500, 2500]


def test_real_facebook():
    data = facebook(root=real_root("facebook"))
    assert data.x.shape == (22_470, 4714) and data.y.unique().tolist() == [0, 1, 2, 3]
    assert sizes(data) == pytest.approx([13_482, 4494, 4494], abs=4)
