import json
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage.training import Execution, Settings, load_model, save_model, train_links, train_nodes
from tests.graphs import communities

QUIET = Execution("cpu", progress=False)
SMALL = Settings(fanouts=(5, 5), hidden=16, epochs=5, batch_size=64, lr=0.03)


@pytest.fixture(scope="module")
def bare():
    data = communities()
    del data.x
    data.num_nodes = 300
    return data


@pytest.fixture(scope="module")
def tied(bare):
    return train_nodes(bare, replace(SMALL, positions=8, label_inputs=True), execution=QUIET)


def test_a_graph_without_features_is_learnt(tied):
    assert tied.test[0] > 0.9


def test_per_node_state_knows_its_graph(bare, tied):
    expected, edges = tied.model.predict(bare), bare.edge_index
    shuffled = Data(edge_index=edges[:, torch.randperm(edges.size(1))], num_nodes=300)
    assert_close(tied.model.predict(shuffled), expected)

    old = torch.randperm(300)
    renumbered = Data(edge_index=old.argsort()[edges], num_nodes=300)
    with pytest.raises(ValueError, match="this graph is another"):
        tied.model.predict(renumbered)
    assert_close(tied.model.predict(renumbered, ids=old), expected[old])

    fewer = Data(edge_index=edges[:, 1:], num_nodes=300)
    assert (tied.model.predict(fewer, ids="same").argmax(1) == bare.y).float().mean() > 0.9
    larger = Data(edge_index=edges, num_nodes=301)
    marked = torch.cat([torch.arange(300), torch.tensor([-1])])
    for ids in "same", marked:
        assert_close(tied.model.predict(larger, ids=ids)[:300], expected)


def test_embeddings_without_features_serve_the_whole_graph(bare):
    model = train_links(bare, replace(SMALL, positions=8, last_act=False), execution=QUIET).model
    z = model.embed(bare)
    same = bare.y[:, None] == bare.y
    assert (z @ z.T)[same].mean() > (z @ z.T)[~same].mean() + 0.3
    with pytest.raises(ValueError, match="no classes"):
        model.predict(bare)


def test_a_model_on_features_serves_another_graph():
    model = train_nodes(communities(), replace(SMALL, scaling="columns"), execution=QUIET).model
    other = communities(150, seed=1)
    assert (model.predict(other).argmax(1) == other.y).float().mean() > 0.8


def test_save_and_load(bare, tied, tmp_path):
    save_model(tied.model, tmp_path / "m")
    assert {p.name for p in (tmp_path / "m").iterdir()} == {"model.json", "weights.safetensors"}
    assert torch.equal(load_model(tmp_path / "m").predict(bare), tied.model.predict(bare))
    with pytest.raises(FileExistsError):
        save_model(tied.model, tmp_path / "m")
    save_model(tied.model, tmp_path / "m", overwrite=True)
    (tmp_path / "m" / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="more than a saved model"):
        save_model(tied.model, tmp_path / "m", overwrite=True)


def test_damaged_and_newer_models_are_named(tied, tmp_path):
    save_model(tied.model, tmp_path / "m")
    weights, description = tmp_path / "m/weights.safetensors", tmp_path / "m/model.json"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot open the model"):
        load_model(tmp_path / "m")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"version": 99}))
    with pytest.raises(ValueError, match="version is 99"):
        load_model(tmp_path / "m")


def test_nodes_choose_rows_and_ids_never_do(bare, tied):
    data, some = communities(), torch.tensor([3, 1, 2])
    free = train_nodes(data, replace(SMALL, epochs=1), execution=QUIET).model
    for model, graph in (free, data), (tied.model, bare):
        for method in model.predict, model.embed:
            assert_close(method(graph, nodes=some), method(graph)[some])
            assert_close(method(graph, nodes=data.test_mask), method(graph)[data.test_mask])
            for mistake in some, [3, 1, 2], data.test_mask, "banana":
                with pytest.raises(ValueError, match="pass nodes="):
                    method(graph, mistake)
            with pytest.raises(ValueError, match="node id 300"):
                method(graph, nodes=[300])
