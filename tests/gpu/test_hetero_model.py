"""The typed network on the GPU's paths against its dense formula."""

import copy

import pytest
import torch

from pyg_sage.nn import HeteroSAGENet, conv, hetero_net
from pyg_sage.training.engine.precision import precision
from tests.gpu.test_model import assert_close, exact
from tests.nn.typed_graphs import CITES, EDGE_DIMS, apply, dense_net, full_batch, typed_graph
from tests.reference import shaken
from tests.waits import count_waits

SEEDS = {"paper": [3, 7]}


def prepare(device):
    data = typed_graph(weighted=True, featured=True, dtype=torch.float32)
    net = HeteroSAGENet(
        data.metadata(), data.num_node_features, 8, 2, 3, act=None, edge_dim=EDGE_DIMS
    )
    return shaken(net).to(device), data, full_batch(data, SEEDS, 2).to(device)


@pytest.mark.parametrize(("name", "tolerance"), [("float32", 1e-4), ("bf16", 0.08)])
def test_a_step(device, name, tolerance):
    net, data, batch = prepare(device)
    reference, probe = exact(net), torch.randn(2, 3)
    with precision(name, torch.device(device)):
        out = apply(net, batch)["paper"]
    expected = dense_net(reference, data)["paper"][SEEDS["paper"]]
    assert_close(out, expected, tolerance)
    found, wanted = (
        torch.autograd.grad(t, list(model.parameters()), probe.to(t), materialize_grads=True)
        for t, model in ((out, net), (expected, reference))
    )
    for pair in zip(found, wanted, strict=True):
        assert_close(*pair, tolerance)


def test_inference_from_either_place(device):
    net, data, _ = prepare(device)
    for home in {"cpu", device}:
        placed = copy.copy(data).to(home)
        out = net.inference(placed, placed.edge_weight_dict, node_types=["author"])["author"]
        assert out.device.type == home
        assert_close(out, dense_net(exact(net), data)["author"])


def test_counts_that_add_up_are_used_and_asserted(monkeypatch):
    net, _, batch = prepare("cpu")
    expected = apply(net, batch)
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda t: t.dtype == torch.int32))
    monkeypatch.setattr("pyg_sage.graph.block._read", None)
    torch.testing.assert_close(apply(net, batch), expected)
    counts = batch[CITES].num_sampled_edges
    batch[CITES].num_sampled_edges = [counts[0] + 1, counts[1] - 1]
    with pytest.raises(RuntimeError, match="nonzero"):
        apply(net, batch)


@pytest.mark.gpu
def test_the_model_never_waits(monkeypatch):
    for module in conv, hetero_net:  # Counting would switch the kernels off.
        monkeypatch.setattr(module, "is_eager", lambda: True)
    net, _, batch = prepare("cuda")
    apply(net, batch)["paper"].sum().backward()
    assert count_waits(lambda: apply(net, batch)["paper"].sum().backward(), "cuda") == 0
