"""Links and pairs' labels with times: nothing is trained, scored or served from its future."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToUndirected

from pyg_sage.training import Execution, Settings, load_model, save_model, train_edges, train_links
from pyg_sage.training.engine.loop import Learner
from pyg_sage.training.problems import TypedLinkProblem
from pyg_sage.training.world import World

QUIET = Execution("cpu", progress=False)
BUYS, VIEWS = ("user", "buys", "item"), ("user", "views", "item")
SAMPLED = Settings(
    fanouts=(3, 3), hidden=8, epochs=2, max_steps=2, negatives=8, scaling="mixed", input_dropout=0.2
)
BY_IDS = {"hidden": 8, "epochs": 3, "temperature": 0.3}


def events(typed, after=400, seed=0):
    """An edge at each time below 400. All that is dated `after` or later depends on the seed."""

    def drawn(generator):
        return [
            torch.randint(30, (2, 400), generator=generator),
            torch.rand(3, 400, generator=generator) + 0.1,
            torch.rand(40, 200, generator=generator).t() ** 200,
        ]

    time, born = torch.arange(400), (torch.arange(40) * 15 - 200).clamp(min=0)
    first, other = (drawn(torch.Generator().manual_seed(s)) for s in (0, seed))
    pairs, (weight, attr, y), x = (
        torch.where(t < after, a, b)
        for t, a, b in zip((time, time, born), first, other, strict=True)
    )
    pairs[1] = pairs[1] * torch.searchsorted(born, time, right=True) // 30
    x = x.t().where(x.t() > 0.01, 0).contiguous()
    edges = {"edge_weight": weight, "edge_attr": attr[:, None], "edge_time": time}
    if not typed:
        pairs[0] %= 14
        return Data(x=x, time=born, edge_index=pairs, **edges), pairs, y
    data = HeteroData(user={"num_nodes": 30}, item={"x": x, "time": born})
    data[BUYS].update({"edge_index": pairs, **edges})
    views = torch.stack([(pairs[0] + 1) % 30, pairs[1]])
    data[VIEWS].update({"edge_index": views, "time": time})
    return ToUndirected()(data), pairs, y


def trained(typed, how, **changes):
    (data, pairs, y), options = events(typed, **changes), {"edge_type": BUYS} if typed else {}
    options |= {"split": (0.6, 0.15, 0.25), "execution": QUIET}
    if how == "labels":
        settings = replace(SAMPLED, negatives=Settings.negatives, label_inputs=True)
        return train_edges(data, pairs, y, settings, time=torch.arange(400), **options)
    if how == "ids":
        settings = TypedLinkProblem(data, 0, edge_type=options.get("edge_type"))
        settings = replace(settings.default_settings(None)[-1], **BY_IDS)
    return train_links(data, settings if how == "ids" else SAMPLED, **options)


@pytest.mark.parametrize("how", ["features", "ids", "labels"])
@pytest.mark.parametrize("typed", [True, False])
def test_the_future_changes_neither_weights_nor_predictions(typed, how, tmp_path):
    first, second = trained(typed, how), trained(typed, how, after=300, seed=1)
    assert first.valid == second.valid and first.test != second.test
    assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    save_model(first.model, tmp_path / "model")
    model, pairs = load_model(tmp_path / "model"), torch.tensor([[0, 5, 7], [3, 9, 1]])

    def served(time, **changes):
        data = events(typed, **changes)[0]
        found = [model.score(data, pairs, time=time), model.embed(data, time=time)]
        return found + ([] if how == "labels" else [model.recommend(data, [2], 40, time=time)])

    assert_close(served(331), served(331, after=331, seed=2), rtol=0, atol=0)
    assert not served(332)[0].allclose(served(332, after=320, seed=2)[0])


def test_each_pair_is_scored_at_its_own_time():
    data, model = events(True)[0], trained(True, "ids").model
    pairs, time = torch.tensor([[0, 5, 7], [3, 9, 1]]), torch.tensor([390, 20, 390])
    each = [model.score(data, pairs[:, [i]], time=int(time[i])) for i in range(3)]
    assert_close(model.score(data, pairs, time=time), torch.cat(each))
    assert_close(model.score(data, pairs, time=400), model.score(data, pairs))
    bought = data[BUYS].edge_index[1, :100][data[BUYS].edge_index[0, :100] == 2]
    best = model.recommend(data, [2], 40, time=100)[0]
    assert {*best[0].tolist()} == {-1, *range(21)} - {*bought.tolist()}
    with pytest.raises(ValueError, match="own time is after"):
        model.score(data, torch.tensor([[0], [39]]), time=100)


def test_labels_that_are_inputs_allow_no_earlier_time():
    with pytest.raises(ValueError, match="labels up to time 299"):
        trained(True, "labels").model.score(events(True)[0], torch.tensor([[0], [1]]), time=299)


def test_a_step_sees_only_the_past_and_its_negatives_exist():
    data, pairs, _ = events(True)
    problem = TypedLinkProblem(data, 0, split=(240, 300), edge_type=BUYS)
    born, pairs = data["item"].time, pairs + torch.tensor([[0], [30]])
    first = {tuple(pair): t for t, pair in reversed(list(enumerate(pairs.t().tolist())))}
    metrics, order = problem.metrics(None), torch.Generator().manual_seed(0)
    task = problem.task(SAMPLED, problem.shape(SAMPLED), metrics, World.join("cpu"))
    for _ in range(5):
        for batch in task.batches(order):
            ends = batch.n_id[batch.src_index].tolist(), batch.n_id[batch.dst_pos_index].tolist()
            moment = min(first[pair] for pair in zip(*ends, strict=True))
            assert task.current.data.num_edges <= 4 * moment < 4 * 240
            assert born[batch.n_id[batch.dst_neg_index] - 30].max() <= moment
    for part, start, stop in (problem.links.valid, 240, 300), (problem.links.test, 300, 400):
        wanted = {pair for pair, time in first.items() if start <= time < stop}
        assert set(map(tuple, part.pos.t().tolist())) == wanted
        assert all(first.get(tuple(pair), 400) >= stop for pair in part.neg.t().tolist())
        assert part.neg.size(1) == len(wanted)
        times = torch.tensor([first[tuple(pair)] for pair in part.pos.t().tolist()])
        assert (born[part.neg[1] - 30] <= times).all()


def test_dates_serve_as_times_and_a_refit_takes_all_the_links():
    pairs = events(True)[1] + torch.tensor([[0], [30]])
    days = np.datetime64("2020-01-01") + np.arange(400)
    data = Data(edge_index=pairs, edge_time=days, num_nodes=70)
    report = train_links(data, BY_IDS, refit=True, execution=QUIET)
    assert report.records[0].refit and "recent popularity" in report.baselines
    early = Data(edge_index=pairs[:, :31], edge_time=days[:31], num_nodes=70)
    found = report.model.recommend(data, [0], 5, time="2020-02-01")
    assert_close(found[1], report.model.score(early, [[0] * 5, found[0][0].tolist()], "same")[None])
    assert found[0].min() >= 30


def test_what_would_show_the_future_is_refused():
    data, pairs, y = events(True)
    with pytest.raises(ValueError, match="positions reads the whole graph"):
        train_links(data, replace(SAMPLED, positions=4), edge_type=BUYS)
    with pytest.raises(ValueError, match="pass time"):
        train_edges(data, pairs, y, edge_type=BUYS)
    data["user", "liked", "item"].edge_index = pairs[:, ::2]
    with pytest.raises(ValueError, match="without their times"):
        train_links(data, edge_type=BUYS)


def test_a_step_hides_the_ids_of_nodes_without_a_past():
    data = Data(edge_index=torch.arange(200).view(-1, 2).t(), edge_time=torch.arange(100))
    data.num_nodes, settings = 200, replace(SAMPLED, scaling="none", id_embeddings=True)
    problem = TypedLinkProblem(data, 0)
    task = problem.task(settings, problem.shape(settings), problem.metrics(None), World.join("cpu"))
    batch = next(task.batches(torch.Generator().manual_seed(0)))
    assert batch.id_mask.equal(batch.n_id < 2 * task.current.data.num_edges)
    learner, ids = Learner(task.model), torch.randn(len(batch.n_id), 8, requires_grad=True)
    learner(task, batch, ids).backward()
    assert ids.grad[batch.id_mask].any() and not ids.grad[~batch.id_mask].any()


def test_of_two_mirrors_the_one_with_times_is_read():
    data, seen = events(True)[0], ("item", "rev_views", "user")
    del data[seen].time
    data[seen].edge_attr, data[seen].edge_weight = torch.rand(400, 1), torch.rand(400)
    assert TypedLinkProblem(data, 0, edge_type=BUYS).mirrors[seen] == VIEWS


@pytest.mark.parametrize("how", ["ids", "labels"])
def test_a_later_user_changes_no_score(how):
    data, model, pairs = events(True)[0], trained(True, how).model, [[0, 5], [3, 9]]
    expected = model.score(data, pairs, time=350)
    data["user"].num_nodes = 31
    data[BUYS].edge_index[0, -1] = 30
    assert_close(model.score(data, pairs, time=350), expected)
