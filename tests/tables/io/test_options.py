"""Delimiters, encodings, stray quotes and comments, and the rows that are refused or skipped."""

import gzip

import numpy as np
import pandas as pd
import pytest

from pyg_sage.tables import errors
from pyg_sage.tables.errors import OptionError, TableError, as_flags
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table


def rows(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


@pytest.fixture
def read(save):
    return lambda content, **options: read_table(save(content), Hints(2, **options))


@pytest.mark.parametrize("delimiter", ["::", ":", "\x01", "¦", "^", "]", "\\", " -> ", "||", ";"])
def test_any_text_may_be_the_delimiter(read, delimiter):
    cells = [["source", "target", "note"], ["1", "2", "a, b"], ["2", "3", f'"x{delimiter}y"']]
    text = "".join(delimiter.join(row) + "\n" for row in cells)
    table = read(text, delimiter=delimiter)
    assert table.names == cells[0]
    assert rows(table) == [("1", "2", "a, b"), ("2", "3", f"x{delimiter}y")]
    with pytest.raises(TableError, match="line 4 has fewer cells") as caught:
        read(f"{text}4{delimiter}5\n", delimiter=delimiter)
    assert repr(f"4{delimiter}5") in str(caught.value)


def test_a_double_colon_is_asked_about_unless_it_is_inside_ids(read):
    films = "1::Toy Story (1995)::Animation|Comedy\n2::Postman, The (1997)::Drama\n3::Up::Drama\n"
    for text in ("1::1193::5\n1::661::3\n", films):
        with pytest.raises(TableError, match="delimiter='::'"):
            read(text)
    assert rows(read(films, delimiter="::"))[1] == ("2", "Postman, The (1997)", "Drama")
    assert rows(read("Gene::1\tDrug::7\nGene::2\tDrug::8\n"))[0] == ("Gene::1", "Drug::7")


def test_a_delimiter_overrules_the_guess_or_is_refused(read):
    for spelled in ("\t", "\\t", "tab"):
        assert rows(read("1\t2\n", delimiter=spelled)) == [("1", "2")]
    assert rows(read("1;a,2;b\n", delimiter=",", header=False)) == [("1;a", "2;b")]
    with pytest.raises(TableError, match="not separated by ';'"):
        read("1,2\n", delimiter=";")
    for wrong in ("", '"', "\n", 3):
        with pytest.raises(OptionError, match="delimiter must be"):
            read("1,2\n", delimiter=wrong)


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-16-le", "mac-roman"])
def test_an_encoding_is_named_and_never_guessed(read, encoding):
    content = "from,to\r\nKöln,Genève\r\n".encode(encoding)
    for stored in (content, gzip.compress(content)):
        assert rows(read(stored, encoding=encoding)) == [("Köln", "Genève")]
        with pytest.raises(TableError, match=r"is not UTF-8.*encoding='"):
            read(stored, skip_bad_rows=True)


@pytest.mark.parametrize("encoding", ["latin-99", "base64", 8])
def test_an_unknown_encoding(read, encoding):
    with pytest.raises(OptionError, match="encoding must be"):
        read("1,2\n", encoding=encoding)


def test_messages_name_keywords_or_flags(read):
    for content, keyword, flag in [
        ("ann,bob\nu3,u4\n", "header=True or header=False", "--header or --no-header"),
        ("1,2\n3\n4,5\n", "skip_bad_rows=True", "--skip-bad-rows to"),
        (b"1,\xe9\n", "encoding='cp1252'", "--encoding cp1252"),
    ]:
        with pytest.raises(TableError, match=keyword):
            read(content)
        with as_flags(), pytest.raises(TableError, match=flag):
            read(content)


@pytest.mark.parametrize("size", [1, 2**24])
@pytest.mark.parametrize("delimiter", ["\t", "|", "::"])
def test_stray_quotes_are_text_where_cells_are_seldom_quoted(read, monkeypatch, delimiter, size):
    monkeypatch.setattr("pyg_sage.tables.io.text._BLOCK_SIZE", size)
    names = ["Bo", '"Weird Al" Yankovic', '"Heroes', '12" single', '"a" and "b"', '"'] * 100
    expected = [(str(i), name, "x") for i, name in enumerate(names)]
    text = "".join(delimiter.join(row) + "\n" for row in [("id", "name", "kind"), *expected])
    assert rows(read(text, delimiter=delimiter, header=True)) == expected


def test_a_tsv_may_still_quote_its_cells(read):
    cells = [('"Weird Al"', "a\tb"), ("two\nlines", "c")]
    text = pd.DataFrame(cells, columns=["source", "target"]).to_csv(sep="\t", index=False)
    assert rows(read(text)) == cells


@pytest.mark.parametrize("size", [1, 2**24])
@pytest.mark.parametrize(
    ("line", "fault"),
    [("7", "fewer cells"), ("7,8,9", "more cells"), ('"7"x,8', "a quote"), ("#7,8", "a comment")],
)
def test_a_bad_row_is_refused_by_line_or_skipped_and_counted(read, monkeypatch, line, fault, size):
    monkeypatch.setattr("pyg_sage.tables.io.text._BLOCK_SIZE", size)
    text = f'source,target\n1,"two\nlines"\n\n{line}\n3,4\n# note\n{line}\n{line}\n5,6'
    with pytest.raises(TableError, match=f"line 5 .*{fault}.*skip_bad_rows=True"):
        read(text)
    table = read(text, skip_bad_rows=True)
    assert rows(table) == [("1", "two\nlines"), ("3", "4"), ("5", "6")]
    assert [table.where(row) for row in range(3)] == ["line 2", "line 6", "line 10"]
    assert "skipped 3 bad rows, such as line 5" in table.notes[0]


def test_skipping_keeps_the_good_rows_below_a_bad_first_one_and_needs_some(read):
    assert rows(read("1,2,3\n1,2\n2,3\n", skip_bad_rows=True)) == [("1", "2"), ("2", "3")]
    with pytest.raises(TableError, match="only bad rows, such as line 2"):
        read("source,target\n1,2,3\n2,3,4\n", skip_bad_rows=True)


@pytest.mark.parametrize(
    "comment", ["# added in May, by Jo", "#added in May, by Jo", "// see below, Jo", '% a,"b" c']
)
def test_a_comment_in_mid_file_is_no_row(read, comment):
    assert rows(read(f"from,to\nann,bob\n{comment}\ncy,di\n")) == [("ann", "bob"), ("cy", "di")]
    assert rows(read("1 2\n# more\n2 3\n")) == [("1", "2"), ("2", "3")]


def test_what_may_be_a_comment_or_a_name_is_asked_about(read):
    with pytest.raises(TableError, match=r"line 3 may be a comment.*quotes"):
        read("from,to\nAnn Lee,Bo\n# 1 Fan,Bo\n")
    assert rows(read('from,to\nAnn Lee,Bo\n"# 1 Fan",Bo\n'))[1] == ("# 1 Fan", "Bo")
    assert rows(read("from,to\nann,bo\n#rust,bo\n"))[1] == ("#rust", "bo")


@pytest.mark.parametrize("marker", ["", "NULL", "\\N", "#N/A", "NaN", "null", "None", "NA"])
def test_a_marker_among_text_ids_is_a_missing_id(read, marker):
    text = f"from,to\n\nann,bob\nbob,{marker}\ncy,{marker}\ndi,ann\n"
    with pytest.raises(TableError, match="line 4 has no id in column 'to'"):
        read(text).require_values(["from", "to"])
    table = read(text, skip_bad_rows=True)
    assert table.ids("to").to_pylist() == ["bob", None, None, "ann"]
    table.require_values(["from", "to"])
    assert rows(table) == [("ann", "bob"), ("di", "ann")] and table.where(1) == "line 6"
    assert "skipped 2 bad rows, such as line 4" in table.notes[0]


def test_namibia_is_an_id_among_countries_but_not_among_numbers(read):
    table = read("from,to\nZA,NA\nNA,BW\nAO,ZA\n")
    assert table.ids("to").to_pylist() == ["NA", "BW", "ZA"] and "took 'NA'" in table.notes[0]
    assert read("from,to\n1,2\n1,-\n").ids("to").null_count == 1
    assert read("from,to\n1,u1\n1,u2\n1,u3\n1,u4\n1,u5\n1,NA\n").ids("to").null_count == 1


def test_a_frames_missing_id_has_its_row():
    frame = pd.DataFrame({"s": [None, 1, np.nan], "t": [None, "a", "b"]})
    with pytest.raises(TableError, match="links: row 3 has no id in column 's'"):
        read_table(frame, Hints(2, name="links")).require_values(["s"])


def test_too_many_columns_are_refused_in_every_format(save, monkeypatch):
    monkeypatch.setattr(errors, "MAX_COLUMNS", 2)
    frame = pd.DataFrame([[1, 2, 3]], columns=list("abc"))
    for source in (frame, save(frame.to_parquet(), "t.parquet")):
        with pytest.raises(TableError, match="limit of 2 columns"):
            read_table(source, Hints(1))


def test_a_table_of_unknown_kind_keeps_a_first_row_of_data(save):
    assert len(read_table(save("1,2\n2,3\n"), Hints(0))) == 2
    assert read_table(save("who,team\nann,x\n"), Hints(0)).names == ["who", "team"]
    with pytest.raises(TableError, match="header=True or header=False"):
        read_table(save("admin,root\nu0,u1\n"), Hints(0, ["column1"]))
