import json
import os
import uuid
from collections import Counter
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.writing import write_table
from tests.tables.reading import apply_schema, read_graph

EDGES = pd.DataFrame({"s": [1, 2], "t": [2, 3], "w": [1.0, 2.0]})
NODES = pd.DataFrame({"id": [3, 1, 2], "size": [1.5, 2, 4], "kind": ["b", None, "a"]})


def table(graph, name):
    return graph.schema.declaration.tables[name]


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(*[st.integers(0, 11)] * 2, st.integers(0, 5)), min_size=1), st.booleans())
def test_edges_match_a_dictionary(rows, directed):
    assume(any(w for *_, w in rows))
    sums = Counter()
    for a, b, w in rows:
        sums[a, b] += w
    both = {p: max(sums[a, b], sums[b, a]) for a, b in sums for p in ((a, b), (b, a))}
    expected = sums if directed else both
    frame = pd.DataFrame(rows, columns=["s", "t", "w"])
    graph = read_graph(frame, weight="w", directed=directed)
    ids = graph.ids.to_pylist()
    assert ids == sorted({end for pair in sums for end in pair})
    pairs = [(ids[a], ids[b]) for a, b in graph.data.edge_index.t().tolist()]
    assert list(zip(pairs, graph.data.edge_weight.tolist(), strict=True)) == sorted(
        expected.items(), key=lambda edge: edge[0][::-1]
    )
    plain = read_graph(frame, directed=directed).data
    assert torch.equal(plain.edge_index, graph.data.edge_index)
    assert plain.edge_weight is None and plain.x is None and plain.y is None


def test_node_order_and_labels(save, links):
    graph = read_graph(save("10,1\n1,2\n2,3\n3,9\n"), NODES, label="kind")
    assert graph.ids.to_pylist() == [3, 1, 2, 9, 10]
    assert graph.schema.classes == ["a", "b"]
    assert graph.data.y.tolist() == [1, -1, 0, -1, -1]
    assert graph.data.x.shape == (5, 1)
    assert (10, 1) in links(graph) and (1, 10) in links(graph)
    assert any("no row for 2 ids" in note for note in graph.notes)


def test_ids_come_back_as_given(save):
    assert read_graph(save("1,2\n2,007\n"), NODES).ids.to_pylist() == ["3", "1", "2", "007"]
    assert read_graph(EDGES, save("id\n2\n1\n3\n")).ids.to_pylist() == ["2", "1", "3"]
    assert read_graph(EDGES.astype(float)).ids.to_pylist() == [1, 2, 3]
    assert read_graph(EDGES.astype("category")).ids.to_pylist() == [1, 2, 3]
    assert read_graph(EDGES, NODES.set_index("id")).ids.to_pylist() == [3, 1, 2]
    huge = pd.DataFrame({"s": [2**64 - 1], "t": [2**63]})
    assert read_graph(huge).ids.to_pylist() == [2**63, 2**64 - 1]
    mixed = pd.DataFrame({"s": [1, "a"], "t": [" a", 1]})
    assert read_graph(mixed).ids.to_pylist() == ["1", "a", " a"]


def test_numeric_labels(save):
    nodes = save("id,y\n1,10.0\n2,NA\n3,2\n")
    graph = read_graph(EDGES, nodes, label="y")
    assert (graph.schema.classes, graph.data.y.tolist()) == (["2", "10"], [1, -1, 0])


def test_spellings_of_a_class_are_one_class():
    nodes = pd.DataFrame({"y": ["café", "CAFÉ", "cafe\u0301 ", "a", "A"], "id": range(5)})
    graph = read_graph(EDGES, nodes, label="y", id="id")
    assert (graph.schema.classes, graph.data.y.tolist()) == (["A", "a", "café"], [2, 2, 2, 1, 0])


def test_a_column_called_id_stands_in_for_an_unfit_first_one():
    assert table(read_graph(EDGES, NODES[["kind", "size", "id"]]), "nodes").key == "id"


def test_a_table_of_labels_may_list_few_nodes():
    edges = pd.DataFrame({"s": range(20), "t": range(1, 21)})
    graph = read_graph(edges, NODES[["id", "kind"]], label="kind")
    assert graph.data.num_nodes == 21


@pytest.mark.parametrize(
    ("edges", "nodes", "options", "message"),
    [
        (EDGES, None, {"source": "x"}, "edge table: has no column 'x'; its columns are 's', 't'"),
        (EDGES, None, {"source": "s", "target": "S"}, "both source and target"),
        (EDGES, None, {"label": "kind"}, "pass one with nodes"),
        (
            EDGES.assign(w=[1, -2]),
            None,
            {"weight": "w"},
            "row 2 has a negative weight in column 'w'",
        ),
        (EDGES.assign(w=[1, None]), None, {"weight": "w"}, "row 2 has a missing weight"),
        (EDGES.assign(w=[1, 1e99]), None, {"weight": "w"}, "too large"),
        (EDGES.assign(w=0), None, {"weight": "w"}, "only weights of 0"),
        (EDGES.assign(w=["1", "x"]), None, {"weight": "w"}, "'x', which is not a number"),
        (EDGES.set_axis(["order_id", "user_id", "item_id"], axis=1), None, {}, "three columns"),
        (
            pd.DataFrame({"txn": ["t1", "t2", "t3"], "payer": [1, 1, 2], "payee": [2, 3, 1]}),
            None,
            {},
            "three columns",
        ),
        (
            EDGES.assign(at=1, y=["a", "b"]),
            NODES.assign(at=2),
            {"time": "at", "label": "y"},
            "row 1 asks about a node before",
        ),
        (EDGES.assign(s=["1.23457E+15", "2"]), None, {}, "'s' has '1.23457E.15'.*lost id"),
        (EDGES, NODES.assign(id=["03", "1", "2"]), {}, "the id '3'.*spells '03'"),
        (EDGES.assign(s=[1.5, 2]), None, {}, "'s' has '1.5'"),
        (EDGES, NODES.assign(id=[1, 2, 1]), {}, "duplicate ids, such as '1' in row 1 and row 3"),
        (EDGES + 10, NODES, {}, "100% of the ids match no node, such as '13'"),
        (EDGES, NODES.assign(kind="a"), {"label": "kind"}, "only one class, 'a'"),
        (EDGES, NODES.assign(kind=None), {"label": "kind"}, "'kind' is empty"),
        (EDGES, NODES, {"label": "id"}, "both id and label"),
        (EDGES, NODES, {"label": "kind", "features": ["kind"]}, "is the label"),
        (EDGES, NODES.set_axis(["id", "a", "a"], axis=1), {}, "2 columns called 'a'"),
    ],
)
def test_bad_tables(edges, nodes, options, message):
    with pytest.raises(TableError, match=message):
        read_graph(edges, nodes, **options)


def test_a_saved_schema_keeps_its_meaning(save):
    saved = """{"version": 1, "source": "s", "target": "t", "id": "id", "weight": "w",
      "label": "y", "defaulted": ["source", "target"], "directed": true,
      "two_sided": false, "classes": ["p", "q"],
      "features": [
        {"kind": "number", "column": "n", "mean": 1.0, "scale": 2.0, "flag_missing": true,
         "decimal_mark": null},
        {"kind": "boolean", "column": "b", "flag_missing": false},
        {"kind": "category", "column": "c", "categories": ["1", "x"]},
        {"kind": "vector", "column": "v", "mean": [0.0, 1.0], "scale": 2.0,
         "flag_missing": false, "separator": null},
        {"kind": "bag", "column": "g", "tokens": ["5", "7"], "separator": "|"}]}"""
    schema = Schema.from_dict(json.loads(saved))
    assert Schema.from_dict(json.loads(json.dumps(schema.to_dict()))) == schema
    nodes = pd.DataFrame(
        {
            "G": [[7, 8, 7], None],
            "v": ["2 5", None],
            "c": [1.0, 2.0],
            "b": ["yes", "0"],
            "n": ["5", "NA"],
            "id": ["new", "newer"],
        }
    )
    data = apply_schema(schema, save("from,to,w\nnewer,new,3\n"), nodes).data
    assert data.x.tolist() == [[2, 0, 1, 1, 0, 1, 2, 0, 1], [0, 1, 0, 0, 0, 0, 0, 0, 0]]
    assert (data.edge_index.tolist(), data.edge_weight.tolist()) == ([[1], [0]], [3])
    assert data.y is None


def test_a_schema_refuses_what_it_cannot_serve():
    schema = read_graph(EDGES, NODES, label="kind", source="s").schema
    for edges, nodes, message in [
        (EDGES, None, "pass nodes"),
        (EDGES, NODES[["id"]], "no column 'size'"),
        (EDGES, NODES.assign(size="big"), "'size' has 'big'"),
        (EDGES[["t", "w"]], NODES, "no column 's'"),
        (EDGES, NODES[["size"]].assign(size=[1, 2, 3]), "no column 'id' of ids"),
    ]:
        with pytest.raises(TableError, match=message):
            apply_schema(schema, edges, nodes)


def test_facebook_pages():
    folder = Path(os.environ.get("PYG_SAGE_DATA", "")) / "facebook"
    if not (folder / "words.json").exists():
        pytest.skip("needs the Facebook pages in $PYG_SAGE_DATA")
    words = json.loads((folder / "words.json").read_text())
    pages = pd.read_csv(folder / "pages.csv")
    pages["words"] = [words[str(id)] for id in pages.id]
    data = read_graph(folder / "edges.csv", pages, label="page_type").data
    edges = pd.read_csv(folder / "edges.csv")
    assert data.num_edges == 2 * len(edges) - (edges.id_1 == edges.id_2).sum()
    assert data.x.crow_indices().diff().tolist() == [len(set(bag)) for bag in pages.words]
    assert data.y.bincount().tolist() == pages.page_type.value_counts().sort_index().tolist()


def test_a_row_of_totals_is_no_node():
    nodes = pd.DataFrame({"id": ["a", "b", "Total"], "size": [1, 2, 3]})
    with pytest.raises(TableError, match=r"'Total' in column 'id', looks like a row of totals"):
        read_graph(pd.DataFrame({"s": ["a"], "t": ["b"]}), nodes)
    assert len(read_graph(pd.DataFrame({"s": ["a"], "t": ["Total"]}), nodes).ids) == 3


@pytest.mark.parametrize(
    ("names", "options", "ends"),
    [
        ("id,src,dst,x", {}, "src,dst"),
        ("date,From_ID,To_ID,x", {}, "From_ID,To_ID"),
        ("id,source,b,x", {"target": "b"}, "source,b"),
        ("edge_id,a,b,x", {}, "a,b"),
        ("~id,~from,~to,x", {}, "~from,~to"),
        ("id,from_account,to_account,x", {}, "from_account,to_account"),
        ("id,x,:START_ID,:END_ID", {}, ":START_ID,:END_ID"),
        ("txn,sender,receiver,x", {}, "sender,receiver"),
        ("a,b,from_date,to_date", {}, "a,b"),
        ("a,b,start,end", {}, "a,b"),
        ("row,col,value,x", {}, "row,col"),
        ("person,employer,from,to", {}, "person,employer"),
    ],
)
def test_the_ends_are_found(names, options, ends):
    edges = pd.DataFrame([[1, 2, 3, 4], [5, 6, 7, 8]], columns=names.split(","))
    assert ",".join(table(read_graph(edges, **options), "edges").links) == ends


@pytest.mark.parametrize(
    "text",
    [
        ",node,size\n0,2,1.5\n1,0,2.5\n2,1,4\n",
        ",size\n2,1.5\n0,2.5\n1,4\n",
        "name,id,size\nann,2,1.5\nbob,0,2.5\ncy,1,4\n",
        ",,node,size\n,,2,1.5\n,,0,2.5\n,,1,4\n",
    ],
)
def test_a_row_index_or_a_name_is_not_taken_for_the_id(save, text):
    graph = read_graph(save("0,1\n1,2\n"), save(text, "n.csv"))
    assert graph.ids.to_pylist() == ["2", "0", "1"]
    assert [encoding.column for encoding in graph.schema.features] == ["size"]


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 4, name="n"), pd.Index(["1", "2", "3"])])
def test_parquet_keeps_a_frames_index_in_front(save, links, index):
    nodes = save(pd.DataFrame({"age": [30, 10, 20]}, index).to_parquet(), "n.parquet")
    edges = save(EDGES.groupby(["s", "t"]).sum().to_parquet(), "e.parquet")
    graph = read_graph(edges, nodes, directed=True)
    assert list(map(int, graph.ids.to_pylist())) == [1, 2, 3] and graph.data.x.size(1) == 1
    assert list(table(graph, "edges").links) == ["s", "t"]


@pytest.mark.skipif(not hasattr(pa, "uuid"), reason="needs Arrow's UUID type")
def test_uuids_are_ids():
    one, two = uuid.UUID(int=1), uuid.UUID(int=2**127)
    graph = read_graph(pd.DataFrame({"s": [one], "t": [two]}))
    assert graph.ids.to_pylist() == [str(one), str(two)]


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ("cat,dog,NA", "cat,dog"),
        ("cat,dog,\\N", "cat,dog"),
        ("cat,dog,#N/A,", "cat,dog"),
        ("cat,dog,NA,", "NA,cat,dog"),
        ("EU,APAC,NA", "APAC,EU,NA"),
        ("Gold,Silver,None", "Gold,None,Silver"),
    ],
)
def test_an_exports_marker_for_no_label_is_no_class(save, labels, classes):
    rows = "".join(f"{i},{label}\n" for i, label in enumerate(labels.split(","), 1))
    graph = read_graph(EDGES, save("id,y\n" + rows), label="y")
    assert graph.schema.classes == classes.split(",")
    assert any("for no label" in note for note in graph.notes) == (classes == "cat,dog")


@pytest.mark.parametrize(
    ("text", "weights"),
    [
        ('a,b,w\n1,2,"1,234"\n2,3,5\n', [1234, 5]),
        ("a;b;w\n1;2;1,250\n2;3;2,500\n", [1.25, 2.5]),
        ("a;b;w\n1;2;1.250\n2;3;2.500\n", [1.25, 2.5]),
        ("a;b;w\n1;2;1.200\n2;3;950\n", [1200, 950]),
        ("a;b;w\n1;2;1,200\n2;3;950\n", [1200, 950]),
    ],
)
def test_thousands_are_told_from_decimals(save, text, weights):
    assert read_graph(save(text), weight="w", directed=True).data.edge_weight.tolist() == weights


def test_a_slice_of_a_table_is_read_and_written_as_its_copy(tmp_path):
    columns = {"id": "7123", "y": ["zz", "=a", "b", ""], "tags": ["[z]", "[a, b]", "c", "[a]"]}
    whole = pa.table({k: pa.array(list(v), pa.large_string()) for k, v in columns.items()})
    write_table([whole[1:]], tmp_path / "n.csv")
    for nodes in (whole[1:], tmp_path / "n.csv"):
        graph = read_graph(EDGES, nodes, label="y")
        assert (graph.ids.to_pylist(), graph.schema.classes) == (["1", "2", "3"], ["=a", "b"])
        assert graph.data.x.tolist() == [[1, 1, 0], [0, 0, 1], [1, 0, 0]]
