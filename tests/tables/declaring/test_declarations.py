import tomllib
from pathlib import Path

import pandas as pd
import pytest
import torch

from pyg_sage import tables
from pyg_sage.tables.declaring.declaration import Declaration, TableSpec
from pyg_sage.tables.declaring.toml import as_toml
from tests.tables.reading import read_graph
from tests.tables.shop import frame, shop


@pytest.mark.parametrize(
    "text", ["", "a.b c", '"\\', "x\n[target]\r", "\0\x7f\u2028", "é 🙂", "#'"]
)
def test_any_text_survives_toml(text):
    name = column = comment = text
    spec = TableSpec(key=column, links={column: name}, skip=[column], time=[name], header=False)
    declaration = Declaration({name: spec}, until=column, skip_bad_rows=True)
    text = as_toml(declaration, comments={name: [comment]})
    assert Declaration.from_dict(tomllib.loads(text)) == declaration


def test_frames_are_left_out_of_the_toml():
    declaration = Declaration.from_dict(shop())
    assert Declaration.from_dict(tomllib.loads(as_toml(declaration))) == declaration.without_files()


def test_a_proposal_is_the_declaration_that_made_the_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    graph = shop()
    for name in graph["tables"]:
        frame(graph, name).to_csv(f"data/{name}.csv", index=False)
    frame(graph, "target").to_csv("asked.csv", index=False)
    text = tables.inspect([f"data/{name}.csv" for name in graph["tables"]])
    for name, found in tomllib.loads(text)["tables"].items():
        for part in ("key", "links", "time"):
            assert found.get(part) == graph["tables"][name].get(part)
    assert 'types = { total = "number", paid_by = "category" }' in text
    target = 'table = "customers"\nfile = "asked.csv"\nlabel = "likes"\ntime = "date"'
    Path("graph.toml").write_text(f"{text}\n[target]\n{target}")
    monkeypatch.chdir("data")
    ours, theirs = (read_graph(graph=g).data.to_dict() for g in ("../graph.toml", graph))
    torch.testing.assert_close(ours, theirs)


def test_a_proposal_keeps_two_kinds_of_id_apart(save):
    ratings = save("uid,iid,stars\n1,1,5\n1,2,3\n2,1,4\n", "ratings.csv")
    friends = save("source,target\n1,2\n2,3\n3,1\n1,3\n", "friends.csv")
    found = tomllib.loads(tables.inspect([ratings, friends]))["tables"]
    assert len(set(found["ratings"]["links"].values())) == 2
    assert len(set(found["friends"]["links"].values())) == 1


@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.parametrize(
    ("columns", "time"),
    [(["date", "total"], "date"), (["date"], "date"), (["paid_by", "total"], None)],
)
def test_a_proposal_links_no_dates_or_features(columns, time, listed, tmp_path):
    graph, files = shop(), [tmp_path / "visits.csv", tmp_path / "customers.csv"]
    frame(graph, "orders")[["customerId", *columns]].to_csv(files[0], index=False)
    frame(graph, "customers").to_csv(files[1], index=False)
    found = tomllib.loads(tables.inspect(files[: 1 + listed]))["tables"]["visits"]
    assert (list(found["links"]), found.get("time")) == (["customerId"], time)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("orders", {"kye": "x"}, "has 'kye'; it takes"),
        ("orders", {"links": ["customerId"]}, "links in .tables.orders. must be a table of text"),
        ("orders", {"links": {"customerId": "people"}}, "links to 'people', which is not among"),
        ("orders", {"key": None}, "needs a key"),
        ("orders", {"file": None}, "needs a file"),
        ("orders", {"weight": "total"}, "only as edges"),
        ("orders", {"shift": "soon"}, "shift must be such as"),
        ("orders", {"skip": ["absent"]}, "has no column 'absent'"),
        ("orders", {"features": ["date"]}, "not a feature"),
        ("products", {"time": "productId"}, "products counts time in steps, but .* in dates"),
        ("orders", {"types": {"date": "category"}}, "its type is date or number"),
        ("orders", {"types": {"customerId": "number"}}, "holds ids, which take no type"),
        ("target", {"types": {"absent": "date"}}, "has no column 'absent'"),
        ("target", {"types": {"likes": "text"}}, "the label's type must be"),
        ("products", {"shift": "1d"}, "has a shift, but no time"),
        ("items", {"directed": True}, "cannot be directed"),
        ("target", {"table": None}, "needs a table"),
        ("target", {"label": None}, "needs a label"),
        ("target", {"task": "ranking"}, "has the task 'ranking'"),
        ("target", {"time": []}, "row 1 and row 41 label the same node"),
        ("target", {"split": "likes"}, "has 'cheap', not train, validation or test"),
    ],
)
def test_a_wrong_declaration_gets_a_reason(section, change, message):
    graph = shop()
    (graph if section == "target" else graph["tables"])[section] |= change
    with pytest.raises(ValueError, match=message):
        read_graph(graph=graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"graph": "absent.toml"}, "absent.toml: cannot be read"),
        ({"graph": Path(__file__)}, "test_declarations.py: .* line 1"),
        ({"graph": {}, "label": "y"}, "drop label"),
        ({"until": "2020-01-01"}, "until needs time"),
        ({"node_header": True}, "node_header needs a node table"),
        ({"split": "w"}, "split needs label"),
        ({"time": "when"}, "has no column 'when'"),
        ({"types": {"w": "number"}}, "is not in edge_features"),
        ({"two_sided": True, "directed": True}, "drop directed"),
        ({"text_model": "any"}, "no feature is a column of text"),
        ({"label": "w", "weight": "w"}, "both weight and label"),
    ],
)
def test_no_keyword_is_ignored(options, message):
    edges = None if "graph" in options else pd.DataFrame({"a": [1, 2], "b": [2, 3], "w": [1, 2]})
    with pytest.raises(ValueError, match=message):
        read_graph(edges, **options)
