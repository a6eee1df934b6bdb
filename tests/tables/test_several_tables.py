"""Graphs of several tables, with times."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from pyg_sage import tables
from tests.tables.reading import read_graph
from tests.tables.shop import START, frame, shop


def seconds(dates):
    return ((pd.Series(dates) - pd.Timestamp(0)) // pd.Timedelta(seconds=1)).tolist()


@pytest.fixture(scope="module")
def model():
    return tables.train(graph=shop(), epochs=8, quiet=True)


def test_the_graph_is_the_join_of_its_tables():
    graph = shop() | {"until": "2020-03-01"}
    graph["tables"]["items"]["shift"] = "-6h"
    orders = frame(graph, "orders").astype({"customerId": "Int64"})
    orders.loc[::7, "customerId"] = None
    graph["tables"]["orders"]["file"] = orders.sample(frac=1, random_state=0)
    found, kept = read_graph(graph=graph), orders[orders.date <= "2020-03-01"]

    def rows(source, name, target, *more):
        a, b = found.data[source, name, target].edge_index.numpy()
        ids = found.ids[source].take(a).to_pylist(), found.ids[target].take(b).to_pylist()
        return sorted(zip(*ids, *more, strict=True))

    placed = kept.dropna()[["orderId", "customerId"]]
    assert rows("orders", "customerId", "customers") == sorted(placed.itertuples(index=False))
    items = frame(graph, "items").merge(kept)
    times = seconds(items.date - pd.Timedelta(hours=6))
    expected = sorted(zip(items.orderId, items.productId, times, strict=True))
    assert rows("orders", "items", "products", found.data["items"].time.tolist()) == expected
    assert sorted(found.data["orders"].time.tolist()) == sorted(seconds(kept.date))
    customers = found.data["customers"]
    assert customers.dates[:, 0].tolist() == seconds(frame(graph, "customers").born)
    assert customers.input_time.tolist() == seconds(frame(graph, "target").date)


def test_a_time_of_day_joins_its_date_and_a_row_without_a_time_is_bad():
    graph = shop(orders=3)
    frame(graph, "orders")["date"] = ["2020-01-02", "2020-01-03", None]
    frame(graph, "orders")["hour"] = ["06:30:00", "\\N", "01:00:00"]
    graph["tables"]["orders"]["time"] = ["date", "hour"]
    with pytest.raises(tables.TableError, match="row 3 has no time in column 'date'"):
        read_graph(graph=graph)
    found = read_graph(graph=graph, skip_bad_rows=True)
    expected = [pd.Timestamp("2020-01-02 06:30"), pd.Timestamp("2020-01-03")]
    assert found.data["orders"].time.tolist() == seconds(expected)
    assert found.data["items"].num_edges == 2


def test_the_latest_rows_are_held_out_and_scored(model, tmp_path):
    graph, held = shop(), model.held_out
    days = (held.time - START).dt.days.groupby(held.split).unique().map(list).to_dict()
    assert days == {"validation": [70], "test": [90]}
    model.save(tmp_path / "model")
    found = tables.predict(tmp_path / "model", graph=graph, probabilities=True, quiet=True)
    assert list(found)[:4] == ["id", "time", "class", "probability"]
    assert np.allclose(found.probability_cheap + found.probability_dear, 1)
    test = found.time == found.time.max()
    score = accuracy_score(frame(graph, "target").likes[test], found["class"][test])
    assert model.scores.model["test"] == pytest.approx(score) and score > 0.8


def test_nothing_dated_after_a_prediction_changes_it(model):
    """Training sees the scrambled rows too, so no encoder or scaler may be fitted on them."""
    graph, cut, rng = shop(), START + pd.Timedelta(days=70), np.random.default_rng(1)
    orders, items, asked = (frame(graph, name) for name in ("orders", "items", "target"))
    late = orders.date > cut
    orders.loc[late, "customerId"] = rng.integers(40, size=late.sum())
    orders.loc[late, "total"] = rng.normal(1000, 500, late.sum())
    orders.loc[late, "paid_by"] = "voucher"
    orders.loc[late, "date"] += pd.to_timedelta(rng.integers(500, size=late.sum()), "D")
    items.loc[late, ["productId", "count"]] = 3, -50.0
    asked.loc[asked.date > cut, "likes"] = rng.choice(["cheap", "dear"], 40)
    scrambled = tables.train(graph=graph, epochs=8, quiet=True)
    assert scrambled.schema.encodings == model.schema.encodings
    before = tables.predict(model, graph=shop(), quiet=True)
    after = tables.predict(scrambled, graph=graph, quiet=True)
    early = before.time <= cut
    pd.testing.assert_frame_equal(before[early], after[early], atol=1e-6)
    assert not np.allclose(before.probability[~early], after.probability[~early], atol=1e-3)


def test_other_rows_and_new_ids_are_served(model):
    graph = shop(seed=1, customers=44)
    every = tables.predict(model, graph=graph, quiet=True)
    rows = frame(graph, "target").iloc[[219, 3], :2]
    found = tables.predict(model, graph=graph, rows=rows, quiet=True)
    pd.testing.assert_frame_equal(found, every.iloc[[219, 3]].reset_index(drop=True), atol=1e-5)
    del graph["target"]
    at = tables.predict(model, graph=graph, until=rows.date.iloc[0], only=[43], quiet=True)
    assert at.probability.tolist() == pytest.approx([found.probability[0]], abs=1e-5)
    assert tables.embed(model, graph=graph, table="products", only=[7, 2]).id.tolist() == [7, 2]
    del graph["tables"]["items"]["time"]
    with pytest.raises(tables.TableError, match=r"trained with time = .* for 'items'"):
        tables.predict(model, graph=graph)
    with pytest.raises(ValueError, match="trained on several tables; pass graph"):
        tables.predict(model, rows)


@pytest.mark.parametrize("timed", [False, True])
def test_links_are_learnt_beside_other_tables(timed, tmp_path, no_plots):
    graph = shop()
    del graph["target"]
    for name in () if timed else ("orders", "items"):
        del graph["tables"][name]["time"]
    model = tables.train(graph=graph, epochs=2, out=tmp_path / "m", quiet=True)
    items = frame(graph, "items").merge(frame(graph, "orders"))
    held = model.held_out.merge(
        items, left_on=["source", "target"], right_on=["orderId", "productId"]
    )
    assert len(held) == sum(model.scores.count.values()) > 0
    assert (held.date.min() > items.date.quantile(0.75)) == timed
    found = tables.recommend(tmp_path / "m", graph=graph, only=[5], top=99, quiet=True)
    assert sorted(found.target) == sorted({*range(10)} - {items.productId[5]})
