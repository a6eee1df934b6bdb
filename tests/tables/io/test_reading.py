import gzip

import pandas as pd
import pyarrow as pa
import pytest

from pyg_sage.tables import errors
from pyg_sage.tables.errors import TableError
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table
from tests.tables.reading import read_graph

PATH = [("1", "2"), ("2", "3")]


@pytest.mark.parametrize(
    "text",
    [
        "source,target\n1,2\n2,3\n",
        "1,2\n2,3",
        "left;right\r\n1;2\r\n2;3\r\n",
        "\ufeff1\t2\n2\t3\n",
        "a|b\r1|2\r2|3\r",
        "a,b\r\n1,2\n2,3\r\n",
        "\n\n Source , TARGET \n\n 1 , 2 \n,\n  \n2,3\n\n",
        '"a","b"\n"1","2"\n"2","3"\n',
        "# Directed graph: it's \"big\n# Nodes: 3 Edges: 2\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "% sym unweighted\n% 2 3\n1 2\n2 3\n",
        "  1   2 \n2\t3\n",
        "# one two\n1 2\n# three\n# and four\n2 3\n",
        "#source,target\n1,2\n2,3\n",
        "1 2 {'a': 1, 'b': 2}\n2 3 {'a': 1, 'b': 2}\n",
        "My graph\n1,2\n2,3\n",
        "Links,\n,\nleft,right\n1,2\n2,3\n",
        "Exported today, by Ann\nsource,target\n1,2\n2,3\n",
        "sep=;\na;b\n1;2\n2;3\n",
        ",source,target\n0,1,2\n1,2,3\n",
        ",0,1\n0,1,2\n1,2,3\n",
        "kind,target,source\nx,2,1\ny,3,2\n",
        "a,b\n1,2,\n2,3,\n",
        'a,b\n1,2\n2,"3",,\n',
        '"a", "b"\n "1", "2" \n2,  "3"\n',
        "source,target\n1,2\nsource,target\n2,3\n",
    ],
)
def test_layouts_give_the_same_edges(save, links, text):
    assert links(read_graph(save(text), directed=True)) == PATH
    assert links(read_graph(save(text.replace("\n", "\r\n")), directed=True)) == PATH


@pytest.mark.parametrize(
    "rows",
    [
        [("ann", "bob"), ("bob", "cy")],
        [("u17", "u5"), ("u3", "u8")],
        [("#python", "#java"), ("#java", "#c")],
        [("Ann Lee", "Bob Ray"), ("Bob Ray", "Cy Dunn"), ("Cy Dunn", "O'Neil")],
        [("007", "7"), ("NA", "null"), ("1e3", "1.0")],
        [("1", "2")],
    ],
)
def test_a_headerless_list_loses_no_edge(save, links, rows):
    path = save("".join(f"{a},{b}\n" for a, b in rows))
    assert links(read_graph(path, directed=True)) == sorted(rows)


@pytest.mark.parametrize("top", ["ann,bob", "node1,node2"])
def test_a_doubtful_header_is_asked_about(save, top):
    path = save(f"{top}\nnode3,node4\n")
    with pytest.raises(TableError, match=f"line 1, '{top}'.*header=True or header=False"):
        read_graph(path)
    assert read_graph(path, header=True).data.num_nodes == 2
    assert read_graph(path, header=False).data.num_nodes == 4


@pytest.mark.parametrize("row", ["{0},{1}\n", "u{0},u{1}\n", "{0},{1},0.5\n"])
def test_an_odd_first_edge_is_not_taken_for_a_header(save, links, row):
    rows = "".join(row.format(i, i + 1) for i in range(12))
    weight = ",2" * (row.count(",") - 1)
    path = save(f"ann,fay{weight}\n{rows}")
    with pytest.raises(TableError, match=r"'ann,fay.*header=True or header=False"):
        read_graph(path)
    assert ("ann", "fay") in links(read_graph(path, header=False))
    for top in ("citing,cited", "node1,node2", "FromNode,ToNode"):
        assert read_graph(save(f"{top}{weight and ',w'}\n{rows}")).data.num_nodes == 13


def test_a_header_is_told_from_ids_of_one_pattern(save):
    rows = "".join(f"u{i},u{i + 1}\n" for i in range(10))
    assert read_graph(save("follower,followee\n" + rows)).data.num_nodes == 11
    with pytest.raises(TableError, match="header=True"):
        read_graph(save("root,u0\n" + rows))


def test_the_node_table_has_a_header_of_its_own(save):
    edges, nodes = save("ann,bob\ncy,di\n"), save("who,team\nann,x\nbob,x\ncy,z\n", "n.csv")
    with pytest.raises(TableError, match="node_header=True"):
        read_graph(edges, nodes, header=False)
    graph = read_graph(edges, nodes, header=False, label="TEAM")
    assert graph.data.y.tolist() == [0, 0, 1, -1]


def test_columns_are_named_by_a_comment_or_by_position(save):
    path = save("# a b w\n1 2 0.5\n")
    for name in ("w", "column3"):
        graph = read_graph(path, weight=name)
        assert graph.data.edge_weight.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("stem", ["e*", "e[1]", 'it\'s "?"', "a\\b[1]", "k=v"])
def test_a_file_name_is_just_a_name(tmp_path, save, links, stem):
    frame = pd.DataFrame(PATH, columns=["x'); DROP TABLE t; --", 'y"'])
    frame[:1].to_parquet(tmp_path / "e1.parquet")
    parquet = save(frame.to_parquet(), f"{stem}.parquet")
    packed = save(gzip.compress(frame.to_csv(index=False).encode()), f"{stem}.csv.gz")
    options = {"source": frame.columns[0], "directed": True}
    for path in (parquet, packed):
        assert links(read_graph(path, **options)) == PATH


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("# nothing here\n", "is empty"),
        ("source,target\n", "is empty"),
        ("1\n2\n", "needs a source and a target"),
        ("a,b\n1,2\n3\n4,5\n", "line 3 has fewer cells.*'3'"),
        ("# x\na,b\n1,2\n3,4,5\n6,7\n", "line 4 has more cells.*'3,4,5'"),
        ("1 2\n2 3 1\n3 4 1\n", "line 2 has more cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "line 3 has a quote"),
        ('from,to\n1,2\n3,"4\n5,6\n', "line 3 has a quote"),
        ('a,b\n1,2\n3,"4"5\n5,6\n', "line 3 has a quote"),
        ("1,2\n" * 9000 + "3,\0\0\0", "line 9,001 has a NUL"),
        ("a,b\n1,2.0\n2,3.0\n", "column 'b' has ids such as '2.0'"),
        ("1,2\n2,3\n3,4\n4,5\n5,6\nNA,7\n", "line 6 has no id in column 'column1'"),
        (b"1,2\n" * 9000 + b"\xe9,3\n", "line 9,001 is not UTF-8"),
        ("a,b\n1,2\n3,\n", "line 3 has no id in column 'b'"),
        ("a,b\n1,é\n".encode("latin-1"), "not UTF-8"),
        ("a,b\n1,2\n".encode("utf-16"), "not UTF-8"),
        (gzip.compress(b"1,2\n" * 999, mtime=0)[:-12], "cannot be read"),
        (b"PAR1 and no more", "cannot be read"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_bad_file_gets_one_line(save, content, message):
    with pytest.raises(TableError, match=f"edges.csv: .*{message}") as caught:
        read_graph(save(content))
    assert "\n" not in str(caught.value)


def test_what_is_no_table(tmp_path):
    for source, message in [(tmp_path / "x", "No such"), (tmp_path, "not a file"), ([], "list")]:
        with pytest.raises(TableError, match=message):
            read_graph(source)


@pytest.mark.parametrize("limit", ["MAX_ROWS", "MAX_COLUMNS", "MAX_FILE_BYTES", "MAX_LINE_BYTES"])
def test_limits(save, monkeypatch, limit):
    monkeypatch.setattr(errors, limit, 2)
    with pytest.raises(TableError, match="limit of 2 "):
        read_graph(save("1,2,3\n" * 3))


def test_a_file_longer_than_its_head(save, links):
    rows = [(str(i), str(i + 1)) for i in range(3000)]
    text = "# note\r\n" * 1000 + "".join(f"{a}  {b}\r\n" for a, b in rows)
    assert links(read_graph(save(text), directed=True)) == sorted(rows)


def test_very_long_cells(save):
    rows = "".join(f'{i},"{[i + 0.123456] * 20_000}"\n' for i in (1, 2))
    graph = read_graph(save("1,2\n"), save("id,v\n" + rows, "n.csv"))
    assert graph.data.x.shape == (2, 20_000)


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_bad_line_has_its_number_with_either_line_end(save, end):
    with pytest.raises(TableError, match="line 6 has fewer cells"):
        read_graph(save(end.join(["# note", "", "a,b", "1,2", "2,3", "4", "5,6", ""])))


def test_two_words_are_a_header_above_many_numbers_but_may_be_ids_among_names(save):
    rows = "".join(f"{i},{i + 100}\n" for i in range(20))
    assert read_graph(save("Lieferant,Teil\n" + rows)).data.num_nodes == 40
    rows = "".join(f"u{i},u{i + 100}\n" for i in range(20))
    with pytest.raises(TableError, match=r"'admin,root'.*header=True or header=False"):
        read_graph(save("admin,root\n" + rows))


def test_comments_among_the_data_start_as_those_on_top(save, links):
    assert links(read_graph(save("% a\n1 2\n% more\n2 3\n"), directed=True)) == PATH
    assert links(read_graph(save("# a\nsource,target\n#,x\n"), directed=True)) == [("#", "x")]


@pytest.mark.parametrize("size", [1, 50, 2**24])
def test_quoted_lines_may_straddle_blocks(save, links, monkeypatch, size):
    monkeypatch.setattr("pyg_sage.tables.io.text._BLOCK_SIZE", size)
    rows = [(f'a, "{i}"\n\nb', f"c{i}") for i in range(200)]
    text = pd.DataFrame(rows, columns=["source", "target"]).to_csv(index=False)
    assert links(read_graph(save(text), directed=True)) == sorted(rows)
    with pytest.raises(TableError, match="line 602 has more cells"):
        read_graph(save(text + "x,y,z\n"))


def test_a_wide_table_is_read_and_one_past_the_limit_is_refused(save):
    def table(width):
        names = ",".join(f"feature_{j:07}" for j in range(width))
        return save(f"id,{names}\n1{',0' * width}\n2{',1' * width}\n", "n.csv")

    assert len(read_table(table(7000), Hints(1)).names) == 7001
    with pytest.raises(TableError, match="limit of 20,000 columns"):
        read_table(table(20_000), Hints(1))


@pytest.mark.parametrize("kind", [pa.string(), pa.string_view()])
def test_an_arrow_table_keeps_its_values_beside_pandas_metadata(links, kind):
    frame = pd.DataFrame(PATH, columns=["s", "t"], index=[5, 9])
    arrow = pa.Table.from_pandas(frame)
    arrow = arrow.set_column(0, "s", arrow["s"].cast(kind))
    assert links(read_graph(arrow, directed=True)) == PATH


def test_parquet_with_text_that_is_not_utf8_is_refused(save):
    content = pd.DataFrame({"s": ["ann"], "t": ["bob"]}).to_parquet(compression=None)
    with pytest.raises(TableError, match=r"e\.parquet: cannot be read.*UTF"):
        read_graph(save(content.replace(b"bob", b"b\xffb"), "e.parquet"))
