"""Every kind of task and of serving, with the model and the user's graph on either device.

Without dropout both devices draw the same batches, so their losses and outputs must agree. With no
card at hand, the one of simulation.py stands in.
"""

import math
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GraphSAGE

from pyg_sage.datasets import two_sided
from pyg_sage.graph import Graph
from pyg_sage.nn import partial_inference
from pyg_sage.training import (
    Execution,
    Settings,
    load_model,
    placement,
    save_model,
    train_edges,
    train_links,
    train_nodes,
)
from tests.gpu.simulation import CARD
from tests.graphs import communities, library, shop, tastes
from tests.training import test_typed_links
from tests.training.helpers import QUIET, task_for
from tests.training.test_timed_links import BUYS, events

TINY = Settings(fanouts=(3, 3), hidden=8, dropout=0.0, epochs=2, max_steps=1, lr=1e-3)
ON_CARD = Execution(str(CARD), progress=False)
STATE = {"positions": 4, "label_inputs": True, "id_embeddings": True, "averaging": 0.5}
BY_IDS = {"id_embeddings": True, "loss": "multinomial", "popularity": True, "negatives": 16}
AS_GIVEN = {"hidden": Settings.hidden, "dropout": Settings.dropout}


def numbers():
    data = communities(60)
    data.y, data.edge_weight = data.x[:, 0] ** 5, torch.rand(data.num_edges)
    return data


def words():
    data = communities(60)
    data.x = torch.cat([data.x, (torch.rand(60, 200) < 0.02).float()], 1).to_sparse_csr()
    data.y = torch.eye(3)[data.y]
    return data


def few_held_out():
    """With so few edges that no layer of a validation is computed whole."""
    data = words()
    data.edge_index = data.edge_index[:, ::8]
    data.val_mask[15:] = data.test_mask[15:] = False
    return data


def graphs():
    return [communities(30, seed=seed).subgraph(torch.arange(20)) for seed in range(3)]


def own_network(in_channels, out_channels):
    return GraphSAGE(in_channels, 8, 2, out_channels)


def nodes(make, changes, **options):
    """Given the graph's device, a case returns a function that trains and one that serves."""

    def case(where):
        data, few = make(), torch.tensor([7, 2], device=where)
        data = [one.to(where) for one in data] if isinstance(data, list) else data.to(where)
        one = data[0] if isinstance(data, list) else data

        def serve(model):
            outputs = [model.predict(one), model.predict(one, nodes=few), model(one).to(where)]
            return outputs if "network" in options else [*outputs, model.embed(one, nodes=few)]

        return partial(train_nodes, data, replace(TINY, **changes), **options), serve

    return case


def links(make, changes, time=None, **options):
    def case(where):
        data, pairs = make().to(where), torch.tensor([[0, 1], [3, 2]], device=where)

        def serve(model):
            best = model.recommend(data, pairs[0], 3, time=time)[1]
            return [best, model.score(data, pairs, time=time), model.embed(data, nodes=pairs[0])]

        return partial(train_links, data, replace(TINY, **changes), **options), serve

    return case


def labelled_pairs(where):
    data, pairs, y = (part.to(where) for part in events(typed=True))
    settings, time = replace(TINY, label_inputs=True), data[BUYS].edge_time
    train = partial(train_edges, data, pairs, y, settings, edge_type=BUYS, time=time)
    return train, lambda model: [model.score(data, pairs[:, :5])]


CASES = {
    "state": nodes(lambda: communities(60), STATE | {"consistency": 0.5, "smoothing": 1}),
    "numbers": nodes(numbers, {"scaling": "robust", "label_inputs": True, "diffusion": 2}),
    "words": nodes(words, {"scaling": "mixed", "class_weight": "sqrt"}, metric="macro_f1"),
    "inductive": nodes(numbers, {"scaling": "columns", "degree_norm": True}, inductive=True),
    "partitions": nodes(numbers, {"fanouts": (-1, -1), "partitions": 3, "aggr": "sum"}),
    "presummed": nodes(numbers, {"fanouts": (3, 3, -1), "aggr": "sum", "norm": "batch"}),
    "needed rows": nodes(few_held_out, {"epochs": 3, "id_embeddings": True, "scaling": "binary"}),
    "graphs": nodes(graphs, {"message_passing": False}),
    "own network": nodes(lambda: communities(60), AS_GIVEN, network=own_network),
    "types": nodes(library, STATE | {"aggr": "sum", "consistency": 0.5, "smoothing": 1}),
    "times": nodes(shop, {"recency": 2.0, "history_dropout": 0.5, "scaling": "mixed"}),
    "views": links(lambda: communities(60), {"loss": "cca"}),
    "two sides": links(lambda: two_sided(tastes(20, 20, each=5)), BY_IDS | {"fanouts": (-1,)}),
    "typed links": links(test_typed_links.shop, {"decoder": "distmult"}, edge_type="buys"),
    "timed links": links(lambda: events(typed=False)[0], BY_IDS, time=390),
    "timed whole": links(lambda: events(True)[0], BY_IDS | {"fanouts": (-1,)}, edge_type="buys"),
    "pairs": labelled_pairs,
}


def check(case, where, folder):
    """Trains on the card from a graph that is `where`, serves from there, and returns the model."""
    torch.manual_seed(0)
    train, serve = CASES[case](where)
    torch.manual_seed(0)
    train_on_cpu, serve_on_cpu = CASES[case]("cpu")
    ours = train(execution=ON_CARD)
    with torch._C.DisableTorchFunction():  # The simulation would only slow it down.
        cpu = train_on_cpu(execution=QUIET)
    losses = ([epoch["loss"] for epoch in report.best.history] for report in (ours, cpu))
    assert next(losses) == pytest.approx(next(losses), rel=0.02)
    if case in ("presummed", "needed rows"):
        assert ours.valid + ours.test == pytest.approx(cpu.valid + cpu.test, rel=0.02)
    assert next(ours.model.net.parameters()).device == CARD
    save_model(ours.model, folder)
    network = own_network if case == "own network" else None
    on_cpu, on_card = (load_model(folder, device, network=network) for device in ("cpu", CARD))
    with torch._C.DisableTorchFunction():
        expected = serve_on_cpu(on_cpu)
    on_card.to(CARD)  # As a user may: this moves the per-node state too.
    for found in map(serve, (ours.model, on_card, on_cpu)):
        assert {out.device for out in found} == {torch.device(where)}
        assert_close([out.cpu() for out in found], expected, rtol=1e-3, atol=1e-3)
    return ours.model


@pytest.mark.parametrize("case", CASES)
def test_a_graph_on_the_card(card, case, tmp_path):
    model = check(case, CARD, tmp_path)
    if case in ("state", "types", "two sides"):
        tuned = CASES[case](CARD)[0](init=model, execution=ON_CARD)
        assert tuned.best.history[0]["loss"] < math.inf


@pytest.mark.parametrize("case", ["state", "words", "presummed", "needed rows", "timed links"])
def test_a_graph_that_does_not_fit(card, case, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "free_bytes", lambda device: 0)
    check(case, "cpu", tmp_path)


@pytest.mark.parametrize("case", ["presummed", "needed rows"])
def test_layers_outputs_that_do_not_fit(card, case, tmp_path, monkeypatch):
    monkeypatch.setattr(placement, "_USABLE_IN_INFERENCE", 0)
    check(case, CARD, tmp_path)


@pytest.mark.parametrize("free", [0, 2**30])
def test_edges_are_cut_out_only_with_room_to_spare(card, free, monkeypatch):
    monkeypatch.setattr(partial_inference, "free_bytes", lambda device: free)
    graph = Graph.of(communities(60)).to(CARD)
    assert partial_inference.reads_few_edges(graph, torch.arange(5)) == bool(free)


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_a_graph_on_the_host(case, tmp_path):
    check(case, "cpu", tmp_path)


def test_hiding_state_leaves_the_cpus_generator_to_the_loader(card):
    task = task_for(communities(60), replace(TINY, label_inputs=True, state_dropout=0.3))
    ids, state, hidden = torch.arange(1, device=CARD), torch.get_rng_state(), 0
    for _ in range(200):
        x = torch.ones(1, 11, device=CARD)
        task.model.preprocessor.hide(x, ids, ids[:0])
        hidden += int(x[0, -1] == 0)
    assert 35 < hidden < 85 and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize(
    "fault",
    [
        lambda here, there: here + there,
        lambda here, there: torch.cat([here, there]),
        lambda here, there: here[there],
        lambda here, there: there.index_select(0, here),
        lambda here, there: there[:2].float().numpy(),
    ],
)
def test_the_card_refuses_a_stray_tensor(card, fault):
    here, there = torch.arange(3), torch.arange(3, device=CARD)
    with pytest.raises((RuntimeError, TypeError)):
        fault(here, there)
    fault(here, there.cpu())
