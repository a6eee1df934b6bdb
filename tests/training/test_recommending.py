"""Users and items: negatives, validation, baselines, refitting and serving."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.datasets import LinkData, Pairs, split_edges, two_sided
from pyg_sage.training import Execution, Settings, load_model, save_model, train_links
from pyg_sage.training.engine.loop import Learner
from pyg_sage.training.problems import LinkProblem
from pyg_sage.training.tasks import links as link_task
from tests.graphs import communities, same_weights, tastes
from tests.training.helpers import QUIET, task_for

USERS, ITEMS = 200, 150
LIGHT = Settings(
    fanouts=(-1, -1),
    hidden=16,
    id_embeddings=True,
    project=False,
    degree_norm=True,
    aggr="sum",
    act="none",
    dropout=0.0,
    loss="multinomial",
    popularity=True,
    exclude="none",
    batch_size=10**6,
    epochs=20,
    eval_every=5,
    lr=0.05,
)


@cache
def split():
    return split_edges(two_sided(tastes(), USERS, ITEMS), 0.15, 0.25, by="user")


@cache
def by_default():
    return train_links(split(), execution=QUIET)


def dense(pairs):
    matrix = torch.zeros(USERS + ITEMS, USERS + ITEMS)
    matrix[pairs[0], pairs[1]] = 1
    return matrix[:USERS, USERS:]


def by_hand(scores, known, wanted, k):
    """Recall, NDCG and MAP, from [users, items] matrices."""
    found = []
    for row, seen, truth in zip(scores.tolist(), known.tolist(), wanted.tolist(), strict=True):
        order = sorted((i for i in range(ITEMS) if not seen[i]), key=lambda i: -row[i])[:k]
        ranks, count = [r for r, item in enumerate(order, 1) if truth[item]], int(sum(truth))
        if count:
            ideal = sum(1 / math.log2(r + 1) for r in range(1, min(k, count) + 1))
            gain = sum(1 / math.log2(r + 1) for r in ranks)
            precision = sum(n / r for n, r in enumerate(ranks, 1))
            found.append([len(ranks) / count, gain / ideal, precision / min(k, count)])
    return torch.tensor(found).mean(0).tolist()


def all_scores(model, data):
    pairs = torch.cartesian_prod(torch.arange(USERS), USERS + torch.arange(ITEMS)).t()
    return model.score(data, pairs).view(USERS, ITEMS)


def test_the_defaults_stop_on_recall_and_beat_popularity():
    report = by_default()
    assert report.metric == report.best.stopped_on == "recall@20"
    assert report.test[0] > report.baselines["popularity"]["test"][0] + 0.2
    assert report.test[0] > report.baselines["a three-step walk"]["test"][0] - 0.03


def test_the_scores_are_those_of_a_ranking_by_hand():
    links, report = split(), by_default()
    train, valid, test = map(dense, (links.data.edge_index, links.valid.pos, links.test.pos))
    scores = all_scores(report.model, links.data)
    assert list(report.best.valid) == ["recall@20", "ndcg@20", "map@20"]
    assert [*report.best.valid.values()] == pytest.approx(
        by_hand(scores, train, valid, 20), abs=2e-3
    )
    expected = by_hand(scores, train + valid, test, 20)
    assert [*report.best.test.values()] == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize("metric", ["ndcg@7", "roc_auc"])
def test_the_baselines_are_those_of_matrix_products(metric):
    links = split()
    report = train_links(links, replace(LIGHT, epochs=1), metric=metric, execution=QUIET)
    a, valid = dense(links.data.edge_index), dense(links.valid.pos)
    users, items = a.sum(1, keepdim=True), a.sum(0).clamp(min=1)

    def score(matrix):
        if metric != "roc_auc":
            return by_hand(matrix, a, valid, 7)[1]
        pos, neg = (matrix[p[0], p[1] - USERS] for p in (links.valid.pos, links.valid.neg))
        return float(((pos[:, None] - neg).sign().mean() + 1) / 2)

    walk = max(score((a / items) @ (a / users).t() @ a / items**p) for p in (0, 0.3, 0.6))
    assert report.baselines["popularity"]["valid"][0] == pytest.approx(score(users * a.sum(0)))
    assert report.baselines["a three-step walk"]["valid"][0] == pytest.approx(walk, abs=2e-3)
    assert "The model loses to a three-step walk on validation and test." in str(report)
    assert "loses to popularity" not in str(by_default())


def test_common_neighbours_on_one_side():
    links = split_edges(communities())
    report = train_links(links, replace(LIGHT, epochs=1), metric="mrr", execution=QUIET)
    a = torch.zeros(300, 300).index_put_(tuple(links.data.edge_index), torch.tensor(1.0)).double()

    def mrr(power, part):
        scores = ((a / a.sum(0).clamp(min=1) ** power) @ a).float()
        pos, neg = (scores[tuple(pairs)] for pairs in (part.pos, part.neg))
        ranks = 1 + (neg > pos[:, None]).sum(1) + (neg == pos[:, None]).sum(1) / 2
        return float((1 / ranks).mean())

    best = max((1, 0.5, 0), key=lambda power: mrr(power, links.valid))
    found = report.baselines["common neighbours"]["test"][0]
    assert found == pytest.approx(mrr(best, links.test), rel=1e-3)


@pytest.mark.parametrize(
    "changes",
    [
        {"negatives": 9},
        {"negatives": 999, "degree_power": 0.0},
        {"fanouts": (3,), "batch_size": 64},
        {"fanouts": (3,), "loss": "bce", "negatives": 2, "shared_negatives": False},
        {"loss": "softmax", "exclude": "reverse"},
        {"loss": "softmax", "walk_length": 3},
    ],
)
def test_sources_are_users_and_negatives_are_items(changes):
    for batch in task_for(split(), replace(LIGHT, **changes), links=True).batches(
        torch.Generator()
    ):
        ids = batch.get("n_id", torch.arange(USERS + ITEMS))
        assert ids[batch.src_index].max() < USERS <= ids[batch.dst_pos_index].min()
        assert ids[batch.dst_neg_index].min() >= USERS


@pytest.mark.parametrize("loss", ["softmax", "multinomial", "squared"])
def test_a_step_on_the_whole_graph_is_the_sampled_step(loss, monkeypatch):
    settings = replace(LIGHT, loss=loss, popularity=False, exclude="reverse", negatives=20)
    whole = task_for(split(), settings, links=True)
    monkeypatch.setattr(link_task, "whole_graph_is_cheaper", lambda *_: False)
    sampled = task_for(split(), settings, links=True)
    a, b = (next(task.batches(torch.Generator().manual_seed(1))) for task in (whole, sampled))
    assert "n_id" not in a and a.num_edges == split().data.num_edges - 2 * len(a.src_index)
    a.dst_neg_index, a.neg_mask = b.n_id[b.dst_neg_index], b.neg_mask
    learner, table = Learner(whole.model), whole.model.encoder.table
    assert_close(learner(whole, a, table), learner(sampled, b, table[b.n_id]))


def test_few_seeds_of_a_sparse_graph_are_sampled():
    nodes = torch.arange(20_000)
    ring = Data(edge_index=torch.stack([nodes, nodes.roll(1)]), num_nodes=len(nodes))
    assert not task_for(ring, replace(LIGHT, batch_size=16), links=True).whole
    assert task_for(ring, LIGHT, links=True).whole


def test_recommendations_are_the_best_scores_among_new_items(tmp_path):
    data, model = split().data, by_default().model
    save_model(model, tmp_path / "model")
    items, scores = load_model(tmp_path / "model").recommend(data, k=5)
    expected = all_scores(model, data).masked_fill(dense(data.edge_index) > 0, -torch.inf).topk(5)
    assert_close(scores, expected.values)
    assert (items - USERS == expected.indices).float().mean() > 0.99
    assert model.recommend(data, [USERS + 3], k=4)[0].max() < USERS
    assert (model.recommend(data, [0], k=ITEMS)[0][0, -3:] == -1).all()


def test_new_users_are_served_from_their_links():
    model, extra = by_default().model, tastes(users=50, seed=1)
    new = extra[0] + USERS + ITEMS, extra[1] + USERS
    given, wanted = (torch.stack(new)[:, half::2] for half in (0, 1))
    edges = torch.cat([split().data.edge_index, given, given.flip(0)], 1)
    side = torch.cat([split().data.side, torch.zeros(50, dtype=torch.bool)])
    data = Data(edge_index=edges, side=side, num_nodes=len(side))
    with pytest.raises(ValueError, match="this graph is another"):
        model.recommend(data)
    items = model.recommend(data, new[0].unique(), k=20, ids="same")[0]
    assert (items[wanted[0] - USERS - ITEMS] == wanted[1, :, None]).any(1).float().mean() > 0.7


def test_new_items_and_unrelated_graphs_are_served_from_features():
    group = torch.eye(5)[torch.arange(ITEMS) % 5]
    pairs = tastes(items=100)
    settings = replace(LIGHT, id_dropout=0.3, epochs=40)
    model = train_links(two_sided(pairs, item_x=group[:100]), settings, execution=QUIET).model
    scores = model.score(
        two_sided(pairs, item_x=group),
        torch.cartesian_prod(torch.arange(5), 300 + torch.arange(5)).t(),
        "same",
    )
    assert scores.view(5, 5).argmax(1).tolist() == [0, 1, 2, 3, 4]
    other = two_sided(tastes(items=100, seed=1), item_x=group[:100])
    with pytest.warns(UserWarning, match="only features are used"):
        found = model.embed(other)
    model.encoder.table.normal_()
    assert_close(found, model.embed(other, ids=torch.full((300,), -1)))


def test_a_refit_trains_on_the_validation_pairs_and_never_on_the_test_pairs():
    links = split()
    chosen = train_links(links, LIGHT, execution=QUIET)
    report = train_links(links, LIGHT, refit=True, execution=QUIET)
    assert report.valid == chosen.valid and "trained again" in str(report)
    edges = torch.cat([links.data.edge_index, links.valid.pos, links.valid.pos.flip(0)], 1)
    larger = Data(edge_index=edges, side=links.data.side, num_nodes=USERS + ITEMS)
    expected = by_hand(all_scores(report.model, larger), dense(edges), dense(links.test.pos), 20)
    assert report.test[0] == pytest.approx(expected[0], abs=2e-3)
    assert report.baselines["popularity"]["test"] != chosen.baselines["popularity"]["test"]
    for known in links.data, two_sided(tastes(), USERS, ITEMS):
        assert_close(report.model.embed(known), report.model.embed(known, "same"))

    other = replace(links, test=Pairs(links.test.pos[:, :9]))
    assert same_weights(report.model, train_links(other, LIGHT, refit=True, execution=QUIET).model)
    # The same as a run of that many epochs on the larger graph.
    short = replace(LIGHT, epochs=report.best.best_epoch, eval_every=99)
    direct = train_links(
        LinkData(larger, other.test, Pairs(links.test.pos[:, :0])), short, execution=QUIET
    )
    assert_close(report.model.encoder.table, direct.model.encoder.table, atol=1e-3, rtol=0)


def test_a_plain_graph_is_refitted_and_resumes(tmp_path):
    data, execution = two_sided(tastes()), Execution("cpu", False, tmp_path, resume=True)
    first, again = (train_links(data, LIGHT, execution=execution) for _ in range(2))
    assert first.best.refit and same_weights(first.model, again.model)
    assert not same_weights(
        first.model, train_links(data, LIGHT, refit=False, execution=QUIET).model
    )


@pytest.mark.parametrize("form", ["both ways", "one way", "one way, shuffled"])
def test_evident_sides_need_no_declaring(form, monkeypatch):
    monkeypatch.setattr("pyg_sage.training.defaults.links.for_links", lambda _: [LIGHT])
    data = two_sided(tastes())
    name = torch.randperm(data.num_nodes) if "shuffled" in form else torch.arange(data.num_nodes)
    edges = name[data.edge_index if form == "both ways" else data.edge_index.chunk(2, 1)[0]]
    bare = Data(edge_index=edges, num_nodes=data.num_nodes)
    report = train_links(bare, execution=QUIET)
    assert report.metric == "recall@20"
    assert torch.isin(report.model.recommend(bare, name[:USERS])[0], name[USERS:]).all()


@pytest.mark.parametrize(
    ("side", "message"),
    [
        (torch.zeros(350), "one side"),
        (torch.arange(350), "must hold 0"),
        (torch.arange(350) % 2, "join"),
    ],
)
def test_wrong_sides_are_refused(side, message):
    data = split().data.clone().update({"side": side})
    with pytest.raises(ValueError, match=message):
        train_links(replace(split(), data=data), LIGHT, execution=QUIET)


@pytest.mark.parametrize("kind", [np.array, pd.Series])
def test_each_reverse_edge_has_its_pairs_weight_and_time(kind):
    pairs, days = np.array([[0, 1, 2], [2, 0, 1]]), np.array([7, 3, 5]).astype("M8[D]")
    data = two_sided(pairs, item_x=np.eye(3), edge_weight=kind([1.0, 2, 3]), edge_time=kind(days))
    assert data.edge_weight.tolist() == [1, 2, 3, 1, 2, 3]
    links = split_edges(data, 0.3, 0.0, by="time")
    assert links.valid.pos.tolist() == [[0], [5]]
    assert sorted(links.data.edge_weight.tolist()) == [2, 2, 3, 3]


@pytest.mark.parametrize("user_x", [None, torch.arange(2.0 * USERS).view(-1, 2)])
def test_sparse_features_stay_sparse(user_x):
    item_x = torch.randn(ITEMS, 9).relu()
    x = two_sided(tastes(), user_x=user_x, item_x=item_x.to_sparse()).x
    assert x.layout == torch.sparse_csr
    assert_close(x.to_dense(), two_sided(tastes(), user_x=user_x, item_x=item_x).x)


def test_a_directed_graph_is_ranked_in_its_direction():
    edges = communities().edge_index
    edges = edges[:, edges[0] > edges[1]]
    held_out = LinkProblem(Data(edge_index=edges, num_nodes=300), 0).held_out["valid"]
    assert sorted(held_out.wanted.t().tolist()) == sorted(held_out.pairs.pos.flip(0).t().tolist())


def test_pairs_go_back_in_the_direction_of_the_edges():
    data = two_sided(tastes())
    data.edge_index = data.edge_index.chunk(2, 1)[1]
    larger = LinkProblem(split_edges(data, 0.2, 0.0, by="user"), 0, True).refitted(LIGHT).graph
    assert sorted(larger.adjacency.edge_index().t().tolist()) == sorted(
        data.edge_index.t().tolist()
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.eye(350)}, "350 features"),
        ({"edge_weight": torch.ones(4800)}, "and weights, but"),
        ({"side": torch.arange(350) % 2}, "differ in side"),
    ],
)
def test_a_refit_needs_a_like_graph(change, message):
    other = two_sided(tastes(), USERS, ITEMS).update(change)
    with pytest.raises(ValueError, match=message):
        train_links(split(), LIGHT, refit=other, execution=QUIET)


def test_test_pairs_without_negatives_are_ranked():
    links = split_edges(communities())
    problem = LinkProblem(replace(links, test=Pairs(links.test.pos)), 0)
    assert problem.metrics(None)[0].name == "recall@20"


def test_what_would_be_ignored_is_named():
    with pytest.raises(ValueError, match="feature_scale needs features"):
        train_links(split(), replace(LIGHT, feature_scale=0.5), execution=QUIET)
    links = replace(split(), train=split().data.edge_index)
    task = task_for(links, Settings(loss="cca", id_embeddings=True), links=True)
    assert "LinkData.train is not used" in task.notes[-1]


def test_one_pair_is_enough_for_a_step_on_the_whole_graph():
    data = Data(edge_index=torch.tensor([[0], [1]]), num_nodes=5)
    pairs = Pairs(torch.tensor([[2], [3]]))
    task = task_for(LinkData(data, pairs, pairs), replace(LIGHT, loss="softmax"), links=True)
    assert task.whole and next(task.batches(torch.Generator())).src_index.tolist() == [0]


@pytest.mark.parametrize("width", [5, 200])
def test_features_are_encoded_a_few_rows_at_a_time(width, monkeypatch):
    data = two_sided(tastes(), item_x=torch.eye(width)[torch.arange(ITEMS) % width])
    model = train_links(data, replace(LIGHT, epochs=1), refit=False, execution=QUIET).model
    expected, sizes, combine = model.embed(data), [], model.encoder.combine
    monkeypatch.setattr("pyg_sage.training.model.pipeline._ENCODED_VALUES", 50)
    model.encoder.combine = lambda x, ids: sizes.append(len(x)) or combine(x, ids)
    assert_close(model.embed(data), expected)
    assert max(sizes) < sum(sizes) / 2
