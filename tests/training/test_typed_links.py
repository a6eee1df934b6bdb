"""Links and pairs' labels on graphs with types and edge features."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import RandomLinkSplit, ToUndirected

from pyg_sage.datasets import LinkData, Pairs
from pyg_sage.training import (
    Execution,
    Settings,
    load_model,
    save_model,
    train_edges,
    train_links,
    train_nodes,
)
from pyg_sage.training.problems import TypedEdgeProblem, TypedLinkProblem
from pyg_sage.training.problems.link_splits import from_pyg

QUIET = Execution("cpu", progress=False)
BUYS, VIEWS, IN = ("user", "buys", "item"), ("user", "views", "item"), ("item", "in", "shelf")
BRIEF = {"hidden": 16, "epochs": 10, "temperature": 0.3}
SAMPLED = Settings(fanouts=(3, 3), hidden=8, epochs=1, negatives=8, batch_size=512)


def shop(users=60, items=120, seed=0):
    """Four tastes. The shelves come first, so that the model's order of types is another."""
    torch.manual_seed(seed)
    data = HeteroData(shelf={"num_nodes": 4}, item={"x": torch.randn(items, 3)})
    data["user"].num_nodes = users
    for kind, each in (BUYS, 10), (VIEWS, 3):
        user = torch.arange(users).repeat(each)
        item = user % 4 + 4 * torch.randint(items // 4, user.shape)
        data[kind].edge_index = torch.stack([user, item]).unique(dim=1)
    data[IN].edge_index = torch.stack([torch.arange(items), torch.arange(items) % 4])
    return data


def as_set(pairs):
    return set(map(tuple, pairs.t().tolist()))


@pytest.fixture(scope="module")
def report():
    return train_links(shop(), BRIEF, edge_type="buys", split=(0.8, 0.1, 0.1), execution=QUIET)


def test_it_recommends_new_items_by_their_own_ids(report):
    data, model = shop(), report.model
    assert report.test[0] > 0.6 > report.baselines["popularity"]["test"][0]
    valid, test = map(as_set, report.parts[0])
    assert valid and test and not valid & test and valid | test < as_set(data[BUYS].edge_index)
    best, scores = model.recommend(data, k=10)
    pairs = torch.stack([torch.arange(60).repeat_interleave(10), best.flatten()])
    assert (pairs[0] % 4 == pairs[1] % 4).float().mean() > 0.9
    assert not as_set(pairs) & as_set(data[BUYS].edge_index)
    assert as_set(pairs) & as_set(data[VIEWS].edge_index)
    assert_close(model.score(data, pairs), scores.flatten())
    users, scores = model.recommend(data, ("item", [5]), k=70)
    buyers = data[BUYS].edge_index[0, data[BUYS].edge_index[1] == 5]
    assert {*users[0].tolist()} == {-1, *range(60)} - {*buyers.tolist()}


def test_embeddings_come_by_type_and_survive_saving(report, tmp_path):
    data = shop()
    z = report.model.embed(data)
    assert {kind: len(rows) for kind, rows in z.items()} == {"user": 60, "item": 120, "shelf": 4}
    save_model(report.model, tmp_path / "model")
    model = load_model(tmp_path / "model")
    assert_close(model(data), z)
    assert_close(model.embed(data, nodes=("item", [7, 2])), z["item"][[7, 2]])
    assert_close(model.embed(data, nodes=[3]), z["user"][[3]])


def test_new_and_renumbered_nodes_are_served(report):
    data, model = shop(), report.model
    expected, order = model.embed(data), torch.randperm(120)
    moved = data.clone()
    moved["item"].x = data["item"].x[order]
    for kind, end in (BUYS, 1), (VIEWS, 1), (IN, 0):
        moved[kind].edge_index[end] = order.argsort()[data[kind].edge_index[end]]
    found = model.embed(moved, {"user": "same", "shelf": "same", "item": order})
    assert_close(found, expected | {"item": expected["item"][order]})
    data["user"].num_nodes = 61
    bought = torch.tensor([[60, 60, 60], [1, 5, 9]])
    data[BUYS].edge_index = torch.cat([data[BUYS].edge_index, bought], 1)
    assert (model.recommend(data, [60], 5, "same")[0] % 4 == 1).all()


def test_a_featureless_model_refuses_an_unknown_graph():
    data = HeteroData({BUYS: {"edge_index": shop()[BUYS].edge_index}})
    data["user"].num_nodes, data["item"].num_nodes = 60, 120
    model = train_links(ToUndirected()(data), BRIEF | {"epochs": 1}, execution=QUIET).model
    assert model.schema.target == BUYS
    model.embed(data)
    data[BUYS].edge_index = data[BUYS].edge_index[:, 1:]
    with pytest.raises(ValueError, match="this graph is another"):
        model.embed(data)


@pytest.mark.parametrize("how", ["undirected", "renamed", "partial", "copy", "pyg", "pyg, no rev"])
def test_held_out_pairs_reach_training_by_no_relation(how):
    data = shop()
    del data[VIEWS]
    bought = data[BUYS].edge_index
    if how == "copy":
        data["user", "liked", "item"].edge_index = bought[:, ::2]
    elif how in ("renamed", "partial", "pyg, no rev"):
        data["item", "sold_to", "user"].edge_index = bought.flip(0)[:, 9 * (how == "partial") :]
    else:
        data = ToUndirected()(data)
    if "pyg" in how:
        reverse = ("item", "rev_buys", "user") if how == "pyg" else None
        parts = RandomLinkSplit(edge_types=BUYS, rev_edge_types=reverse)(data)
        problem = TypedLinkProblem(from_pyg(parts, None)[0], 0, edge_type=BUYS)
    else:
        problem = TypedLinkProblem(data, 0, split=(0.6, 0.2, 0.2), edge_type=BUYS)
    links, seen = problem.links, as_set(problem.flat.messages.adjacency.edge_index())
    held = torch.cat([links.valid.pos, links.test.pos], 1)
    kept = as_set(bought + torch.tensor([[0], [60]])) - as_set(held)
    assert held.size(1) > 100
    assert {pair for pair in seen if min(pair) < 60} == kept | {pair[::-1] for pair in kept}


@pytest.mark.parametrize("kind", [BUYS, ("user", "knows", "user")])
def test_negatives_are_of_the_destination_type(kind):
    data = shop()
    data["user", "knows", "user"].edge_index = torch.randint(60, (2, 300))
    problem, settings = TypedLinkProblem(data, 0, edge_type=kind), replace(SAMPLED, degree_power=0)
    report = train_links(data, settings, edge_type=kind, execution=QUIET)
    task = problem.task(settings, problem.shape(settings), report.metrics, report.world)
    wanted = set(range(60, 180) if kind == BUYS else range(60))
    for batch in task.batches(torch.Generator()):
        assert {*batch.n_id[batch.dst_neg_index].tolist()} <= wanted
        assert {*batch.n_id[batch.dst_pos_index].tolist()} <= wanted
    assert report.model.recommend(data, k=200)[0].max() == len(wanted) - 1


@pytest.mark.parametrize("typed", [True, False])
def test_the_parts_of_random_link_split_are_used(typed):
    data, options = shop(), {"edge_types": BUYS, "disjoint_train_ratio": 0.3}
    if not typed:
        data = ToUndirected()(Data(edge_index=data[BUYS].edge_index, num_nodes=120))
        options = {"is_undirected": True, "split_labels": True}
    parts = RandomLinkSplit(**options)(data)
    settings = replace(SAMPLED, id_embeddings=True)
    report = train_links(parts, settings, metric="roc_auc", refit=True, execution=QUIET)
    test = parts[2][BUYS] if typed else parts[2]
    pos, neg = (
        [test.edge_label_index[:, test.edge_label == label] for label in (1, 0)]
        if typed
        else [test.pos_edge_label_index, test.neg_edge_label_index]
    )
    high, low = (report.model.score(parts[2], pairs, "same") for pairs in (pos, neg))
    assert report.test[0] == pytest.approx(float((high[:, None] > low).double().mean()), abs=0.01)


def test_edge_features_of_held_out_links_are_not_read():
    data = shop()
    data[BUYS].edge_attr = torch.randn(data[BUYS].num_edges, 2)
    held = as_set(TypedLinkProblem(data, 0, edge_type=BUYS).links.valid.pos)
    is_held = torch.tensor([(u, i + 60) in held for u, i in data[BUYS].edge_index.t().tolist()])
    found = []
    for rows in [], is_held, ~is_held:
        changed = data.clone()
        changed[BUYS].edge_attr[rows] *= -3
        settings = replace(SAMPLED, scaling="robust")
        model = train_links(changed, settings, edge_type=BUYS, execution=QUIET).model
        found.append(model.embed(data)["user"])
    assert found[0].equal(found[1]) and not found[0].allclose(found[2])


def test_other_relations_can_be_left_out_of_the_messages():
    data, settings = shop(), replace(SAMPLED, max_steps=1, other_relations=False)
    model = train_links(data, settings, edge_type=BUYS, execution=QUIET).model
    before = model.embed(data)
    data[IN].edge_index[1] = data[IN].edge_index[1].roll(1)  # No degree changes.
    assert_close(model.embed(data), before)
    with pytest.raises(ValueError, match="has one relation"):
        train_links(Data(edge_index=data[BUYS].edge_index, num_nodes=120), settings)


def test_pairs_labels_are_learnt_and_their_edges_hidden():
    data = shop()
    pairs = data[BUYS].edge_index
    data[BUYS].edge_attr = data[BUYS].edge_label = y = data["item"].x[pairs[1], 0]
    data["item", "sold_to", "user"].edge_index = pairs.flip(0)[:, 50:]
    problem = TypedEdgeProblem(data, pairs, y, None, (0.7, 0.1, 0.2), None, 0, BUYS)
    labels, seen = problem.labels, problem.snapshot(problem.labels.train)
    for kind in BUYS, ("item", "sold_to", "user"):
        edges = seen.pairs(kind).sort(0).values
        assert as_set(edges) and as_set(edges) <= as_set(labels.pairs[:, labels.train])
    settings = Settings(fanouts=(2,), hidden=16, epochs=20, dropout=0, normalize=False, lr=0.03)
    model = train_edges(data, pairs, y, settings, edge_type="buys", execution=QUIET).model
    assert (model.score(data, pairs) - y).square().mean() < 0.3 * y.var()


def test_labelled_pairs_need_no_relation_of_their_own():
    data, pairs = shop(), torch.stack([torch.arange(60), torch.arange(60) % 4])
    kind = "user", "shelf"
    report = train_edges(
        data, pairs, pairs[0] % 2, {"epochs": 1, "hidden": 8}, edge_type=kind, execution=QUIET
    )
    assert report.model.score(data, pairs).shape == (60, 2)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    def run(folder, **options):
        execution = replace(QUIET, checkpoint=tmp_path / folder, **options)
        return train_links(shop(), settings, edge_type=BUYS, execution=execution).model

    def fail(epoch):
        if epoch.epoch == 2:
            raise KeyboardInterrupt

    settings = replace(SAMPLED, epochs=2, id_embeddings=True, max_steps=1)
    with pytest.raises(KeyboardInterrupt):
        run("broken", on_epoch=fail)
    assert_close(run("broken", resume=True).state_dict(), run("whole").state_dict())


FAR = Pairs(torch.tensor([[60], [0]]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"edge_type": None}, "name one to predict as edge_type"),
        ({"edge_type": ("user", "item")}, "does not name one"),
        ({"edge_type": ("user", "shelf")}, "but the edge types are"),
        ({"data": shop().to_homogeneous()}, "edge_type is for a HeteroData"),
        ({"split": (0.5, 0.2)}, "three fractions"),
        ({"data": [shop()]}, "RandomLinkSplit"),
        ({"data": LinkData(shop(), FAR, FAR)}, "for 'user', holds node id 60"),
        ({"data": LinkData(shop(), FAR, FAR), "split": (0.8, 0.2, 0)}, "split already"),
        ({"refit": shop(users=64)}, "refit has 64 nodes of 'user'"),
    ],
)
def test_bad_input_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        train_links(**{"data": shop(), "settings": SAMPLED, "edge_type": BUYS} | options)


def test_only_links_read_an_attribute_named_side():
    edges, y = torch.randint(40, (2, 200)), torch.arange(40) % 2
    data = Data(x=torch.randn(40, 3), edge_index=edges, y=y, side=["left"] * 40)
    report = train_nodes(data, Settings(hidden=8, epochs=1), execution=QUIET)
    assert "Not used: data.side." in report.notes and len(report.model.predict(data)) == 40


def test_found_sides_serve_scores_as_they_do_recommendations():
    pairs = shop()[BUYS].edge_index + torch.tensor([[0], [60]])
    data = Data(edge_index=pairs, edge_attr=torch.rand(pairs.size(1), 1), num_nodes=180)
    model = train_links(data, BRIEF | {"epochs": 1}, execution=QUIET).model
    best, scores = model.recommend(data, [3], 5)
    assert_close(model.score(data, [[3] * 5, best[0].tolist()]), scores[0])


def test_edge_label_may_be_passed_in_another_dtype():
    data = shop()
    buys = data[BUYS]
    buys.edge_label = torch.randint(5, (buys.num_edges,))
    options = None, (0.7, 0.1, 0.2), None, 0, BUYS
    assert not TypedEdgeProblem(data, buys.edge_index, buys.edge_label.float(), *options).notes
    with pytest.raises(ValueError, match="edge_label would be ignored"):
        TypedEdgeProblem(data, buys.edge_index, buys.edge_label + 0.5, *options)


def test_a_model_without_state_takes_a_smaller_graph_and_names_what_it_cannot_tune():
    data = ToUndirected()(shop())
    model = train_links(data, SAMPLED, edge_type=BUYS, execution=QUIET).model
    assert len(model.embed(shop(users=40), "same")["user"]) == 40
    with pytest.raises(ValueError, match="by reversing another relation"):
        train_links(data, SAMPLED, edge_type="rev_buys", init=model, execution=QUIET)


def test_a_plain_graph_is_not_refitted_on_a_typed_one():
    with pytest.raises(ValueError, match="not HeteroData"):
        train_links(Data(edge_index=shop()[BUYS].edge_index, num_nodes=120), refit=shop())
