import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pyg_sage.tables import TableError
from tests.tables.reading import apply_schema, read_graph

RNG = np.random.default_rng(0)
USERS, ITEMS = RNG.integers(1, 51, 400), RNG.integers(1, 31, 400)
ANY = RNG.integers(0, 50, (2, 400))


def edges(first, second, names="a,b"):
    return pd.DataFrame(dict(zip(names.split(","), (first, second), strict=True)))


@pytest.mark.parametrize(
    ("names", "options"),
    [("uid,iid", {}), ("userId,movieId", {}), ("a,b", {"two_sided": True})],
)
def test_two_kinds_of_id_are_two_sides(names, options):
    graph = read_graph(edges(USERS, ITEMS, names), **options)
    users, items = (graph.ids[name].to_pylist() for name in ("sources", "targets"))
    assert (users, items) == (list(range(1, 51)), list(range(1, 31)))
    found = {(users[a], items[b - 50]) for a, b in graph.data.edge_index.t().tolist() if a < 50}
    assert found == set(zip(USERS, ITEMS, strict=True))
    assert graph.data.side.tolist() == [False] * 50 + [True] * 30


@pytest.mark.parametrize("header", ["", "source,target\n", "author_id,paper_id\n"])
def test_doubt_is_a_question_that_either_answer_settles(save, header):
    path = save(header + edges(USERS, ITEMS).to_csv(index=False, header=False))
    with pytest.raises(TableError, match=r"two_sided=True .* two_sided=False"):
        read_graph(path)
    assert read_graph(path, two_sided=True).data.num_nodes == 80
    assert read_graph(path, two_sided=False).data.num_nodes == 50


@pytest.mark.parametrize(
    "table",
    [
        edges(*ANY),
        edges(*np.sort(ANY, 0)),
        edges(np.arange(1, 200), np.arange(1, 200) // 3),
        edges(np.r_[USERS, ITEMS[USERS <= 30]], np.r_[ITEMS, USERS[USERS <= 30]]),
        edges(USERS, ITEMS, "from_account,to_account"),
        edges(*ANY, "employee_id,manager_id"),
    ],
)
def test_one_kind_of_id_needs_no_flag(table):
    assert read_graph(table).data.num_nodes == len(np.unique(table))


@pytest.mark.parametrize(
    "file",
    ["email-eu/email-Eu-core.txt", "bitcoin-otc/soc-sign-bitcoinotc.csv", "us-county/edges.csv"],
)
def test_published_edge_lists_need_no_flag(file):
    if not (path := Path(os.environ.get("PYG_SAGE_DATA", ""), file)).exists():
        pytest.skip(f"needs {file} in $PYG_SAGE_DATA")
    assert "side" not in read_graph(path).data


def test_ids_that_clash_only_when_served_are_refused():
    schema = read_graph(edges(USERS, ITEMS + 100, "uid,iid")).schema
    with pytest.raises(TableError, match=r"is in both columns.*two_sided=True"):
        apply_schema(schema, edges(USERS, ITEMS, "uid,iid"))


def test_a_table_of_one_side_finds_its_side():
    movies = pd.DataFrame({"year": range(1980, 2012), "movieId": range(32, 0, -1)})
    ratings = edges(USERS, ITEMS, "userId,movieId")
    for graph in read_graph(ratings, movies), read_graph(ratings, target_nodes=movies):
        assert graph.ids["targets"].to_pylist() == movies.movieId.tolist()
        assert not graph.data.x[:50].any() and (graph.data.x[50:, 0].diff() > 0).all()


@pytest.mark.parametrize("names", ["txn_id,payer,payee", "user,friend,from_city,to_city"])
def test_ends_in_doubt_are_a_question(names):
    columns = range(400), *ANY, ANY[0]
    with pytest.raises(TableError, match="name the two ends of an edge with source and target"):
        read_graph(pd.DataFrame(dict(zip(names.split(","), columns, strict=False))))
