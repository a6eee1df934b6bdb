import json

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_sage.tables import errors
from pyg_sage.tables.building.schema import Schema
from pyg_sage.tables.columns.encodings import Bag, Boolean, Category, Number, Vector
from pyg_sage.tables.errors import TableError
from tests.tables.reading import apply_schema, read_graph

EDGES = pd.DataFrame({"s": [0], "t": [1]})


def read(column, **options):
    nodes = pd.DataFrame({"id": range(len(column)), "c": column})
    return read_graph(EDGES, nodes, **options)


def z(numbers):
    return (np.array(numbers) - np.mean(numbers)) / np.std(numbers)


@pytest.mark.parametrize(
    "column",
    [
        [1234.5, -2, 0.25],
        [1234.5e300, -2e300, 0.25e300],
        ["1234,5", "-2", "0,25"],
        ["1.234,5", "−2", "0,25"],
        ["$1,234.50", "-2", " .25 "],
        ["1,234.50", "(2.00)", "0.25"],
        ["1234.5", "2-", "0.25"],
        ["１２３４．５", "－２", "0.25"],
        ["123450%", "-200%", "0.25"],
    ],
)
def test_numbers_are_standardised(column):
    np.testing.assert_allclose(read(column).data.x[:, 0], z([1234.5, -2, 0.25]), rtol=1e-6)


@pytest.mark.parametrize("far", [[999_999], [-9999, -9999], [5e3, 1e6, 1e9], [-1e300, 1e300]])
@pytest.mark.parametrize("in_lists", [False, True])
def test_outliers_neither_flatten_the_other_values_nor_lose_their_order(far, in_lists):
    ages = [18.5 + i for i in range(60)]
    column = ages + far
    x = read([[value, value] for value in column] if in_lists else column).data.x[:, 0]
    np.testing.assert_allclose(x[:60], z(ages), rtol=0.03)
    assert x.unique(return_inverse=True)[1].tolist() == np.unique(column, False, True)[1].tolist()


def test_missing_and_infinite_numbers_are_flagged():
    x = read([1, 3, None, np.inf, -np.inf]).data.x
    assert x.tolist() == [[-1, 0], [1, 0], [0, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("column", [[True, False, None], ["Yes", "no", "NA"], [1, 0, None]])
def test_booleans(column):
    assert read(column).data.x.tolist() == [[1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize("column", [["b", "a", None, "b "], ["07", "007", "", "07"]])
def test_categories(column):
    assert read(column).data.x.tolist() == [[0, 1], [1, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize(
    "column",
    [
        [["a", "b", "a"], ["c"], [], ["b", "c"]],
        [[1, 2, 1], [3], None, [2, 3]],
        ["[1, 2, 1]", "[3]", "[]", "[2, 3]"],
        ["['a, z', 'b']", '["\\u0063"]', None, "['b' 'c']"],
        ["a|b", "c", "", "b | c"],
        ["a, b, a", "c", "", "b,c"],
        ["1 2 1", "3", "", "2  3"],
    ],
)
def test_bags(column):
    assert read(column).data.x.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0], [0, 1, 1]]


@pytest.mark.parametrize(
    "column",
    [
        [np.float32([0.5, 3]), np.float32([2.5, 1]), None],
        ["[0.5 3. ]", "[2.5\n 1. ]", "nan"],
        ["0.5;3", "2.5;1", None],
    ],
)
def test_vectors(column):
    assert read(column).data.x.tolist() == [[-1, 1, 0], [1, -1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        ([3.5] * 30, "constant"),
        (["a"] * 30, "constant"),
        ([None] * 30, "empty"),
        (list(range(30)), "numbers the rows"),
        ([f"key{i}" for i in range(30)], "near-unique"),
        ([f"a note on the {'very ' * i}big page" for i in range(30)], "free text"),
        (pd.date_range("2020", periods=30), "dates"),
        ([f"{i % 3 + 1}/1/24" for i in range(30)], "dates"),
        ([f"Jan {i % 3 + 1}, 2024" for i in range(30)], "dates"),
        ([f"page{i}|site{i}" for i in range(30)], "near-unique"),
        ([*map(str, range(29)), "many"], "'many', which is not a number"),
        (["1.5", "2", "3", "about 4"], "'about 4', which is not a number"),
        ([[0.5], [0.5, 1.5]], "list of 2 numbers, not 1"),
        ([[[1]], [[2]]], "nested"),
        ([{"a": 1}, {"a": 2}], "not text or numbers"),
    ],
)
def test_a_column_left_out_is_named(column, reason):
    graph = read(column)
    assert graph.data.x is None
    assert any("left out column 'c'" in note and reason in note for note in graph.notes)


def test_binned_numbers_tell_their_bins_apart():
    x = read(pd.cut([1, 9, 1, 9], [0, 5, 10])).data.x
    assert torch.equal(x[:2], x[2:]) and not torch.equal(x[0], x[1])


def test_a_column_asked_for_is_used_or_refused():
    text = ["red fox", "red hen", "old fox"]
    assert read(text, features=["c"]).schema.features[0].tokens == ["fox", "hen", "old", "red"]
    assert read(text, features=[]).data.x is None
    with pytest.raises(TableError, match="'c' is empty"):
        read([None, None], features=["c"])


def test_a_copy_of_the_label_is_no_feature():
    nodes = pd.DataFrame({"id": range(4), "y": ["a", "b", "a", None], "code": [7, 9, 7, None]})
    graph = read_graph(EDGES, nodes, label="y")
    assert graph.data.x is None and "'code', which restates the label" in graph.notes[0]


def test_wide_and_mostly_zero_is_sparse(monkeypatch):
    bags = [[i, (i + 1) % 300][: 1 + i % 2] for i in range(300)]
    graph = read(bags)
    assert graph.data.x.layout == torch.sparse_csr and graph.data.x.dtype == torch.float32
    tokens = graph.schema.features[0].tokens
    assert graph.data.x.to_dense().tolist() == [[int(t) in bag for t in tokens] for bag in bags]
    monkeypatch.setattr(errors, "MAX_FEATURE_VALUES", 400)
    with pytest.raises(TableError, match="limit of 400 feature values"):
        read(bags)


def test_every_format_gives_the_same_features(save):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame(
        {
            "id": range(40),
            "number": random.choice([1.25, -7, 1000.125, np.nan], 40),
            "flag": random.choice([True, False], 40),
            "city": random.choice(["New York", "Köln", None], 40),
            "vector": random.normal(size=(40, 3)).tolist(),
            "tags": [random.choice(["a b", "c,d", "e"], i % 4).tolist() for i in range(40)],
        }
    )
    graph = read_graph(EDGES, nodes)
    schema = Schema.from_dict(json.loads(json.dumps(graph.schema.to_dict(), allow_nan=False)))
    assert list(map(type, schema.features)) == [Number, Boolean, Category, Vector, Bag]
    for path in [
        save(nodes.to_parquet(), "n.parquet"),
        save(nodes.to_csv(), "n.csv"),
        save(nodes.to_csv(index=False, sep=";", decimal=","), "eu.csv"),
        save(nodes.rename(columns=str.upper).to_csv(index=False, sep="\t"), "n.tsv"),
    ]:
        assert torch.equal(read_graph(EDGES, path).data.x, graph.data.x)
        assert torch.equal(apply_schema(schema, EDGES, path).data.x, graph.data.x)
    blank = nodes[:2].assign(**dict.fromkeys(nodes.columns[1:]))
    x = apply_schema(schema, EDGES, blank).data.x
    assert x.shape == (2, graph.data.x.size(1)) and x.sum(1).tolist() == [1, 1]


def later(graph, column):
    return apply_schema(graph.schema, EDGES, pd.DataFrame({"id": range(len(column)), "c": column}))


@pytest.mark.parametrize(("column", "meant"), [(["1,5", "2"], 1.25), (["$52,000", "$900"], 1250)])
def test_a_later_comma_means_what_it_did_in_training(column, meant):
    graph = read(column)
    assert torch.equal(later(graph, ["1,250"] * 2).data.x, later(graph, [meant] * 2).data.x)


@pytest.mark.parametrize("column", [["red", "blue"], ["yes", "no"], ["a|b", "a|c", "b|c"]])
def test_unseen_values_are_zeros_and_are_named(column):
    graph = later(read(column), [column[0], "maybe"])
    assert graph.data.x.any(1).tolist() == [True, False]
    assert any("'c'" in note and "'maybe' (1 in all)" in note for note in graph.notes)


def test_a_bare_item_does_not_spoil_the_lists_beside_it():
    assert later(read(['["a", "b"]', '["c"]']), ['["a"]', "c"]).data.x.tolist() == [
        [1, 0, 0],
        [0, 0, 1],
    ]


def test_words_lose_their_punctuation():
    graph = read(["The fox ran.", 'The "hen" ran!', "The (old) fox?"], features=["c"])
    assert graph.schema.features[0].tokens == ["The", "fox", "hen", "old", "ran"]


def test_a_categorical_of_integers_is_no_amount():
    assert read(pd.Categorical([10, 20, 30, 10])).schema.features == [
        Category("c", ["10", "20", "30"])
    ]


def test_a_column_that_gives_every_label_away_is_left_out_or_named():
    nodes = pd.DataFrame({"id": range(4), "y": list("abab"), "y_code": [7, 9] * 2, "k": [1, 5] * 2})
    graph = read_graph(EDGES, nodes, label="y")
    assert [encoding.column for encoding in graph.schema.features] == ["k"]
    assert any("'y_code', which restates the label" in note for note in graph.notes)
    assert any("'k' gives the label away" in note for note in graph.notes)
