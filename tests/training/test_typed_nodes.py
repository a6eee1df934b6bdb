"""`train_nodes` on graphs with types, times and edge features."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_geometric.transforms as T
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.graph.store import open_store, write_store
from pyg_sage.training import Execution, Metric, Settings, load_model, save_model, train_nodes
from pyg_sage.training.baselines import typed_nodes
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.inputs import TypedInputs
from pyg_sage.training.problems import TypedNodeProblem
from pyg_sage.training.world import World
from tests.graphs import communities, library, same_weights, shop
from tests.training.helpers import QUIET

SMALL = Settings((6, 6), 16, dropout=0.0, epochs=15, scaling="mixed", batch_size=64, lr=0.02)
TIMED = replace(SMALL, fanouts=(4, 2), epochs=5, recency=2.0, reverse_edges=True, input_dropout=0.1)
TIMED = replace(TIMED, history_dropout=0.1)
ONCE = replace(SMALL, epochs=1)
FOLLOWS, OF, BY = ("user", "follows", "user"), ("order", "of", "user"), ("paper", "by", "author")
LAST = Metric("constant", lambda logits, y: 0.0)


def train(data, settings=SMALL, **options):
    return train_nodes(data, settings, execution=QUIET, **options)


@pytest.fixture(scope="module")
def timed():
    return train(shop(), TIMED)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"project": False, "root_scale": 0.1, "consistency": 0.5, "smoothing": 2},
        {"positions": 4, "label_inputs": True, "id_embeddings": True, "aggr": "sum"},
    ],
)
def test_it_learns_through_a_featureless_type_and_serves_what_it_reports(changes, tmp_path):
    data = library()
    report = train(data, replace(SMALL, **changes))
    assert report.test[0] > 0.9  # The features alone give 0.6.
    save_model(report.model, tmp_path)
    model, paper = load_model(tmp_path), data["paper"]
    found = model.predict(data)
    assert (found.argmax(1) == paper.y)[paper.test_mask].double().mean() == report.test[0]
    assert_close(model.predict(data, nodes=[7, 2, 7]), found[[7, 2, 7]])
    assert_close(model(data).softmax(1), found)
    assert_close(model.embed(data, nodes=("author", [4])), model.embed(data)["author"][[4]])


@pytest.mark.parametrize("make", [library, shop])
def test_the_defaults_learn_and_show_baselines(make):
    report = train(make(), {"epochs": 6, "eval_every": 6, "lr": 0.03, "hidden": 16})
    assert report.test[0] > 0.8  # Guessing gives 0.5 at most.
    assert report.baselines["boosting with neighbours' means"]["test"][0] > 0.7
    assert ("label propagation" in report.baselines) == (make is library)


def test_a_reverse_is_added_only_where_there_is_none():
    named, mirrored = T.ToUndirected()(library()), library()
    mirrored["author", "wrote", "paper"].edge_index = mirrored[BY].edge_index.flip(0)
    for data in library(), named, mirrored:
        assert len(train(data, ONCE).model.net.edge_types) == 2


def test_a_split_without_masks_is_by_time(timed):
    time = shop()["user"].input_time
    train_rows, valid, test = timed.parts[0]
    assert time[train_rows].max() < time[valid].min() and time[valid].max() < time[test].min()
    assert timed.split.startswith("by time") and timed.test[0] > 0.85
    assert (timed.model.classify(shop()) == shop()["user"].y)[test].double().mean() == timed.test[0]


def scrambled(data, after, seed):
    """Every order and every edge dated later gets other values, ends and a later date."""
    data, generator = data.clone(), torch.Generator().manual_seed(seed)
    for store, values, ends in (data["order"], "x", OF), (data[FOLLOWS], "edge_attr", FOLLOWS):
        late = store.time > after
        count = int(late.sum())
        store[values][late] = 100 * torch.randn(store[values][late].shape, generator=generator)
        store.time[late] = after + 1 + torch.randint(2000, (count,), generator=generator)
        data[ends].edge_index[1, late] = torch.randint(40, (count,), generator=generator)
    return data


@settings(max_examples=10, deadline=None, derandomize=True)
@given(st.integers(0, 990), st.integers(0, 100))
def test_the_future_changes_neither_a_batch_nor_a_prediction(timed, time, seed):
    graphs, nodes, model = (shop(), scrambled(shop(), time, seed)), torch.arange(40), timed.model
    times, batches = (time - nodes % 3 * 7).clamp(min=0), []
    for data in graphs:
        inputs = TypedInputs(model, TypedGraph.of(data))
        batch = inputs.batch(inputs.loader("user", nodes, times, exact=False)(nodes), times)
        batches.append(batch.to_dict())
    assert_close(*batches, rtol=0, atol=0)
    assert torch.equal(*(model.predict(data, nodes=nodes, time=times) for data in graphs))
    assert not torch.equal(*(model.predict(data, nodes=nodes, time=5000) for data in graphs))


def test_rows_after_the_training_period_reach_neither_weights_nor_scaling():
    data, brief = shop(), replace(TIMED, epochs=1)
    first = train(data, brief, metric=LAST)
    end = int(data["user"].input_time[first.parts[0][0]].max())
    later, earlier = (
        train(scrambled(data, t, 0), brief, metric=LAST).model for t in (end, end - 50)
    )
    for part in "net", "encoder", "moments":
        assert same_weights(getattr(first.model, part), getattr(later, part))
        assert not same_weights(getattr(first.model, part), getattr(earlier, part))


def test_degrees_and_recency_are_as_of_the_seeds_time(timed):
    data, nodes, now = shop(), torch.tensor([3]), torch.tensor([500])
    inputs = TypedInputs(timed.model, TypedGraph.of(data))
    batch = inputs.batch(inputs.loader("user", nodes, now, exact=True)([0]), now)
    dates = data["order"].time[data[OF].edge_index[1] == 3]
    dates = dates[dates <= 500]
    assert_close(batch.context["user"][0, 1], torch.tensor(len(dates) + 1.0).log() / 2)
    src, dst = batch.edge_index[OF]
    drawn = data["order"].time[batch.ids["order"][src[dst == 0]]]
    assert drawn.sort().values.tolist() == dates.sort().values[-4:].tolist()
    assert_close(batch.edge_weight[OF][dst == 0], (1.0 + (dates > drawn[:, None]).sum(1)) ** -2)


def test_history_dropout_hides_the_latest_past_and_keeps_the_ages():
    def latest(rate):
        problem, changed = TypedNodeProblem(shop(), None, 0), replace(TIMED, history_dropout=rate)
        task = problem.task(changed, problem.shape(changed), (LAST,), World.join("cpu"))
        batch = next(task.batches(torch.Generator().manual_seed(0)))
        return batch.context["user"][:50, 1], batch.context["user"][:50, -13:]

    (degree, age), (lower, same_age) = latest(0.0), latest(0.9)
    assert (lower <= degree).all() and (lower < degree).any() and torch.equal(age, same_age)


def test_dates_serve_as_numbers_do():
    def day(numbers):
        return np.datetime64("2020-01-01") + np.asarray(numbers).astype("m8[D]")

    data, dated, brief = shop(), shop(), replace(TIMED, epochs=1, history_dropout=0.0)
    for kind, key in [("order", "time"), (FOLLOWS, "time"), ("user", "input_time")]:
        dated[kind][key] = day(data[kind][key])
    dated["user"].dates = day(data["user"].dates.long())
    model = train(dated, brief).model
    expected = train(data, brief).model.predict(data, nodes=[1, 2], time=366)
    assert_close(model.predict(dated, nodes=[1, 2], time="2021-01-01"), expected, atol=1e-3, rtol=0)
    with pytest.raises(ValueError, match="all be dates"):
        model.predict(dated, nodes=[1], time=366)


def test_a_plain_graph_may_have_edge_features_and_times():
    generator = torch.Generator().manual_seed(0)
    attr = torch.randn(300, generator=generator)
    ring = torch.stack([torch.arange(300).roll(1), torch.arange(300)])
    data = Data(edge_index=ring, edge_attr=attr, y=3 * attr.double() + 1, num_nodes=300)
    report = train(data, replace(SMALL, fanouts=(2,), normalize=False), metric="r2")
    assert report.test[0] > 0.9 and report.model.embed(data).shape == (300, 16)
    data = communities(60)
    data.time = torch.arange(60)
    model = train(data, ONCE).model
    with pytest.raises(ValueError, match="node 9 of 'node' is asked about at a time before"):
        model.predict(data, nodes=[2, 9], time=5)


def test_inductive_training_never_sees_held_out_papers():
    data, other = library(), library()
    held = ~data["paper"].train_mask
    other["paper"].x[held] += 5
    other[BY].edge_index[1, held.repeat(2)] = 0
    a, b = (train(graph, ONCE, inductive=True, metric=LAST).model for graph in (data, other))
    assert same_weights(a.net, b.net) and same_weights(a.moments, b.moments)
    report = train(data, inductive=True)
    right = report.model.classify(data) == data["paper"].y
    assert right[data["paper"].test_mask].double().mean() == report.test[0] > 0.8


def test_state_follows_ids_by_type_in_serving_and_fine_tuning():
    data, moved, order = library(), library(), torch.arange(30).flip(0)
    model = train(data, replace(ONCE, id_embeddings=True, positions=4)).model
    moved[BY].edge_index[1] = order[data[BY].edge_index[1]]
    ids = {"paper": "same", "author": order}
    assert_close(model.predict(moved, ids), model.predict(data))
    still = train(moved, Settings(epochs=1, lr=1e-9), init=model, init_ids=ids).model
    assert_close(still.embed(moved)["paper"], model.embed(data)["paper"], atol=1e-5, rtol=0)
    with pytest.raises(ValueError, match="a dict with the keys"):
        model.predict(moved, {"author": order})


def test_an_interrupted_run_resumes(tmp_path):
    def interrupt(now):
        if now.epoch == 2:
            raise KeyboardInterrupt

    brief, execution = replace(TIMED, epochs=3), Execution("cpu", False, tmp_path, resume=True)
    with pytest.raises(KeyboardInterrupt):
        train_nodes(shop(), brief, execution=replace(execution, on_epoch=interrupt))
    resumed = train_nodes(shop(), brief, execution=execution)
    assert same_weights(resumed.model, train(shop(), brief).model)


@pytest.mark.parametrize(
    ("make", "change", "options", "message"),
    [
        (library, lambda d: d["paper"].pop("y"), {}, "no node type has y"),
        (library, None, {"node_type": "author"}, r"with y are \['paper'\]"),
        (library, lambda d: d["paper"].x.fill_(torch.nan), {}, "for 'paper', node 0 has a NaN"),
        (library, lambda d: d[BY].update({"edge_label": torch.ones(3)}), {}, "would be ignored"),
        (library, lambda d: d["paper"].update({"dates": torch.ones(150)}), {}, "has a time"),
        (library, None, {"settings": replace(ONCE, diffusion=2)}, "diffusion is for graphs"),
        (library, None, {"settings": replace(ONCE, recency=1.0)}, "recency needs times"),
        (communities, None, {"settings": replace(ONCE, recency=1.0)}, "recency"),
        (shop, None, {"settings": replace(ONCE, positions=4)}, "each seed's future"),
        (shop, lambda d: d["order"].update({"time": torch.ones(3)}), {}, "must hold 600 times"),
    ],
)
def test_what_cannot_be_used_is_refused(make, change, options, message):
    data = make()
    if change:
        change(data)
    with pytest.raises(ValueError, match=message):
        train(data, **{"settings": ONCE} | options)


def test_serving_names_what_differs_from_training(timed):
    data = shop()
    del data[FOLLOWS].edge_attr
    with pytest.raises(ValueError, match="lacks edge_attr"):
        timed.model.predict(data)
    del data[FOLLOWS]
    with pytest.raises(ValueError, match=r"lacks the type .*follows"):
        timed.model.predict(data)


def test_a_reverse_without_its_times_is_refused():
    data = shop()
    data["user", "followed_by", "user"].edge_index = data[FOLLOWS].edge_index.flip(0)
    with pytest.raises(ValueError, match=r"followed_by.* without their times"):
        train(data, ONCE)


def test_chosen_nodes_are_served_at_their_input_time(timed):
    data = shop()
    del data["user"].input_nodes
    data["user"].input_time = time = torch.arange(40) * 10
    expected = timed.model.predict(data, nodes=[9, 2], time=time[[9, 2]])
    assert_close(timed.model.predict(data, nodes=[9, 2]), expected)
    assert_close(timed.model.predict(data)[[9, 2]], expected)
    assert_close(timed.model.predict(data, nodes=[9], time=time[9].bfloat16()), expected[:1])


@pytest.mark.parametrize("has_test", [True, False])
def test_inductive_seeds_keep_their_times(has_test):
    data = library()
    data["paper"].time = torch.randperm(150)
    if not has_test:
        del data["paper"].test_mask
    problem = TypedNodeProblem(data, None, 0, inductive=True)
    assert problem.seeds.time.equal(problem.stages[2].nodes["paper"].time)


def test_a_model_without_state_checks_ids_too():
    model = train(library(), ONCE).model
    with pytest.raises(ValueError, match="pass nodes="):
        model.predict(library(), torch.tensor([3, 7]))
    assert len(model.predict(library(90), "same")) == 90


def test_a_graph_may_have_no_past_at_all(timed):
    data = shop().subgraph({"order": torch.arange(0)}).edge_subgraph({FOLLOWS: torch.arange(0)})
    expected = timed.model.predict(shop(), nodes=[1], time=-1)
    assert_close(timed.model.predict(data, nodes=[1], time=-1), expected)
    assert timed.model.predict(data, nodes=[1]).isfinite().all()


def test_a_type_may_be_named_training():
    data = library().rename("author", "training")
    assert len(train(data, ONCE).model.embed(data)["training"]) == 30


def test_state_serves_another_labelled_type():
    data = library()
    model = train(data, replace(ONCE, id_embeddings=True)).model
    data["author"].y = torch.arange(30) % 3
    tuned = train(data, Settings(epochs=1, lr=1e-9), node_type="author", init=model).model
    assert_close(tuned.embed(data), model.embed(data), atol=1e-5, rtol=0)


def test_an_opened_store_has_nothing_unused(tmp_path):
    write_store(library(), tmp_path / "store")
    assert train(open_store(tmp_path / "store"), ONCE).notes == []


def test_the_baselines_columns_are_weighted_means(monkeypatch):
    data, found = library(), []
    data[BY].edge_weight, data[BY].edge_attr = torch.rand(300), torch.randn(300, 1)
    data["author"].x, paper = torch.randn(30, 2), data["paper"]
    monkeypatch.setattr(typed_nodes, "reduced", lambda x: x)
    monkeypatch.setattr(typed_nodes, "boosted", lambda columns, *_: found.append(columns))
    TypedNodeProblem(data, None, 0).baselines(LAST, False)
    author, weight = data[BY].edge_index[1], data[BY].edge_weight[:, None]
    rows = torch.cat([data["author"].x[author], data[BY].edge_attr], 1) * weight
    means = rows.view(2, 150, 3).sum(0) / weight.view(2, 150, 1).sum(0)
    masks = paper.train_mask, paper.val_mask, paper.test_mask
    assert_close(found[0][:, [-4, -3, -1]], torch.cat([means[mask] for mask in masks]))


def test_a_repeated_node_has_its_neighbours_read_once(monkeypatch):
    data, edges, batch = library(), [], TypedInputs.batch
    model = train(data, replace(ONCE, fanouts=(2,), batch_size=4)).model

    def counted(self, sample, time):
        edges.append(sample.num_edges)
        return batch(self, sample, time)

    monkeypatch.setattr(TypedInputs, "batch", counted)
    assert len(model.predict(data, nodes=[5] * 8)) == 8 and edges == [2]


def test_fine_tuning_keeps_the_recency(timed):
    still = train(shop(), {"epochs": 1, "lr": 1e-9}, init=timed.model).model
    assert_close(*(m.embed(shop(), nodes=[0, 1]) for m in (still, timed.model)), atol=1e-5, rtol=0)
