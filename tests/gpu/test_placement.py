"""Where the graph and inference's matrices go, given a GPU's free memory."""

from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from pyg_sage import SAGENet
from pyg_sage.graph import CompressedData, Graph
from pyg_sage.nn import inference
from pyg_sage.nn.encoder import Encoder
from pyg_sage.training import Settings, placement
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.world import World
from tests.gpu.simulation import CARD
from tests.graphs import communities

NODES, EDGES = 2_449_029, 123_718_280  # Those of ogbn-products.
LIGHT = Settings(fanouts=(15, 10, 5), hidden=256)


@pytest.mark.parametrize(
    ("gib", "changes", "fits"),
    [
        (11, {}, True),
        (3, {}, True),
        (2, {}, False),
        (11, {"id_embeddings": True}, False),
        (39, {"id_embeddings": True}, True),
        (39, {"fanouts": (-1, -1, -1)}, False),
        (23, {"fanouts": (-1,) * 5, "partitions": 10}, True),
        (79, {"fanouts": (-1, -1, -1)}, True),
    ],
)
def test_a_graph_of_the_size_of_products(gib, changes, fits, monkeypatch):
    def shaped(*shape, dtype=None):
        return torch.zeros((), dtype=dtype).expand(shape)

    graph = Graph(shaped(NODES + 1, dtype=torch.long), shaped(EDGES, dtype=torch.int), NODES)
    data, encoder = CompressedData(x=shaped(NODES, 100), adjacency=graph), None
    settings = replace(LIGHT, **changes)
    if settings.id_embeddings:
        encoder = Encoder(256, 0, 100)
        encoder.table = shaped(NODES, 256)
    monkeypatch.setattr(placement, "free_bytes", lambda device: gib * 2**30)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *args, **options: tensor)
    reserved = placement.training_bytes(data, settings, encoder, links=False)
    note = placement.place(data, SAGENet(100, 256, 3, 47), CARD, reserved)[1]
    assert ("on cuda:0" in note) == fits


@pytest.mark.parametrize("q_act", [None, "relu"])
@pytest.mark.parametrize(
    ("matrices", "homes"), [(4, ("cuda", "cuda")), (2.5, ("cpu", "cuda")), (0.5, ("cpu", "cpu"))]
)
def test_inference_keeps_on_the_card_what_fits(card, matrices, homes, q_act, monkeypatch):
    """`homes` are those of the layers' outputs, and of the rows that the edges read."""
    data, net = compress(communities(60)), SAGENet(8, 8, 2, 3, q_act=q_act)
    expected, arrival, found = net.inference(data), inference.Inflow.arrival, set()
    placed, run = placement.place(data, net.to(CARD), CARD)[0], inference.Pass.run

    def watched(layer, *args):
        def arrive(inflow, sent, *args):
            found.add((layer.keep.type, sent.device.type))
            return arrival(inflow, sent, *args)

        monkeypatch.setattr(inference.Inflow, "arrival", arrive)
        return run(layer, *args)

    monkeypatch.setattr(inference.Pass, "run", watched)
    for module in placement, inference:
        monkeypatch.setattr(module, "free_bytes", lambda device: int(matrices * 60 * 8 * 4))
    out = placement.inference(net, placed, world=World(CARD))
    assert found == {homes} and out.device == CARD
    assert_close(out.cpu(), expected, rtol=0, atol=1e-4)
