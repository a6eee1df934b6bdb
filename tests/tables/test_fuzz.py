"""Damaged tables and model folders give a result or a one-line error, in little memory and time."""

import copy
import faulthandler
import gzip
import json
import random
import shutil
import sys
import tracemalloc
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from pyg_sage.tables import TableError, TableModel
from pyg_sage.training.model.saved import load_model
from tests.tables.reading import apply_schema, read_graph

FORMAT_1 = Path(__file__).with_name("models_v1")
ROUNDS = 60
MAX_BYTES, MAX_SECONDS = 2**26, 120
POOLS = []
EDGES = pd.DataFrame({"source": range(12), "target": [*range(1, 12), 0], "w": [0.5, 2] * 6})
NODES = pd.DataFrame(
    {
        "id": range(12),
        "size": [1.5, None, 3000] * 4,
        "member": [True, False] * 6,
        "city": ["Köln", 'New "York", NY', None] * 4,
        "place": [[0.5, i] for i in range(12)],
        "tags": [["a", "b"], ["c"]] * 6,
        "kind": ["p", "q", "q"] * 4,
    }
)
FORMATS = {
    "csv": lambda frame: frame.to_csv(index=False).encode(),
    "tsv": lambda frame: frame.to_csv(sep="\t", decimal=",", lineterminator="\r\n").encode(),
    "txt": lambda frame: (
        b"# note\n" + frame.iloc[:, :3].to_csv(sep=" ", na_rep="NA", index=False).encode()
    ),
    "csv.gz": lambda frame: gzip.compress(frame.to_csv(sep=";", index=False).encode(), mtime=0),
    "parquet": lambda frame: frame.to_parquet(compression=None),
}
PIECES = [
    *(bytes([byte]) for byte in b"\0\xff\"',;|\t\r\n #%[](){}\\-.e0"),
    *(b'""', b"\r\n", b"NA", b"1e999", b"9" * 30, b"\xef\xbb\xbf", b"," * 50, b"[]", b"id"),
]
JSON_VALUES = [None, True, -1, 0, 2**70, 1e308, "", "x", "(", [], [[]], [None], ["x"], {}, {"x": 1}]


def mutated(content, rng):
    content = bytearray(content)
    for _ in range(rng.randint(1, 3)):
        at, size = rng.randrange(len(content) + 1), rng.choice([0, 1, 1, 1, 4, 30, 10**6])
        copied = content[rng.randrange(at + 1) : at]
        piece = rng.choice([b"", rng.choice(PIECES), rng.choice(PIECES), rng.randbytes(1), copied])
        content[at : at + size] = piece
    return bytes(content)


def with_one_value_changed(value, rng):
    if not value or not isinstance(value, dict | list) or rng.random() < 0.1:
        return rng.choice(JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    changed = value.copy()
    changed[key] = with_one_value_changed(value[key], rng)
    return changed


@contextmanager
def result_or_one_line(outcomes):
    """A hang ends the process with a traceback, since it may be in code that no signal reaches."""
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True, file=sys.__stderr__)
    usual, pool = pa.default_memory_pool(), pa.proxy_memory_pool(pa.default_memory_pool())
    POOLS.append(pool)  # Arrays that outlive the block still free their memory through it.
    pa.set_memory_pool(pool)
    tracemalloc.start()
    try:
        yield
        outcomes.add("result")
    except TableError as error:
        assert 0 < len(str(error)) < 1200 and str(error).isprintable()
        outcomes.add("error")
    finally:
        peak = tracemalloc.get_traced_memory()[1] + pool.max_memory()
        tracemalloc.stop()
        faulthandler.cancel_dump_traceback_later()
        pa.set_memory_pool(usual)
    assert peak < MAX_BYTES


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize("damaged", ["edges", "nodes"])
def test_a_damaged_table(save, damaged, suffix):
    given = {"edges": EDGES, "nodes": NODES}
    whole, rng, outcomes = FORMATS[suffix](given[damaged]), random.Random(suffix), set()
    schema = read_graph(**given, weight="w", label="kind").schema
    for content in [whole, *(mutated(whole, rng) for _ in range(ROUNDS))]:
        given[damaged] = save(content, f"table.{suffix}")
        with result_or_one_line(outcomes):
            if rng.random() < 0.3:
                data = apply_schema(schema, **given).data
            else:
                named = rng.choice([{}, {"weight": "w", "label": "kind"}, {"header": True}])
                data = read_graph(**given, **named).data
            assert 0 <= data.edge_index.min() <= data.edge_index.max() < data.num_nodes
            assert data.x is None or data.x.to_dense().isfinite().all()
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize("name", ["model.json", "weights.safetensors", "ids.parquet"])
def test_a_damaged_model_is_refused_or_unchanged(bare, tmp_path, name):
    bare.save(tmp_path / "model")
    path, rng, outcomes = tmp_path / "model" / name, random.Random(name), set()
    whole = path.read_bytes()
    for content in [whole, *(mutated(whole, rng) for _ in range(ROUNDS))]:
        path.write_bytes(content)
        with result_or_one_line(outcomes):
            loaded = TableModel.load(tmp_path / "model")
            assert (loaded.ids, loaded.schema, loaded.scores) == (
                bare.ids,
                bare.schema,
                bare.scores,
            )
            assert content == whole or name == "model.json"  # White space in JSON is free.
    assert outcomes == {"result", "error"}


@pytest.mark.parametrize("name", ["features", "ids"])
def test_a_damaged_model_without_checksums(tmp_path, name, monkeypatch):
    folder = shutil.copytree(FORMAT_1 / name, tmp_path / name)
    saved, network = json.loads((folder / "model.json").read_text()), load_model(folder)
    rng, outcomes = random.Random(name), set()

    def with_its_extra(folder):
        """The network is whole, and building it each round would take most of the time."""
        model = copy.copy(network)
        model.extra = json.loads((folder / "model.json").read_text())["extra"]
        return model if isinstance(model.extra, dict) else load_model(folder)

    monkeypatch.setattr("pyg_sage.tables.folder.load_model", with_its_extra)
    for _ in range(ROUNDS):
        extra = with_one_value_changed(saved["extra"], rng)
        (folder / "model.json").write_text(json.dumps(saved | {"extra": extra}))
        if name == "ids" and rng.random() < 0.5:
            (folder / "model.json").write_text(json.dumps(saved))
            whole = (FORMAT_1 / "ids/ids.parquet").read_bytes()
            (folder / "ids.parquet").write_bytes(rng.choice([whole, mutated(whole, rng)]))
        with result_or_one_line(outcomes):
            model = TableModel.load(folder)
            assert name == "features" or len(model.ids["nodes"]) == model.model.shape.num_nodes
            apply_schema(model.schema, FORMAT_1 / "edges.csv", FORMAT_1 / "nodes.csv")
    assert outcomes == {"result", "error"}
