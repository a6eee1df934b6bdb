"""Writes small datasets in the exact layout of OGB's downloads."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import torch

#: The folder's name inside the zip file, the split's name and the download's path.
LAYOUTS = {
    "ogbn-arxiv": ("arxiv", "time", "nodeproppred"),
    "ogbn-products": ("products", "sales_ranking", "nodeproppred"),
    "ogbl-collab": ("collab", "time", "linkproppred"),
    "ogbl-ddi": ("ddi", "target", "linkproppred"),
    "ogbl-citation2": ("citation-v2", "time", "linkproppred"),
}


def write_table(path, values):
    """Writes a gzipped table with no header, as OGB does."""
    values = np.asarray(values)
    path.parent.mkdir(parents=True, exist_ok=True)
    with gzip.open(path, "wt") as file:
        np.savetxt(file, values, "%.9g" if values.dtype.kind == "f" else "%d", ",")


def write_ogb_folder(root, name, num_nodes=200, seed=0, scramble_test=False):
    """Writes a learnable dataset of four classes under `root`; returns its folder and arrays.

    The arrays are `x`, `y`, `edges` ([E, 2], as in the file), `split` and, for collab, `weight`.
    `scramble_test` changes the test labels, or the test pairs, and nothing else.
    """
    rng, scrambler = np.random.default_rng(seed), np.random.default_rng(seed + 1)
    n, folder = num_nodes, Path(root) / name.replace("-", "_")
    raw, split_folder = folder / "raw", folder / "split" / LAYOUTS[name][1]
    y = rng.integers(4, size=n)
    x = (np.eye(4, 8)[y] + 0.5 * rng.standard_normal((n, 8))).astype(np.float32)
    pairs = np.unique(np.sort(rng.integers(n, size=(20 * n, 2)), axis=1), axis=0)
    alike = y[pairs[:, 0]] == y[pairs[:, 1]]
    pairs = pairs[(pairs[:, 0] != pairs[:, 1]) & (alike | (rng.random(len(pairs)) < 0.03))]
    edges = rng.permuted(rng.permutation(pairs), axis=1)
    arrays = {"x": x, "y": y}

    if name.startswith("ogbn-"):
        parts = np.split(rng.permutation(n), [n // 2, 3 * n // 4])
        split = dict(zip(("train", "valid", "test"), parts, strict=True))
        if scramble_test:
            y[split["test"]] = scrambler.integers(4, size=len(split["test"]))
        write_table(raw / "node-label.csv.gz", y)
        for part, nodes in split.items():
            write_table(split_folder / f"{part}.csv.gz", nodes)
    else:
        valid, test, edges = np.split(edges, [len(edges) // 10, len(edges) // 5])
        if scramble_test:
            test = scrambler.integers(n, size=test.shape)

    if name in ("ogbn-arxiv", "ogbl-citation2"):
        edges = np.concatenate([edges, edges[:3, ::-1]])  # Some papers cite each other.
        write_table(raw / "node_year.csv.gz", rng.integers(2000, 2020, n))
    if name == "ogbl-collab":
        edges = np.concatenate([edges, edges[:5], valid[:2]])  # Some pairs meet in two years.
        split = {
            part: {
                "edge": edge,
                "weight": rng.integers(1, 4, len(edge)),
                "year": rng.integers(*years, len(edge)),
            }
            for part, edge, years in (
                ("train", edges, (2000, 2018)),
                ("valid", valid, (2018, 2019)),
                ("test", test, (2019, 2020)),
            )
        }
        for part in "valid", "test":
            split[part]["edge_neg"] = rng.integers(n, size=(500, 2))
        arrays["weight"] = split["train"]["weight"]
        write_table(raw / "edge_weight.csv.gz", arrays["weight"])
        write_table(raw / "edge_year.csv.gz", split["train"]["year"])
    if name == "ogbl-ddi":
        split = {"train": {"edge": edges}} | {
            part: {"edge": edge, "edge_neg": rng.integers(n, size=(500, 2))}
            for part, edge in (("valid", valid), ("test", test))
        }
    if name == "ogbl-citation2":
        split = {
            part: {"source_node": edge[:, 0].copy(), "target_node": edge[:, 1].copy()}
            for part, edge in (("train", edges), ("valid", valid), ("test", test))
        }
        for part in "valid", "test":
            count = len(split[part]["source_node"])
            split[part]["target_node_neg"] = rng.integers(n, size=(count, 1000))
    if name.startswith("ogbl-"):
        split_folder.mkdir(parents=True, exist_ok=True)
        for part, values in split.items():
            _save_as_numpy_1(values, split_folder / f"{part}.pt")

    write_table(raw / "edge.csv.gz", edges)
    if name != "ogbl-ddi":
        write_table(raw / "node-feat.csv.gz", x)
    write_table(raw / "num-node-list.csv.gz", [n])
    write_table(raw / "num-edge-list.csv.gz", [len(edges)])
    (folder / "RELEASE_v1.txt").write_text(f"# Release note for {name}\n")
    return folder, {**arrays, "edges": edges, "split": split}


def write_ogb_archive(site, name):
    """Writes the dataset's zip file where OGB's server has it under `site`; returns its arrays."""
    inner, _, task = LAYOUTS[name]
    folder, arrays = write_ogb_folder(Path(site) / task, name)
    folder = folder.rename(folder.with_name(inner))
    shutil.make_archive(str(folder), "zip", folder.parent, inner)
    shutil.rmtree(folder)
    return arrays


def _save_as_numpy_1(values, path):
    """OGB's split files date from 2020, when NumPy's arrays were pickled under another name."""
    torch.save(values, path, _use_new_zipfile_serialization=False)
    path.write_bytes(path.read_bytes().replace(b"numpy._core.", b"numpy.core."))
