"""Guessed and declared types, the rows that are learnt from, dates, text models and leaks."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch

from pyg_sage.tables.columns import sentences
from pyg_sage.tables.columns.encodings import from_dict, to_dict, type_of
from pyg_sage.tables.columns.features import Label, encode_features, fit_features, raw_dates
from pyg_sage.tables.columns.guessing import guess_type
from pyg_sage.tables.errors import OptionError, TableError
from pyg_sage.tables.io.layout import Hints
from pyg_sage.tables.io.reading import read_table

N = 120
RANDOM = np.random.default_rng(0)
TRIPLES = [RANDOM.choice([101, 205, 999, 7, 42, 64], 3, replace=False).tolist() for _ in range(N)]


def table_of(**columns):
    frame = pd.DataFrame(columns)
    return read_table(frame.assign(_id=range(len(frame))), Hints(1))


def fit(table, **options):
    """The encodings, as a saved model has them."""
    encodings = fit_features(table, table.names[:-1], **options)
    return [from_dict(json.loads(json.dumps(to_dict(e), allow_nan=False))) for e in encodings]


def features(column, kind):
    table = table_of(c=column)
    return encode_features(table, fit(table, types={"C": kind})).tolist()


@pytest.mark.parametrize(
    ("name", "column", "kind", "used"),
    [
        ("c", RANDOM.integers(10**14, 10**15, N), "number", False),
        ("c", RANDOM.choice(RANDOM.integers(10**14, 10**15, 5), N), "category", True),
        ("account_no", RANDOM.permutation(9999)[:N], "category", False),
        ("ZipCode", RANDOM.choice([10001, 60614, 94110], N), "category", True),
        ("zip", [f"{10001 + i % 12}" for i in range(N)] + ["10001-1234"], "category", True),
        ("statusId", RANDOM.integers(1, 9, N), "category", True),
        ("lines_of_code", RANDOM.integers(1, 9999, N), "number", True),
        ("paid", RANDOM.integers(10_000, 99_999, N), "number", True),
        ("revenue", (10 ** RANDOM.uniform(7, 12, N)).round(), "number", True),
        ("created_at", RANDOM.integers(1.6e9, 1.7e9, N), "date", True),
        ("c", ["2024-01-31", "\\N", "\\N", "2023-05-01"], "date", False),
        ("c", ["|".join(map(str, row)) for row in TRIPLES], "tags", True),
        ("c", TRIPLES, "tags", True),
        ("c", RANDOM.integers(0, 256, (N, 3)).tolist(), "vector", True),
        ("c", ["0|1|0|0", "1|0|0|1"], "vector", True),
        ("c", [f"the {i}th film of all" for i in range(N)], "text", False),
        ("c", ["\\N", "NULL"], None, False),
    ],
)
def test_a_guess_is_what_fitting_does(name, column, kind, used):
    table = table_of(**{name: column})
    guess, encodings = guess_type(table, name), fit(table)
    assert (guess.type, guess.reason is None) == (kind, used)
    assert list(map(type_of, encodings)) == [kind] * used
    if used:
        assert fit(table, types={name: kind}) == encodings
    else:
        assert guess.reason in table.notes[-1]


@pytest.mark.parametrize(
    ("column", "kind", "expected"),
    [
        ([30, 10, 30], "category", [[0, 1], [1, 0], [0, 1]]),
        (["a|b", "a", "\\N"], "category", [[0, 1], [1, 0], [0, 0]]),
        (["007", "009", "NULL"], "number", [[-1, 0], [1, 0], [0, 1]]),
        (["Y", "n"], "boolean", [[1], [0]]),
        (["1 2", "2 3"], "list", [[1, 1, 0], [0, 1, 1]]),
        (["New York;Rome", "Rome"], "tags", [[1, 1], [0, 1]]),
        (["1|4", "3|2"], "vector", [[-1, 1], [1, -1]]),
        (["red fox.", "red"], "text", [[1, 1], [0, 1]]),
        ([2020, 2022], "date", [[-1], [1]]),
        ([5, 5], "number", [[], []]),
        ([None, None], "vector", [[], []]),
    ],
)
def test_a_declared_type_overrules_the_guess(column, kind, expected):
    assert features(column, kind) == expected


@pytest.mark.parametrize(
    ("column", "kind"),
    [
        (["1", "2", "many"], "number"),
        (["yes", "no", "maybe"], "boolean"),
        ([1, 0, 2], "boolean"),
        (["2024-01-31", "2024-02-01", "soon"], "date"),
        (["1 2", "3 4", "5 x"], "vector"),
        (["1 2", "3 4", "5"], "vector"),
    ],
)
@pytest.mark.parametrize("rows", [None, [1, 2], [0, 1]])
def test_a_value_that_contradicts_its_type_has_its_row(column, kind, rows):
    table = table_of(c=column)
    with pytest.raises(TableError, match="row 3: column 'c' has"):
        encode_features(table, fit(table, types={"c": kind}, rows=rows))


def test_a_wrong_declaration():
    with pytest.raises(OptionError, match="'C' the type 'float'; the types are number, "):
        features([1, 2], "float")
    with pytest.raises(TableError, match="has no column 'd'"):
        fit(table_of(c=[1, 2]), types={"d": "number"})


def test_other_rows_touch_neither_statistics_nor_guesses():
    def table(seed):
        early, late = np.random.default_rng(0), np.random.default_rng(seed)
        return table_of(
            size=[*early.normal(size=40), *late.normal(9, 9, 79), None],
            flag=[*early.integers(0, 2, 40), *late.integers(0, 9, 80)],
            city=[*early.choice(["a", "b"], 40), *map(str, late.random(80))],
            tags=[*early.choice(["a|b", "b|c"], 40), *late.choice(["d", "e|f"], 80)],
            when=pd.to_datetime(
                [*early.integers(0, 99, 40), *late.integers(0, 9999, 80)], unit="D"
            ),
            later=[None] * 40 + list(late.random(80)),
        )

    past = np.arange(N) < 40
    alone = fit(table(1).take(past), dates=True)
    assert list(map(type_of, alone)) == ["number", "boolean", "category", "tags", "date"]
    for seed, rows in [(1, past), (2, np.arange(40))]:
        assert fit(table(seed), rows=rows, dates=True) == alone
        assert guess_type(table(seed), "flag", rows).type == "boolean"
        x = encode_features(table(seed), alone)
        assert len(x) == N and torch.equal(x[:40], encode_features(table(1).take(past), alone))


def test_raw_dates_keep_trainings_order_of_day_and_month():
    encodings = fit(table_of(n=[1, 2], c=["31/01/1970", "01/01/1970"]), dates=True)
    found = raw_dates(table_of(c=["02/01/1970", "\\N"]), encodings, 3)
    np.testing.assert_array_equal(found, [[86_400], [np.nan], [np.nan]])


@pytest.fixture
def letter_counts(monkeypatch):
    """In place of sentence-transformers: a model's name is the letters that it counts."""

    class SentenceTransformer:
        def __init__(self, name, trust_remote_code):
            if trust_remote_code or not name.isalpha():
                raise OSError("no such model")
            self.letters = name

        def encode(self, texts, **options):
            return np.float32([[text.count(c) + 1 for c in self.letters] for text in texts])

    module = SimpleNamespace(SentenceTransformer=SentenceTransformer)
    monkeypatch.setitem(sys.modules, "sentence_transformers", module)
    yield
    sentences._load.cache_clear()


def test_a_text_model_embeds_text_and_is_saved_by_name(letter_counts):
    table = table_of(c=["a cat and a hat", None, "the eel", "an ape"], kind=list("xyxy"))
    encodings = fit(table, text_model="ae")
    assert to_dict(encodings[0]) == {"kind": "sentence", "column": "c", "model": "ae", "width": 2}
    x = encode_features(table, encodings, 5)
    assert x[:, :2].tolist() == [[6, 1], [0, 0], [1, 4], [3, 2], [0, 0]] and x.size(1) == 4
    with pytest.raises(TableError, match=r"cannot load the text model 'no/such'"):
        fit(table, text_model="no/such")


def test_the_text_library_is_needed_only_for_a_text_model(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    table = table_of(c=["a cat", "the eel", "an ape"])
    assert type_of(fit(table, types={"c": "text"})[0]) == "text"
    with pytest.raises(TableError, match=r"pip install .pyg-sage\[text\]"):
        fit(table, text_model="any")


CLASS, PRICE = RANDOM.integers(0, 3, N), RANDOM.lognormal(size=N)
KNOWN = np.arange(N) < 90
FOLLOWERS = [
    (CLASS, [f"{'abc'[k]}{i % 9}" for i, k in enumerate(CLASS)]),  # A finer class.
    (CLASS, [f"{i % 9}{'abc'[k]}" for i, k in enumerate(CLASS)]),
    (CLASS, ["tpyo", *(f"code{k}" for k in CLASS[1:])]),
    (CLASS, [(CLASS[0] + 1) % 3 + 5, *(CLASS[1:] + 5)]),  # One wrong code.
    (CLASS, np.where(CLASS == 0, "first", "other")),  # A coarser class.
    (CLASS, CLASS + RANDOM.random(N)),  # The score that the classes were cut from.
    (CLASS, np.eye(3)[CLASS].tolist()),
    (PRICE, np.log(PRICE).round(2)),
    (PRICE, -1.2 * PRICE),
    (PRICE, np.where(np.arange(N) % 2, PRICE, np.nan)),  # A copy with gaps.
    (PRICE, np.array(["low", "mid", "high"])[np.digitize(PRICE, [0.5, 2])]),
]


def fit_beside(y, name, column, empty, **options):
    cells = [None if empty and not known else v for v, known in zip(column, KNOWN, strict=True)]
    table = table_of(**{name: cells})
    label = Label("price", np.where(KNOWN, y, np.nan if y is PRICE else -1))
    return fit(table, label=label, **options), " ".join(table.notes)


@pytest.mark.parametrize(("y", "column"), FOLLOWERS)
def test_a_column_made_from_the_label_is_left_out_unless_asked_for(y, column):
    for name, empty in [("c", True), ("priceBand", False)]:
        encodings, notes = fit_beside(y, name, column, empty)
        assert not encodings and f"'{name}', which restates the label" in notes
    assert fit_beside(y, "c", column, True, asked=["c"])[0]
    assert fit_beside(y, "c", column, False)[0]


@pytest.mark.parametrize("y", [CLASS, PRICE])
def test_a_good_feature_stays_and_a_perfect_one_is_named(y):
    random = np.random.default_rng(1)
    for column in (y + random.normal(0, y.std(), N), random.choice(list("abcdefgh"), N)):
        assert fit_beside(y, "price_guess", column, True)[0]
        assert not fit_beside(y, "c", column, False)[1]
    assert "'c' gives the label away" in fit_beside(y, "c", y * 3 + 0.5, False)[1]
