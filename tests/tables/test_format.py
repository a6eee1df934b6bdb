"""Folders in the first format, which every later release must open. Never write them again."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from pyg_sage import tables

FOLDER = Path(__file__).with_name("models_v1")


@pytest.mark.parametrize("name", ["features", "ids"])
def test_a_model_of_the_first_format_gives_its_recorded_results(name):
    """One has every kind of encoding, and the other knows its nodes by their ids."""
    given = FOLDER / name, FOLDER / "edges.csv", FOLDER / "nodes.csv"
    found = tables.predict(*given, quiet=True).merge(tables.embed(*given, quiet=True))
    recorded = pd.read_csv(FOLDER / f"{name}.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found, recorded, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"source": 7},
        {"defaulted": None},
        {"directed": "no"},
        {"classes": ["only one"]},
        {"features": [{"kind": "category", "column": "c", "categories": [1, 2]}]},
        {
            "features": [
                {"kind": "number", "column": "c", "mean": [], "scale": 1.0, "flag_missing": True}
            ]
        },
    ],
)
def test_a_damaged_schema_of_the_first_format_is_refused_on_opening(tmp_path, change):
    folder = shutil.copytree(FOLDER / "features", tmp_path / "model")
    saved = json.loads((folder / "model.json").read_text())
    saved["extra"]["tables"]["schema"] |= change
    (folder / "model.json").write_text(json.dumps(saved))
    with pytest.raises(tables.TableError, match=r"cannot open the model in .* damaged"):
        tables.TableModel.load(folder)


def test_the_first_format_knows_the_graph_from_before_links_were_held_out(tmp_path):
    """A model of links had that graph's fingerprint in its entry for tables, and nowhere else."""
    folder = shutil.copytree(FOLDER / "ids", tmp_path / "ids")
    saved = json.loads((folder / "model.json").read_text())
    saved["shape"]["graphs"] = ["12-44-0000000000000000"]
    (folder / "model.json").write_text(json.dumps(saved))
    assert len(tables.embed(folder, FOLDER / "edges.csv", FOLDER / "nodes.csv", quiet=True)) == 12
