from dataclasses import replace

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage.datasets import LinkData, Pairs, split_edges
from pyg_sage.experiment.probe import linear_probe
from pyg_sage.training import Execution, Settings, train_links
from pyg_sage.training.tasks.labels import Labels
from tests.graphs import communities, same_weights
from tests.training.helpers import task_for

SMALL = Settings(fanouts=(5, 5), hidden=16, epochs=4, dropout=0.0, last_act=False, negatives=16)
BCE = replace(SMALL, loss="bce", negatives=1, shared_negatives=False)


def train(data, settings=SMALL):
    return train_links(data, settings, execution=Execution("cpu", progress=False))


def two_cliques(size=10):
    side = torch.arange(2 * size) // size
    edge_index = ((side[:, None] == side) & ~torch.eye(2 * size, dtype=torch.bool)).nonzero().T
    return Data(x=torch.eye(2)[side], edge_index=edge_index)


@pytest.mark.parametrize(
    "settings",
    [
        SMALL,
        BCE,
        replace(SMALL, walk_length=4),
        Settings(hidden=16, epochs=10, dropout=0.0, loss="cca", edge_dropout=0.3),
        replace(BCE, negatives=3, degree_power=0.0),
    ],
)
def test_embeddings_support_a_probe(settings):
    data = communities()
    embeddings = train(data, settings).model.embed(data)
    assert linear_probe(embeddings, Labels.of(data, 300))[1] > 0.8


def test_labels_and_test_pairs_never_enter_training():
    links = split_edges(communities())
    bare = Data(x=links.data.x, edge_index=links.data.edge_index)
    other = LinkData(bare, links.valid, Pairs(*torch.randint(300, (2, 2, 50))))
    assert same_weights(train(links).model, train(other).model)


def test_pairs_are_scored_from_inference_on_the_training_graph():
    links = split_edges(communities())
    report = train(links)
    z = report.model.embed(links.data)
    pos, neg = ((z[p[0]] * z[p[1]]).sum(1) for p in (links.test.pos, links.test.neg))
    assert report.test[0] == pytest.approx(float((pos[:, None] > neg).float().mean()), abs=1e-3)


def test_two_cliques_separate_below_the_floor_without_a_temperature():
    data = two_cliques()
    report = train(data, replace(BCE, epochs=15))
    z = report.model.embed(data)
    assert report.records[0].history[-1]["loss"] < 0.313
    assert (z[:10] @ z[:10].T).min() > (z[:10] @ z[10:].T).max()


def test_a_graph_smaller_than_the_batch_keeps_edges_to_pass_messages_over():
    links = split_edges(two_cliques(4))
    task = task_for(links, SMALL, links=True)
    assert links.data.num_edges < SMALL.batch_size
    assert all(batch.num_edges > 0 for batch in task.batches(torch.Generator()))


def test_a_source_joined_to_every_node():
    data = two_cliques(6)
    hub = torch.stack([torch.zeros(6, dtype=torch.long), torch.arange(6, 12)])
    data.edge_index = torch.cat([data.edge_index, hub, hub.flip(0)], 1)
    for settings in SMALL, BCE:
        assert train(data, settings).model.embed(data).isfinite().all()


def test_a_split_that_hid_nothing_is_refused():
    data = communities()
    with pytest.raises(ValueError, match="validation pairs are still edges"):
        train(replace(split_edges(data), data=data))


def test_hits_are_left_out_where_negatives_are_too_few():
    assert list(train(two_cliques()).records[0].valid) == ["roc_auc", "average_precision"]
    with pytest.raises(ValueError, match="too few for hits@50"):
        train_links(two_cliques(), SMALL, metric="hits@50")
