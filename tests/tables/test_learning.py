import pandas as pd
import pytest
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

from pyg_sage import tables
from pyg_sage.datasets import random_split, split_edges
from pyg_sage.training import Execution, train_links
from tests.tables.reading import read_graph


def test_scores_are_held_out_and_stand_beside_the_majority(graph, classifier):
    y = read_graph(*graph, label="team").data.y
    train, _, test = (mask.numpy() for mask in random_split(y, seed=0))
    nodes, scores = graph[1], classifier.scores
    right = tables.predict(classifier, *graph, quiet=True)["class"] == nodes.team
    assert scores.model["test"] == pytest.approx(right[test].mean())
    commonest = nodes.team[train].mode()[0]
    assert scores.baseline["test"] == pytest.approx((nodes.team[test] == commonest).mean())
    assert f"on {test.sum()} held-out nodes (majority class: " in str(classifier)
    assert any("left out column 'name'" in note for note in classifier.notes)


def test_links_are_scored_without_the_held_out_ones(graph, bare):
    links = split_edges(read_graph(graph[0]).data, 0.05, 0.05)
    a, b = torch.cat([links.test.pos, links.test.neg], 1)
    linked = torch.arange(len(a)) < links.test.pos.size(1)
    before_refit = train_links(
        links, bare.model.settings, execution=Execution(progress=False)
    ).model
    scores = before_refit.score(links.data, torch.stack([a, b]))
    degree = links.data.edge_index[0].bincount(minlength=90)
    assert bare.scores.model["test"] == pytest.approx(roc_auc_score(linked, scores))
    assert bare.scores.baseline["test"] == pytest.approx(
        roc_auc_score(linked, degree[a] * degree[b])
    )


def test_the_seed_decides_the_model(graph):
    def embeddings(seed):
        model = tables.train(*graph, weight="w", directed=True, epochs=1, seed=seed, quiet=True)
        assert model.model.settings.epochs == 1 and model.model.shape.weighted
        return tables.embed(model, *graph, quiet=True)

    first = embeddings(1)
    assert first.equals(embeddings(1)) and not first.equals(embeddings(2))


@pytest.mark.parametrize("label", [None, "kind"])
@pytest.mark.parametrize("features", [None, []])
def test_a_dozen_rows_are_enough(label, features):
    edges = pd.DataFrame({"a": range(12), "b": [*range(1, 12), 0]})
    nodes = pd.DataFrame({"id": range(12), "kind": ["p", "q"] * 6, "size": [1.5, 2, 4] * 4})
    model = tables.train(edges, nodes, label=label, features=features, epochs=2, quiet=True)
    found = tables.embed(model, edges, nodes, quiet=True)
    assert found.id.tolist() == list(range(12)) and found.notna().all(axis=None)
    assert (model.ids is not None) == model.model.settings.has_state


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        ([(0, 1), (1, 2)], {}, "the edge table: the graph is too small"),
        ([(0, 0), (1, 1)], {}, "the edge table: the graph is too small"),
        ([(0, 1), (1, 2), (0, 2)], {}, "every pair of nodes is linked"),
        ([(0, 1), (1, 2)], {"label": "kind"}, "column 'kind' has 2 labels in 2 classes, too few"),
        ([(0, 1)], {"epochs": 0}, "epochs must be"),
        ([(0, 1)], {"seed": -1}, "seed must be"),
        ([(0, 1)], {"device": "abacus"}, "cannot use the device 'abacus'"),
        ([(0, 1)], {"demo": True}, "demo brings its own tables"),
    ],
)
def test_what_cannot_be_learnt_gets_a_reason(pairs, options, message):
    nodes = pd.DataFrame({"id": [0, 1, 2], "kind": ["p", "q", None]})
    with pytest.raises(ValueError, match=message):
        tables.train(pd.DataFrame(pairs, columns=["a", "b"]), nodes, **options)


def test_features_may_be_listed_with_commas(graph):
    model = tables.train(*graph, label="team", features="size,colour", epochs=1, quiet=True)
    assert [encoding.column for encoding in model.schema.features] == ["size", "colour"]


@pytest.mark.parametrize("label", [None, "team"])
def test_directed_messages_run_from_source_to_target_only(graph, label):
    edges, nodes = graph
    model = tables.train(edges, nodes, label=label, directed=True, epochs=1, quiet=True)
    edge, pair = edges[:1].assign(source="000", target="001"), nodes[:2]
    before = tables.embed(model, edge, pair, quiet=True)
    for changed, moved in ((0, [True, True]), (1, [False, True])):
        other = pair.assign(size=pair["size"] + 3 * (pair.index == changed))
        assert (tables.embed(model, edge, other, quiet=True) != before).any(
            axis=1
        ).tolist() == moved


def test_columns_may_be_numbers_and_the_choices_are_shown(graph, capsys):
    edges, nodes = (table.set_axis(range(table.shape[1]), axis=1) for table in graph)
    tables.train(edges, nodes, source=1, target=0, features=[1], epochs=1)
    shown = capsys.readouterr().err
    assert "links its '1' to its '0'" in shown and "ids in '0'; features '1'" in shown


def test_a_rare_class_is_scored_by_the_trainers_metric_and_so_is_the_baseline():
    edges = pd.DataFrame({"a": range(500), "b": [*range(1, 500), 0]})
    rare = [i % 25 == 0 for i in range(500)]
    nodes = pd.DataFrame({"id": range(500), "kind": rare, "size": [i % 25 for i in range(500)]})
    scores = tables.train(edges, nodes, label="kind", epochs=1, quiet=True).scores
    y = read_graph(edges, nodes, label="kind").data.y
    y = y[random_split(y, seed=0)[2]]
    assert scores.metric == "average precision"
    assert scores.baseline["test"] == pytest.approx(average_precision_score(y, [0] * len(y)))
