import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pyg_sage import tables
from pyg_sage.tables import TableError, serving
from tests.graphs import tastes


def by_id(frame):
    return frame.set_index("id").sort_index()


def test_predict_needs_no_label_and_serves_unseen_nodes(graph, classifier, truth):
    edges, nodes = graph
    edges = edges.assign(source="new" + edges.source, target="new" + edges.target)
    nodes = nodes.drop(columns="team").assign(id="new" + nodes.id)
    nodes.loc[0, "colour"] = "unseen"
    found = tables.predict(classifier, edges, nodes, quiet=True)
    assert list(found) == ["id", "class", "probability"] and found.id.tolist() == nodes.id.tolist()
    assert (found["class"] == truth).mean() > 0.85 and found.probability.between(1 / 3, 1).all()
    assert found.equals(tables.predict(classifier, edges, nodes, quiet=True))


@pytest.mark.parametrize("header", ["", "node\n"])
def test_a_list_of_ids_is_predicted_in_its_order(graph, classifier, save, header):
    found = tables.predict(classifier, *graph, rows=save(header + "007\n003\n007\n"), quiet=True)
    assert found.id.tolist() == ["007", "003", "007"]


def test_columns_may_have_new_names(graph, classifier):
    edges, nodes = graph
    renamed = edges.set_axis(["p", "q", "w"], axis=1)[["w", "q", "p"]], nodes.iloc[:, ::-1]
    found = tables.embed(classifier, *renamed, source="p", target="q", quiet=True)
    assert found.equals(tables.embed(classifier, edges, nodes, quiet=True))
    with pytest.raises(TableError, match="trained without weight"):
        tables.embed(classifier, edges, nodes, weight="w")


def test_a_model_of_ids_takes_its_own_graph_in_any_order(graph, tmp_path):
    edges, nodes = graph[0], graph[1][["id", "team"]]
    lonely = pd.concat([nodes, pd.DataFrame({"id": ["lonely"], "team": ["007"]})])
    model = tables.train(edges, lonely, label="team", epochs=2, quiet=True)
    model.save(tmp_path / "model")
    expected = by_id(tables.embed(model, edges, lonely, quiet=True)).drop("lonely")
    turned = edges.rename(columns={"source": "target", "target": "source"}).iloc[::-1]
    for table in (None, nodes[["id"]].sample(frac=1, random_state=0)):
        found = by_id(tables.embed(tmp_path / "model", turned, table, quiet=True))
        pd.testing.assert_frame_equal(found, expected, atol=1e-5)


def test_a_model_of_ids_refuses_other_graphs(graph, bare):
    edges = graph[0]
    with pytest.raises(TableError, match=r"is not the graph.*same_ids=True"):
        tables.embed(bare, edges[200:])
    assert len(tables.embed(bare, edges[:4], same_ids=True, quiet=True)) <= 5
    grown = pd.concat([edges, pd.DataFrame({"source": ["000"], "target": ["7"]})])
    assert len(tables.recommend(bare, grown, only=["7"], top=3, quiet=True)) == 3
    with pytest.raises(TableError, match="without label"):
        tables.predict(bare, edges)


@pytest.mark.parametrize("directed", [False, True])
def test_recommend_gives_the_best_unknown_links(graph, directed):
    edges = graph[0]
    model = tables.train(edges, directed=directed, epochs=1, quiet=True)
    z = by_id(tables.embed(model, edges, quiet=True))
    dots = z @ z.T
    known = {*zip(edges.source, edges.target, strict=True)}
    known |= set() if directed else {(b, a) for a, b in known}
    found = tables.recommend(model, edges, top=5, quiet=True)
    assert list(found) == ["source", "target", "rank", "score"] and len(found) == 90 * 5
    for node, rows in found.groupby("source"):
        free = dots[node][[b for b in z.index if b != node and (node, b) not in known]]
        assert rows["rank"].tolist() == [1, 2, 3, 4, 5]
        assert np.allclose(rows.score, free.nlargest(5), atol=1e-5)
        assert np.allclose(rows.score, free[rows.target], atol=1e-5)
    every = tables.recommend(model, edges, top=10**9, quiet=True)
    assert len(every) == 90 * 89 - len(known - {(a, a) for a in z.index})


def test_recommend_has_a_limit_that_only_lifts(graph, bare, monkeypatch):
    monkeypatch.setattr(serving, "MAX_PAIRS", 200)
    with pytest.raises(TableError, match=r"limit of 200 pairs.*with only"):
        tables.recommend(bare, graph[0])
    found = tables.recommend(bare, graph[0], only=["007", "001"], top=2, quiet=True)
    assert found.source.tolist() == ["007", "007", "001", "001"]
    with pytest.raises(TableError, match="has no node '7'"):
        tables.recommend(bare, graph[0], only=[7])


def test_files_hold_what_frames_do(graph, bare, tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "_CHUNK_ROWS", 7)
    for operation in (tables.embed, tables.recommend):
        path = tmp_path / f"{operation.__name__}.parquet"
        assert operation(bare, graph[0], out=path, quiet=True) is None
        assert pd.read_parquet(path).equals(operation(bare, graph[0], quiet=True))


def test_customers_are_recommended_products():
    pairs = [(f"c{i}", f"p{(i + j) % 8}") for i in range(12) for j in range(3)]
    edges = pd.DataFrame(pairs, columns=["customer", "product"])
    found = tables.recommend(tables.train(edges, epochs=1, quiet=True), edges, top=4, quiet=True)
    assert len(found) == 20 * 4 and (found.source.str[0] != found.target.str[0]).all()


def test_serving_does_without_the_training_loop():
    code = "import sys, pyg_sage.tables.serving; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "pyg_sage.training.model.model" in done.stdout.split()
    assert not {"pyg_sage.training.train", "pyg_sage.training.engine.loop"} & {*done.stdout.split()}


def test_users_get_items_and_new_users_are_served():
    user, item = tastes(users=60, items=40, each=6).tolist()
    edges = pd.DataFrame({"user": [f"u{n}" for n in user], "item": [f"i{n}" for n in item]})
    model = tables.train(edges[:-30], epochs=20, quiet=True)
    assert model.scores.metric == "ndcg@20" and "a three-step walk" in str(model)
    best = tables.recommend(model, edges, only=edges.user[-30:], top=1, quiet=True)
    groups = [best[end].str[1:].astype(int) % 5 for end in ("source", "target")]
    assert best.target.str.startswith("i").all() and (groups[0] == groups[1]).sum() >= 4
    assert len(tables.recommend(model, edges[5:], only=["u9"], quiet=True)) == 10
    with pytest.raises(tables.TableError, match="same_ids=True"):
        tables.recommend(model, edges.assign(user=edges.user[::-1].to_numpy()), quiet=True)
