"""Graphs of several tables, with times."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score

from pyg_sage import tables
from tests.tables.reading import apply_schema, read_graph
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


def test_rows_to_predict_keep_their_times_however_they_are_named(model):
    graph, held = shop(), model.held_out
    rows = frame(graph, "target").iloc[[3, 100], :2]
    expected = tables.predict(model, graph=graph, rows=rows)
    latest = tables.predict(model, graph=graph, rows=rows[["customerId"]])
    assert tables.predict(model, graph=graph, rows=held)[["id", "time"]].equals(held.iloc[:, :2])
    del graph["target"]
    for same in rows, expected:
        pd.testing.assert_frame_equal(tables.predict(model, graph=graph, rows=same), expected)
    pd.testing.assert_frame_equal(tables.predict(model, graph=graph, only=[3, 20]), latest)
    graph["tables"]["orders"]["shift"] = "-1d"
    with pytest.raises(tables.TableError, match="trained with shift = None"):
        tables.predict(model, graph=graph)


@pytest.mark.parametrize(
    ("trained", "served", "expected"),
    [
        (
            [f"{d}/01/2020" for d in range(1, 21)],
            ["01/02/2020", "03/02/2020"],
            [1580515200, 1580688000],
        ),
        (range(20), [1999, 2000], [1999, 2000]),
    ],
)
def test_later_times_are_read_as_in_training(trained, served, expected):
    edges = pd.DataFrame({"source": range(20), "target": range(1, 21)})
    schema = read_graph(edges.assign(at=trained), time="at").schema
    until = None if isinstance(served[0], str) else 2000
    found = apply_schema(schema, edges.assign(on=served * 10), time="on", until=until)
    assert found.data.edge_time.unique().tolist() == expected


@pytest.mark.parametrize("saved", [False, True])
def test_rows_without_a_key_keep_their_numbers(saved, tmp_path):
    graph = shop() | {"until": "2020-03-01", "skip_bad_rows": True}
    orders = frame(graph, "orders").drop(columns="orderId")
    orders.loc[::9, "date"] = None
    orders.to_csv(tmp_path / "orders.csv", index=False)
    del graph["tables"]["items"], graph["tables"]["orders"]["key"]
    graph["tables"]["orders"]["file"] = tmp_path / "orders.csv" if saved else orders
    kept = orders[orders.date <= "2020-03-01"]
    rows = pd.DataFrame({"row": kept.index + 1, "y": kept.index / 7})[::-2]
    graph["target"] = {"table": "orders", "file": rows, "key": "row", "label": "y"}
    found = read_graph(graph=graph)
    assert found.ids["orders"].to_pylist() == (kept.index + 1).tolist()
    assert found.describe(found.examples)["id"].to_pylist() == rows.row.tolist()


@pytest.mark.parametrize("holder", ["customers", "profiles", "accounts", "orders"])
def test_the_label_is_left_out_of_other_tables_too(holder):
    graph = shop()
    specs, customers, orders = graph["tables"], frame(graph, "customers"), frame(graph, "orders")
    likes = frame(graph, "target").likes[:40]
    if holder == "customers":
        customers["likes"] = likes
    elif holder == "profiles":
        profiles = customers.assign(likes=likes)[::-1]
        specs[holder] = {"file": profiles, "links": {"customerId": "customers"}}
    elif holder == "accounts":
        customers["account"] = 139 - customers.customerId
        specs[holder] = {"file": customers[["account"]].assign(likes=likes)[::-1], "key": "account"}
        specs["customers"]["links"] = {"account": holder}
    else:
        orders["likes"] = np.random.default_rng(0).choice(["cheap", "dear"], len(orders))
        graph["target"]["file"] = orders
    found = read_graph(graph=graph)
    assert "likes" not in [encoding.column for encoding in found.schema.features]
    assert any(f"{holder}: left out column 'likes', which restates" in n for n in found.notes)
    if holder == "orders":  # A second earlier, it is history.
        graph["target"]["shift"] = "-1s"
        assert "likes" in [encoding.column for encoding in read_graph(graph=graph).schema.features]


def test_a_table_without_times_beside_one_with_them():
    graph = shop()
    del graph["tables"]["items"]["time"]
    (count,) = read_graph(graph=graph).schema.encodings["items"]
    early = frame(graph, "orders").date <= START + pd.Timedelta(days=60)
    assert count.mean == pytest.approx(frame(graph, "items")["count"][early].mean())
    graph["tables"]["items"]["key"] = "count"
    frame(graph, "items")["count"] = range(300)
    assert any('declare time = "orderId.date"' in note for note in read_graph(graph=graph).notes)
