import csv

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_sage.tables.building.loading import read_graph
from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.escaping import escape, unescape
from pyg_sage.tables.io.writing import (
    check_output,
    embedding_table,
    prediction_table,
    recommendation_table,
    write_table,
)

IDS = ["007", "=1+1", "'=1+1", "@x", "-5", "-a", "+1", "\tx", "\r=x", " x ", "'", 'a,"b"\r\nc', "é"]
TABLE = pa.table({"id": [1, 2]})


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.text("'=+-@ \t\r\n\xa0\x1f\x85\u2028a5.", max_size=4), min_size=1))
def test_escaping_is_undone_exactly(texts):
    assert unescape(escape(pa.array(texts))).to_pylist() == texts


@pytest.mark.parametrize("suffix", ["parquet", "csv", "tsv", "csv.gz", "TSV.GZ"])
def test_embeddings_come_back_as_features(tmp_path, suffix):
    path, ids = tmp_path / f"out.{suffix}", pa.array(IDS)
    z = torch.randn(len(IDS), 3, generator=torch.Generator().manual_seed(0))
    write_table((embedding_table(ids[i : i + 5], z[i : i + 5]) for i in (0, 5, 10)), path)
    graph = read_graph(pd.DataFrame({"s": IDS[:-1], "t": IDS[1:]}), path)
    assert graph.ids.to_pylist() == IDS
    torch.testing.assert_close(graph.data.x, (z - z.mean(0)) / z.std(0, correction=0))


def test_no_cell_is_a_formula(tmp_path):
    frame = pd.DataFrame({"=a": pd.Categorical(["=cmd", "-5"]), "b": [-1.5, 2], "c": [[1], []]})
    write_table(frame, tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        rows = list(csv.reader(file))
    assert rows == [["'=a", "b", "c"], ["'=cmd", "-1.5", "[1]"], ["-5", "2", "[]"]]
    write_table(frame, tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet")["=a"].tolist() == ["=cmd", "-5"]


def test_result_tables():
    ids = pa.array([7, 8, 9])
    predictions = prediction_table(ids[:2], ["a", "b"], torch.tensor([[0.25, 0.75], [1, 0]]))
    assert predictions.to_pydict() == {"id": [7, 8], "class": ["b", "a"], "probability": [0.75, 1]}
    links = recommendation_table(ids, [2, 0], [[0, 1], [2, 0]], [[3, 2], [1, -np.inf]])
    assert links.to_pydict() == {
        "source": [9, 9, 7],
        "target": [7, 8, 9],
        "rank": [1, 2, 1],
        "score": [3, 2, 1],
    }


def test_nothing_is_replaced_without_force(save):
    path = save("mine")
    with pytest.raises(TableError, match="--force"):
        write_table(TABLE, path)
    assert path.read_text() == "mine"
    write_table(TABLE, path, force=True)
    assert pd.read_csv(path).id.tolist() == [1, 2]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path, save):
    def chunks():
        yield TABLE
        save("mine")

    with pytest.raises(TableError, match="--force"):
        write_table(chunks(), tmp_path / "edges.csv")
    assert (tmp_path / "edges.csv").read_text() == "mine"


def test_a_failure_leaves_the_old_file(tmp_path, save):
    def chunks():
        yield TABLE
        raise KeyboardInterrupt

    path = save("mine", "out.parquet")
    with pytest.raises(KeyboardInterrupt):
        write_table(chunks(), path, force=True)
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "mine"


def test_bad_paths_are_refused_early(tmp_path, save):
    (tmp_path / "folder.csv").mkdir()
    save("", "file")
    for name, message in [("a.xlsx", "end in"), ("folder.csv", "folder"), ("file/a.csv", "writ")]:
        with pytest.raises(TableError, match=message):
            check_output(tmp_path / name, force=True)
