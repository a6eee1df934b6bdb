import os
import runpy
from pathlib import Path

import pandas as pd
import pytest

from tests.commands import ROOT
from tests.tables.reading import read_graph


@pytest.fixture
def folder():
    folder = Path(os.environ.get("PYG_SAGE_DATA", ""), "rel-f1").resolve()
    if not (folder / "tasks").exists():
        pytest.skip("needs the Formula 1 tables and tasks in $PYG_SAGE_DATA")
    return folder


@pytest.fixture
def declaration(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "experiments")
    return runpy.run_path(str(ROOT / "experiments/rel_f1.py"))["declaration"]


@pytest.mark.parametrize("task", ["driver-dnf", "driver-top3", "driver-position"])
def test_missing_tasks_are_built_as_relbenchs(task, folder, declaration, tmp_path):
    for file in folder.glob("*.csv"):
        (tmp_path / file.name).symlink_to(file)
    found = declaration(task, tmp_path)["target"]["file"]
    expected = pd.read_csv(folder / "tasks" / f"{task}.csv", parse_dates=["date"])
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


def test_the_tables_are_relbenchs_and_no_row_sees_its_own_target(folder, declaration):
    graph = read_graph(graph=declaration("driver-dnf", folder))
    results, drivers = graph.data["results"], graph.data["drivers"]
    assert [int(drivers[f"{p}_mask"].sum()) for p in ("train", "val", "test")] == [11411, 566, 702]
    assert results.time.max() <= pd.Timestamp("2010-01-01").timestamp()

    # A label follows from the results in the 30 days after its time, by the graph's own times.
    status = pd.read_csv(folder / "results.csv", dtype=str).set_index("resultId").statusId
    row, driver = graph.data["results", "driverId", "drivers"].edge_index
    failed = status[graph.ids["results"].to_pylist()].to_numpy()[row] != "1"
    seen = pd.DataFrame({"driver": driver, "at": results.time[row], "failed": failed})
    asked = pd.DataFrame({"driver": drivers.input_nodes, "time": drivers.input_time})
    joined = asked[drivers.train_mask.numpy()].reset_index().merge(seen)
    ahead = joined[(joined["at"] - joined.time).between(1, 30 * 86400)]
    assert ahead.groupby("index").failed.any().tolist() == drivers.y[drivers.train_mask].tolist()
