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


def test_the_first_format_knows_the_graph_from_before_links_were_held_out(tmp_path):
    """A model of links had that graph's fingerprint in its entry for tables, and nowhere else."""
    folder = shutil.copytree(FOLDER / "ids", tmp_path / "ids")
    saved = json.loads((folder / "model.json").read_text())
    saved["shape"]["graphs"] = ["12-44-0000000000000000"]
    (folder / "model.json").write_text(json.dumps(saved))
    assert len(tables.embed(folder, FOLDER / "edges.csv", FOLDER / "nodes.csv", quiet=True)) == 12
