import csv

import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.escaping import escape, unescape
from pyg_sage.tables.io.writing import check_file, check_place, write_table
from tests.tables.reading import read_graph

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
    table = pa.table([ids, *z.t().numpy()], ["id", "z0", "z1", "z2"])
    write_table((table[i : i + 5] for i in (0, 5, 10)), path)
    graph = read_graph(pd.DataFrame({"s": IDS[:-1], "t": IDS[1:]}), path)
    assert graph.ids.to_pylist() == IDS
    torch.testing.assert_close(graph.data.x, (z - z.mean(0)) / z.std(0, correction=0))


def test_no_cell_is_a_formula(tmp_path):
    table = pa.table({"a": ["=cmd", "-5"], "b": [-1.5, 2]})
    write_table([table], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="") as file:
        assert list(csv.reader(file)) == [["a", "b"], ["'=cmd", "-1.5"], ["-5", "2"]]
    write_table([table], tmp_path / "out.parquet")
    assert pd.read_parquet(tmp_path / "out.parquet").a.tolist() == ["=cmd", "-5"]


def test_nothing_is_replaced_without_force(save):
    path = save("mine")
    with pytest.raises(TableError, match="force=True"):
        write_table([TABLE], path)
    assert path.read_text() == "mine"
    write_table([TABLE], path, force=True)
    assert pd.read_csv(path).id.tolist() == [1, 2]


def test_a_file_that_appears_meanwhile_is_kept(tmp_path, save):
    def chunks():
        yield TABLE
        save("mine")

    with pytest.raises(TableError, match="force=True"):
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
            check_place(tmp_path / name, [])
            check_file(tmp_path / name, force=True)
