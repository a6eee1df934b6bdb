"""Files in format 2, which every later release must open. Never write them again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE

from pyg_sage import tables
from pyg_sage.datasets import open_store
from pyg_sage.training import Execution, Settings, load_model, train_nodes

FOLDER = Path(__file__).with_name("formats_v2")
TABLES = Path(__file__).with_name("tables") / "models_v1"
IDS = torch.arange(24)
PAIRS = torch.stack([IDS, (IDS * 5 + 3) % 24])
BUYS = "user", "buys", "item"
BEGUN = Settings(fanouts=(2,), hidden=4, epochs=3, eval_every=1)


def plain():
    source = IDS.repeat(3)
    step = 3 + 3 * (torch.arange(72) // 24) + (source % 11 == 0)  # Mostly within a class.
    return Data(
        x=torch.stack([IDS % 3 + IDS % 2, IDS % 5, IDS % 7], 1).float(),
        y=IDS % 3,
        edge_index=torch.stack([source, (source + step) % 24]),
        edge_weight=1 + torch.arange(72.0) % 4,
        train_mask=IDS < 12,
        val_mask=IDS >= 12,
    )


def typed(timed=False):
    data, graph = HeteroData(), plain()
    data["user"].update({key: graph[key] for key in ("x", "y", "train_mask", "val_mask")})
    data["item"].num_nodes = 24
    data[BUYS].edge_index = graph.edge_index
    if timed:
        data[BUYS].time, data[BUYS].edge_attr = torch.arange(72), graph.edge_weight[:, None]
        data["user"].time = 40 + IDS
    return data


def network(width, classes):
    return GraphSAGE(width, 4, 2, classes, act="elu")


RESULTS = {
    "classes": lambda model: model.predict(plain()),
    "numbers": lambda model: model.predict(plain()),
    "own_network": lambda model: model.predict(plain()),
    "links": lambda model: model.score(plain(), PAIRS),
    "pair_labels": lambda model: model.score(plain(), PAIRS),
    "typed_nodes": lambda model: model.predict(typed(timed=True)),
    "typed_links": lambda model: model.score(typed(), PAIRS),
}


def shop():
    """Two tables with keys, and the dated purchases that link them."""
    n = pd.RangeIndex(72).to_numpy()
    days = pd.Timestamp("2020-01-01") + pd.to_timedelta(n, "D")
    users = pd.DataFrame({"user": n[:24], "age": 20.5 + n[:24] % 7, "kind": ["a", "b"] * 12})
    items = pd.DataFrame({"item": n[:6], "colour": ["red", "blue", "red"] * 2})
    buys = pd.DataFrame({"user": n % 24, "item": n * n // 5 % 6, "day": days, "paid": n % 4 + 0.5})
    declared = {
        "users": {"file": users, "key": "user"},
        "items": {"file": items, "key": "item"},
        "buys": {"file": buys, "links": {"user": "users", "item": "items"}, "time": "day"},
    }
    return {"tables": declared, "target": {"table": "users", "label": "kind"}}


TABLE_RESULTS = {
    "table_nodes": lambda model: tables.predict(
        model, TABLES / "edges.csv", TABLES / "nodes.csv", probabilities=True, quiet=True
    ),
    "table_links": lambda model: tables.recommend(model, TABLES / "edges.csv", top=2, quiet=True),
    "table_several": lambda model: tables.predict(model, graph=shop(), quiet=True),
}


@pytest.mark.parametrize("name", RESULTS)
def test_a_model_gives_its_recorded_results(name):
    model = load_model(FOLDER / name, network=network if name == "own_network" else None)
    recorded = load_file(FOLDER / "results.safetensors")[name]
    assert_close(RESULTS[name](model), recorded, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", TABLE_RESULTS)
def test_a_model_of_tables_gives_its_recorded_results(name):
    found, recorded = (
        TABLE_RESULTS[name](FOLDER / name),
        pd.read_parquet(FOLDER / f"{name}.parquet"),
    )
    pd.testing.assert_frame_equal(found, recorded, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(("name", "left"), [("unfinished", 2), ("finished", 0)])
def test_a_checkpoint_goes_on_from_its_epoch(name, left, tmp_path):
    shutil.copy(FOLDER / f"{name}.safetensors", tmp_path / "run-0.safetensors")
    epochs = []
    execution = Execution("cpu", False, tmp_path, resume=True, on_epoch=lambda *_: epochs.append(1))
    report = train_nodes(plain(), BEGUN, execution=execution)
    assert (len(epochs), report.records[0].epochs) == (left, 3)
    if not left:
        recorded = load_file(FOLDER / "results.safetensors")[name]
        assert_close(report.model.predict(plain()), recorded, atol=1e-4, rtol=1e-4)


def assert_holds(stored, given):
    """One graph or one type. The edges are stored by destination, then source."""
    given = dict(given.items())
    if (edges := given.pop("edge_index", None)) is not None:
        order = (edges[1] * 24 + edges[0]).argsort()
        assert torch.equal(stored.adjacency.edge_index(), edges[:, order])
        given = {key: value[order] if len(value) == 72 else value for key, value in given.items()}
    assert_close({key: stored[key] for key in given}, given, atol=0, rtol=0)


def test_stores_hold_their_graphs():
    assert_holds(open_store(FOLDER / "store"), plain())
    stored, given = open_store(FOLDER / "typed_store"), typed(timed=True)
    for kind in "user", "item", BUYS:
        assert_holds(stored[kind], given[kind])


def test_these_are_of_format_2():
    assert {json.loads(path.read_bytes())["version"] for path in FOLDER.glob("*/*.json")} == {2}
