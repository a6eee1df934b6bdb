"""Numbers, labels on edges, given splits, two sides, and going on from a model."""

import os

import numpy as np
import pandas as pd
import pytest

from pyg_sage import tables
from pyg_sage.training import plots
from tests.graphs import tastes
from tests.tables.reading import read_graph

QUICK = {"epochs": 2, "quiet": True}


@pytest.fixture(scope="module")
def ratings():
    """Users and items that both count from 0. Items with even ids are liked."""
    user, item = tastes(users=60, items=40, each=6).numpy()
    day = np.random.default_rng(0).permutation(len(user))
    return pd.DataFrame({"uid": user, "iid": item, "stars": 4.5 - 2 * (item % 2), "day": day})


@pytest.fixture(scope="module")
def recommender(ratings):
    return tables.train(ratings, epochs=10, quiet=True)


@pytest.mark.parametrize(
    ("values", "options", "classes"),
    [
        (np.arange(90) / 7, {}, 0),
        (np.arange(90) * 10, {}, 0),
        (np.arange(90) % 30, {}, 30),
        (np.arange(90) % 3, {"task": "regression"}, 0),
        (np.arange(90) % 3, {"types": {"y": "number"}}, 0),
        (np.arange(90) / 7, {"task": "classification"}, 90),
    ],
)
def test_the_labels_or_the_user_decide_the_task(graph, values, options, classes):
    found = read_graph(graph[0], graph[1].assign(y=values), label="y", **options)
    assert len(found.schema.classes) == classes
    assert classes or found.data.y.tolist() == values.tolist()


def test_a_regression_is_scored_on_the_given_split(graph, tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_sage.training.plots._MAP_POINTS", 20)  # Too few for the slow t-SNE.
    edges, nodes = graph
    nodes = nodes.assign(part=["train"] * 50 + ["val"] * 15 + ["Test"] * 20 + [None] * 5)
    drawn, curves = {}, plots._curves
    monkeypatch.setattr(plots, "_curves", lambda *given: drawn.update(given[1]) or curves(*given))
    options = {"label": "size", "split": "part", "metric": "mae", "out": tmp_path / "m"}
    model = tables.train(edges, nodes, **options, **QUICK)
    found = tables.predict(tmp_path / "m", edges, nodes, quiet=True)
    assert list(found) == ["id", "prediction"]
    errors = (
        (found.prediction - nodes["size"])[65:85],
        nodes["size"][65:85] - nodes["size"][:50].median(),
    )
    assert model.scores.model["test"] == pytest.approx(errors[0].abs().mean(), rel=1e-4)
    assert model.scores.baseline["test"] == pytest.approx(errors[1].abs().mean())
    assert drawn["the median"]["valid"] == model.scores.baseline["validation"]
    held = pd.read_csv(tmp_path / "m/held_out.csv", dtype=str)
    assert held.id.tolist() == nodes.id[50:85].tolist()
    assert held.split.tolist() == ["validation"] * 15 + ["test"] * 20
    assert "predictions.png" in os.listdir(tmp_path / "m") and "%" not in str(model)
    some = tables.predict(model, edges, nodes, only=["007", "001"], quiet=True)
    pd.testing.assert_frame_equal(some, found.iloc[[7, 1]].reset_index(drop=True), atol=1e-4)


def test_a_random_split_keeps_both_ways_of_a_pair_together():
    a, b = np.random.default_rng(0).integers(12, size=(2, 300))
    rows = pd.DataFrame({"a": a, "b": b, "y": (a + b) / 7})
    part = pd.Series(read_graph(rows, label="y").examples.part)
    assert part.nunique() == 3
    assert (part.groupby([np.minimum(a, b), np.maximum(a, b)]).nunique() == 1).all()


def test_a_given_split_must_keep_them_together():
    parts = ["train", None, "train", "test"]
    rows = pd.DataFrame({"a": [1, 1, 2, 3], "b": [2, 3, 3, 2], "y": list("xyxy"), "part": parts})
    with pytest.raises(tables.TableError, match="row 3 and row 4 link the same nodes"):
        read_graph(rows, label="y", split="part")


def test_labels_on_edges_are_split_by_time_and_predicted(ratings):
    rows = ratings.assign(stars=ratings.stars.where(ratings.day < 340))
    model = tables.train(rows, label="stars", task="regression", time="day", epochs=30, quiet=True)
    days = model.held_out.groupby("split").time.agg(["min", "max"])
    assert days.loc[["validation", "test"]].to_numpy().tolist() == [[238, 271], [272, 339]]
    found = tables.predict(model, rows, quiet=True)
    assert found.source.equals(rows.uid) and found.target.equals(rows.iid)
    assert (found.prediction - ratings.stars)[rows.stars.isna()].abs().mean() < 0.6
    assert found.time.equals(rows.day)
    for day in 100, 310:  # In the period of training, and after it.
        late = rows.day > day
        scrambled = rows.assign(iid=rows.iid.mask(late, 0), day=rows.day.mask(late, 999))
        after = tables.predict(model, scrambled, same_ids=True, quiet=True)
        pd.testing.assert_frame_equal(found[~late], after[~late])
    with pytest.raises(tables.TableError, match="predicts 'stars', not links"):
        tables.recommend(model, rows)


def test_links_with_times_hold_out_the_latest(ratings):
    model = tables.train(ratings, time="day", **QUICK)
    days = ratings.merge(model.held_out, left_on=["uid", "iid"], right_on=["source", "target"])
    assert sorted(days.day) == list(range(288, 360))
    assert days.day[days.split == "test"].min() > days.day[days.split == "validation"].max()
    assert len(tables.recommend(model, ratings, only=[3], quiet=True)) == 10


def test_held_out_links_give_no_statistics(ratings):
    rows = ratings.assign(day=ratings.day.clip(upper=200))  # The last day alone is the test.
    (stars,) = read_graph(rows, time="day", edge_features=["stars"]).schema.features
    assert stars.mean == pytest.approx(rows.stars[rows.day < 200 - 36].mean())


def test_each_side_keeps_its_own_ids(ratings, recommender):
    z = tables.embed(recommender, ratings, quiet=True).set_index(["table", "id"])
    assert z.index.tolist() == [("sources", n) for n in range(60)] + [
        ("targets", n) for n in range(40)
    ]
    pairs = pd.DataFrame({"uid": 7, "iid": sorted({*range(40)} - {*ratings.iid[ratings.uid == 7]})})
    scores = tables.predict(recommender, ratings, rows=pairs, quiet=True).nlargest(5, "score")
    found = tables.recommend(recommender, ratings, top=5, quiet=True)
    assert found.source.unique().tolist() == list(range(60))
    assert found.target[found.source == 7].tolist() == scores.target.tolist()
    back = tables.recommend(recommender, ratings, table="targets", only=[7], top=99, quiet=True)
    assert {*back.target} == {*range(60)} - {*ratings.uid[ratings.iid == 7]}
    unit = z.loc["targets"].div(np.linalg.norm(z.loc["targets"], axis=1), axis=0)
    alike = tables.recommend(recommender, ratings, similar=True, only=[7], top=4, quiet=True)
    assert alike.target.tolist() == (unit @ unit.loc[7]).drop(7).nlargest(4).index.tolist()


def test_training_goes_on_in_the_same_space(ratings, recommender):
    grown = pd.concat([ratings.assign(uid=ratings.uid - 100)[:6], ratings])

    def likeness(**options):
        model = tables.train(grown, seed=1, **options, **QUICK)
        ours, theirs = (
            tables.embed(m, grown, table="targets", quiet=True) for m in (model, recommender)
        )
        return np.corrcoef(ours.to_numpy()[:, 1:].ravel(), theirs.to_numpy()[:, 1:].ravel())[0, 1]

    assert likeness(init=recommender) > 0.7 > 0.3 > abs(likeness())
    with pytest.raises(tables.TableError, match="the earlier model learnt the links"):
        tables.train(ratings, label="stars", init=recommender)


def test_a_classifier_goes_on_with_its_encodings_and_classes(graph, classifier):
    edges, nodes = graph
    changed = nodes.assign(size=nodes["size"] + 5, team=nodes.team.replace("007", None))
    again = tables.train(edges, changed, label="team", init=classifier, **QUICK).schema
    assert (again.encodings, again.classes) == (
        classifier.schema.encodings,
        classifier.schema.classes,
    )
    with pytest.raises(tables.TableError, match="'new', a class that the model lacks"):
        tables.train(edges, nodes.fillna("new"), label="team", init=classifier)


def test_edge_features_and_a_label_on_one_side(ratings):
    items = pd.DataFrame({"iid": range(40), "kind": ["liked", "disliked"] * 20})
    options = {"target_nodes": items, "edge_features": ["stars"]}
    model = tables.train(ratings, label="kind", **options, epochs=20, quiet=True)
    found = tables.predict(model, ratings[::-1], quiet=True)
    assert found.id.tolist() == list(range(40)) and (found["class"] == items.kind).mean() > 0.9
