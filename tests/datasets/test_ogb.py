import csv
import gzip
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch

from pyg_sage.datasets import (
    ogb_evaluator,
    ogb_links,
    ogb_nodes,
    ogb_version,
    open_store,
    synthetic_graph,
)
from pyg_sage.datasets.ogb import folders
from tests.ogb_folders import LAYOUTS, write_ogb_archive, write_ogb_folder, write_table


@pytest.fixture(autouse=True)
def site(server, monkeypatch):
    monkeypatch.setattr(folders, "URL", server.url)
    return server


def load(name, root, **options):
    return (ogb_nodes if name.startswith("ogbn") else ogb_links)(name, root, **options)


def graph_of(result):
    return getattr(result, "data", result)


def pairs(tensor):
    return list(map(tuple, tensor.T.tolist()))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", LAYOUTS)
def test_agrees_with_ogbs_own_classes(name, tmp_path, offline):
    folder, _ = write_ogb_folder(tmp_path, name)
    before, allowed = snapshot(folder), set(torch.serialization.get_safe_globals())
    results = [load(name, tmp_path) for _ in range(2)]
    assert snapshot(folder) == before
    assert set(torch.serialization.get_safe_globals()) == allowed

    task = sys.modules[type(ogb_evaluator(name)).__module__.rpartition(".")[0]]
    original = torch.load
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "load", lambda path: original(path, weights_only=False))
        if name.startswith("ogbn"):
            dataset = task.PygNodePropPredDataset(name, str(tmp_path))
            split = dataset.get_idx_split()
        else:
            dataset = task.PygLinkPropPredDataset(name, str(tmp_path))
            split = dataset.get_edge_split()
    theirs = dataset[0]
    expected = Counter(pairs(theirs.edge_index))
    if name in ("ogbn-arxiv", "ogbl-citation2"):
        assert any((b, a) not in expected for a, b in expected)
        expected = Counter({*expected, *((b, a) for a, b in expected)})

    for result in results:
        data = graph_of(result)
        edges = pairs(data.adjacency.edge_index())
        assert Counter(edges) == expected
        assert "x" not in data if theirs.x is None else torch.equal(data.x, theirs.x)
        if name.startswith("ogbn"):
            assert torch.equal(data.y, theirs.y[:, 0])
            for part, mask in ("train", "train"), ("valid", "val"), ("test", "test"):
                assert torch.equal(data[f"{mask}_mask"].nonzero()[:, 0], split[part].sort()[0])
            assert "origin" not in data
            continue
        assert set(data.keys()) - {"edge_weight", "x"} == {"adjacency", "num_nodes"}
        ours = {"train": result.train, "valid": result.valid.pos, "test": result.test.pos}
        if name == "ogbl-collab":
            weights = theirs.edge_weight[:, 0].tolist()
            assert data.edge_weight.dtype == torch.float32
            assert sorted(zip(edges, data.edge_weight.tolist(), strict=True)) == sorted(
                zip(pairs(theirs.edge_index), weights, strict=True)
            )
        if "edge" in split["train"]:
            assert all(torch.equal(ours[part].T, split[part]["edge"]) for part in ours)
            assert torch.equal(result.valid.neg.T, split["valid"]["edge_neg"])
            assert torch.equal(result.test.neg.T, split["test"]["edge_neg"])
        else:
            assert all(torch.equal(ours[part][0], split[part]["source_node"]) for part in ours)
            assert all(torch.equal(ours[part][1], split[part]["target_node"]) for part in ours)
            assert torch.equal(result.valid.neg_dst, split["valid"]["target_node_neg"])
            assert torch.equal(result.test.neg_dst, split["test"]["target_node_neg"])


@pytest.mark.parametrize("dataset", folders.DATASETS.values(), ids=lambda dataset: dataset.name)
def test_table_matches_ogbs(dataset, site):
    task = LAYOUTS[dataset.name][2]
    with (Path(find_spec("ogb").origin).parent / task / "master.csv").open() as file:
        facts = {row[""]: row[dataset.name] for row in csv.DictReader(file)}
    assert facts["url"].endswith("/ogb/data" + dataset.url.removeprefix(site.url))
    assert (facts["download_name"], facts["split"]) == (dataset.archive, dataset.split)
    assert (facts["version"], facts["add_inverse_edge"]) == ("1", str(dataset.add_inverse_edge))
    assert ("edge_weight" in facts["additional edge files"]) == dataset.weighted
    assert facts.get("num classes") == (dataset.classes and str(dataset.classes))


@pytest.mark.parametrize(
    "missing", ["RELEASE_v1.txt", "raw/edge.csv.gz", "raw/edge_weight.csv.gz", "split/time/test.pt"]
)
def test_incomplete_folder_is_named_and_kept(missing, tmp_path, offline):
    folder, _ = write_ogb_folder(tmp_path, "ogbl-collab")
    (folder / missing).unlink()
    before = snapshot(folder)
    with pytest.raises(FileNotFoundError, match=f"lacks {missing}.*move the folder away"):
        ogb_links("ogbl-collab", tmp_path)
    assert snapshot(folder) == before


@pytest.mark.parametrize(
    ("file", "values", "message"),
    [
        ("raw/node-label.csv.gz", [1, 2], r"node-label.csv.gz must have \(200, 1\)"),
        ("raw/num-node-list.csv.gz", [150], "edge.csv.gz holds node id 199"),
        ("split/time/test.csv.gz", [-1], "split holds node id -1"),
    ],
)
def test_inconsistent_file_is_named(file, values, message, tmp_path):
    folder, _ = write_ogb_folder(tmp_path, "ogbn-arxiv")
    write_table(folder / file, values)
    with pytest.raises(ValueError, match=message):
        ogb_nodes("ogbn-arxiv", tmp_path)


@pytest.mark.parametrize("file", ["raw/node-feat.csv.gz", "split/time/valid.pt"])
def test_truncated_file_is_named(file, tmp_path):
    path = write_ogb_folder(tmp_path, "ogbl-collab")[0] / file
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ValueError, match=f"{file} is damaged"):
        ogb_links("ogbl-collab", tmp_path)


def test_split_file_may_hold_only_arrays(tmp_path):
    folder, _ = write_ogb_folder(tmp_path, "ogbl-collab")
    torch.save({"edge": gzip.compress}, folder / "split/time/valid.pt")
    with pytest.raises(ValueError, match="more than arrays"):
        ogb_links("ogbl-collab", tmp_path)


def test_split_dict_and_older_folder_name(tmp_path):
    folder, arrays = write_ogb_folder(tmp_path, "ogbl-collab")
    for file in (folder / "split/time").iterdir():
        file.unlink()
    torch.save(arrays["split"], folder / "split/time/split_dict.pt")
    folder.rename(tmp_path / "ogbl_collab_pyg")
    with torch.serialization.safe_globals([np.ndarray]):
        links = ogb_links("ogbl-collab", tmp_path)
        assert np.ndarray in torch.serialization.get_safe_globals()
    assert np.array_equal(links.test.pos.T, arrays["split"]["test"]["edge"])


def test_converts_once_and_again_when_the_files_change(tmp_path, capsys, offline):
    folder, arrays = write_ogb_folder(tmp_path, "ogbn-arxiv")
    first = ogb_nodes("ogbn-arxiv", tmp_path)
    ogb_nodes("ogbn-arxiv", tmp_path)
    assert capsys.readouterr().err.count("Making the store") == 1
    _, changed = write_ogb_folder(tmp_path, "ogbn-arxiv", scramble_test=True)
    assert not np.array_equal(arrays["y"], changed["y"])
    assert np.array_equal(ogb_nodes("ogbn-arxiv", tmp_path).y, changed["y"])
    assert np.array_equal(first.y, arrays["y"])
    assert torch.equal(ogb_nodes("ogbn-arxiv", tmp_path, half=True).x, first.x.half())
    shutil.rmtree(folder)
    assert np.array_equal(ogb_nodes("ogbn-arxiv", tmp_path).y, changed["y"])


@pytest.mark.parametrize("name", ["ogbn-products", "ogbl-citation2"])
def test_downloads_once_with_progress(name, tmp_path, site, capsys):
    arrays, root = write_ogb_archive(site.folder, name), tmp_path / "new" / "root"
    with ThreadPoolExecutor(3) as pool:
        results = list(pool.map(lambda _: load(name, root), range(3)))
    assert all(np.array_equal(graph_of(result).x, arrays["x"]) for result in results)
    assert len(site.requests) == 1
    assert "100%" in capsys.readouterr().err
    assert {path.name for path in root.iterdir()} == {name.replace("-", "_"), "stores"}


def test_failed_download_says_what_to_do(tmp_path, site):
    root = tmp_path / "root"
    (root / "ogbn_arxiv" / "raw").mkdir(parents=True)
    with pytest.raises(FileNotFoundError, match=r"404.*Save .*arxiv.zip as .*root.arxiv.zip"):
        ogb_nodes("ogbn-arxiv", root)
    arrays, site.faults = write_ogb_archive(site.folder, "ogbn-arxiv"), ["cut", *["empty"] * 3]
    with pytest.raises(FileNotFoundError, match="bytes short"):
        ogb_nodes("ogbn-arxiv", root)
    assert {path.suffix for path in snapshot(root)} - {".lock"} == {".part"}
    shutil.copy(site.folder / "nodeproppred" / "arxiv.zip", root)
    assert np.array_equal(ogb_nodes("ogbn-arxiv", root).x, arrays["x"])
    assert (root / "arxiv.zip").exists()


def test_a_damaged_archive_is_kept_and_fetched_again(tmp_path, site):
    arrays = write_ogb_archive(site.folder, "ogbn-arxiv")
    whole = (site.folder / "nodeproppred/arxiv.zip").read_bytes()
    damaged = whole[:3000] + bytes(500) + whole[3500:]
    (tmp_path / "arxiv.zip").write_bytes(damaged)
    assert np.array_equal(ogb_nodes("ogbn-arxiv", tmp_path).x, arrays["x"])
    assert [path.read_bytes() for path in tmp_path.glob("arxiv.zip.bad-*")] == [damaged]


def test_the_number_of_classes_is_the_datasets(tmp_path, offline):
    write_ogb_folder(tmp_path, "ogbn-products")
    data = ogb_nodes("ogbn-products", tmp_path)
    assert (int(data.y.max()), data.num_classes) == (3, 47)
    assert "num_classes" not in open_store(tmp_path / "stores/ogbn-products-r1")  # Older ones too.


def test_two_processes_build_at_once_with_no_input_or_network(tmp_path):
    write_ogb_folder(tmp_path, "ogbn-arxiv")
    script = """
import pathlib, sys, threading, time
contacts = []
def refuse(event, args):
    if event in ("socket.getaddrinfo", "socket.connect"):
        contacts.append(args)
        raise OSError
sys.addaudithook(refuse)
from pyg_sage.datasets import ogb_evaluator, ogb_nodes
assert "ogb" not in sys.modules
root = pathlib.Path(sys.argv[1])
(root / f"ready{sys.argv[2]}").touch()
deadline = time.monotonic() + 100
while len(list(root.glob("ready*"))) < 2 and time.monotonic() < deadline:
    time.sleep(0.002)
print(ogb_nodes("ogbn-arxiv", root).num_nodes)
ogb_evaluator("ogbn-arxiv")
assert not contacts and not hasattr(sys.modules["ogb.version"], "thread")
assert "outdated" not in sys.modules
"""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    jobs = [
        subprocess.Popen([sys.executable, "-c", script, tmp_path, rank], text=True, **pipes)
        for rank in "01"
    ]
    outputs, errors = zip(*(job.communicate() for job in jobs), strict=True)
    assert [job.returncode for job in jobs] == [0, 0], errors
    assert outputs == ("200\n", "200\n")
    assert "".join(errors).count("Making the store") == 1


def test_synthetic_nodes_are_the_generators(tmp_path, offline):
    data = ogb_nodes("ogbn-arxiv", tmp_path, synthetic=True, scale=0.01)
    expected = synthetic_graph("arxiv", 0.01)
    assert sorted(pairs(data.adjacency.edge_index())) == sorted(pairs(expected.edge_index))
    assert all(torch.equal(data[key], expected[key]) for key in ("x", "y", "val_mask"))
    assert ogb_nodes("ogbn-arxiv", tmp_path, synthetic=True, scale=0.02).num_nodes == 3387


@pytest.mark.parametrize("scale", [1e-9, 0.002])
@pytest.mark.parametrize("name", ["collab", "citation2"])
def test_synthetic_links_hide_held_out_pairs(name, scale, tmp_path, offline):
    links = ogb_links(f"ogbl-{name}", tmp_path, synthetic=True, scale=scale)
    whole = synthetic_graph(name, scale)
    linked, visible = set(pairs(whole.edge_index)), pairs(links.data.adjacency.edge_index())
    held = torch.cat([links.valid.pos, links.test.pos], dim=1)
    assert sorted(visible) == sorted(linked - {*pairs(held), *pairs(held.flip(0))})
    assert len(visible) + 2 * held.size(1) == len(linked)
    assert sorted(visible) == sorted(pairs(links.train) + pairs(links.train.flip(0)))
    for part in links.valid, links.test:
        if name == "collab":
            negatives = part.neg
        else:
            assert part.neg_dst.shape == (part.pos.size(1), 1000)
            negatives = torch.stack([part.pos[0].repeat_interleave(1000), part.neg_dst.flatten()])
        assert linked.isdisjoint(pairs(negatives)) and (negatives[0] != negatives[1]).all()
        assert negatives.min() >= 0 and negatives.max() < whole.num_nodes
    if name == "collab":
        weight = dict(zip(pairs(whole.edge_index), whole.edge_weight.tolist(), strict=True))
        assert links.data.edge_weight.tolist() == [weight[edge] for edge in visible]


def test_bad_arguments(tmp_path):
    with pytest.raises(ValueError, match="choose from ogbn-arxiv, ogbn-products"):
        ogb_nodes("ogbl-collab", tmp_path)
    with pytest.raises(ValueError, match="only a synthetic graph"):
        ogb_links("ogbl-collab", tmp_path, scale=0.5)
    with pytest.raises(ValueError, match="starts with"):
        ogb_evaluator("cora")


def test_evaluator_is_ogbs(offline):
    scores = {"y_true": torch.tensor([[1], [2]]), "y_pred": torch.tensor([[1], [0]])}
    assert ogb_evaluator("ogbn-arxiv").eval(scores) == {"acc": 0.5}
    assert ogb_evaluator("ogbl-collab").eval_metric == "hits@50"
    assert ogb_version() == sys.modules["ogb"].__version__
