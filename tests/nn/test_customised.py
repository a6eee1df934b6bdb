"""Whatever a user hooks, replaces or overrides in a conv takes part in its result."""

from unittest.mock import patch

import pytest
import torch
from torch.nn.modules import module as all_modules
from torch.nn.utils import parametrize, prune
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import GraphConv, Linear, aggr

from pyg_sage import SAGENet, WeightedSAGEConv
from pyg_sage.nn.conv import can_fuse
from tests.reference import dense_conv, random_graph, shaken

PARTS = ["Q", "W", "act", "q_act", "aggr_module"]
HOOKS = ["forward_hook", "forward_pre_hook", "full_backward_hook", "full_backward_pre_hook"]
STEPS = ["forward", "propagate", "message", "aggregate", "update", "finish"]


@pytest.fixture
def net():
    return shaken(SAGENet(6, 8, 1, q_act="relu"))


def assert_called(net, calls, inference=True):
    """In the conv alone, in the network and in inference, with the formula's result."""
    x, edge_index, weight = random_graph()
    conv, data = net.convs[0], Data(x=x.requires_grad_(), edge_index=edge_index)
    expected = dense_conv(conv, x, edge_index, weight).float().detach()
    for module in conv, net:
        calls.clear()
        out = module(x, edge_index, weight)
        out.sum().backward()
        assert calls
        assert_close(out, expected)
    calls.clear()
    assert_close(net.inference(data, weight), expected)
    assert calls or not inference


def recording(function, calls):
    def wrapper(*args, **kwargs):
        calls.append(1)
        return function(*args, **kwargs)

    return wrapper


@pytest.mark.parametrize("hook", HOOKS)
@pytest.mark.parametrize("part", ["", *PARTS])
def test_module_hooks(net, part, hook):
    calls = []
    getattr(net.convs[0].get_submodule(part), f"register_{hook}")(lambda *_: calls.append(1))
    assert_called(net, calls, "forward" in hook)


@pytest.mark.parametrize("hook", HOOKS)
def test_hooks_for_all_modules(net, hook):
    calls, register = [], getattr(all_modules, f"register_module_{hook}")
    with register(lambda module, *_: calls.append(1) if module is net.convs[0].Q else None):
        assert_called(net, calls, "forward" in hook)


@pytest.mark.parametrize("hook", ["forward_hook", "forward_pre_hook"])
@pytest.mark.parametrize("step", ["propagate", "message", "aggregate"])
def test_message_passing_hooks(net, step, hook):
    calls = []
    with getattr(net.convs[0], f"register_{step}_{hook}")(lambda *_: calls.append(1)):
        assert_called(net, calls)
    assert can_fuse(net.convs[0])


@pytest.mark.parametrize("on_class", [False, True])
@pytest.mark.parametrize(
    ("part", "method"), [("", step) for step in STEPS] + [(part, "forward") for part in PARTS]
)
def test_patched_methods(net, part, method, on_class):
    calls, module = [], net.convs[0].get_submodule(part)
    owner = type(module) if on_class else module
    with patch.object(owner, method, recording(getattr(owner, method), calls)):
        assert_called(net, calls)
    assert can_fuse(net.convs[0])


def test_an_overridden_propagate(net):
    calls = []

    class Watched(WeightedSAGEConv):
        def propagate(self, *args, **kwargs):
            calls.append(1)
            return super().propagate(*args, **kwargs)

    net.convs[0] = Watched(6, 8)
    assert_called(net, calls)


@pytest.mark.parametrize("mixin", [False, True])
def test_an_inherited_propagate(net, mixin):
    calls = []

    class Watched(object if mixin else WeightedSAGEConv):
        def propagate(self, *args, **kwargs):
            calls.append(1)
            return super().propagate(*args, **kwargs)

    class Child(Watched, WeightedSAGEConv):
        pass

    net.convs[0] = Child(6, 8)
    assert_called(net, calls)


@pytest.mark.parametrize(
    ("name", "part"),
    [
        ("head", lambda: torch.nn.Linear(8, 1)),
        ("head", lambda: torch.nn.Sequential(torch.nn.BatchNorm1d(8), torch.nn.Linear(8, 5))),
        ("head", torch.nn.Identity),
        ("input_dropout", torch.nn.Tanh),
    ],
)
def test_inference_uses_a_replaced_part_of_the_network(name, part):
    net, (x, edge_index, _) = shaken(SAGENet(6, 8, 2, 3)), random_graph()
    setattr(net, name, part())
    out = net.inference(Data(x=x, edge_index=edge_index), chunk_size=7)
    assert_close(out, net.eval()(x, edge_index))


def test_inference_refuses_a_foreign_layer(net):
    net.convs[0], (x, edge_index, _) = GraphConv(6, 8), random_graph()
    with pytest.raises(ValueError, match="every layer to be a WeightedSAGEConv"):
        net.inference(Data(x=x, edge_index=edge_index))


def test_the_plain_path_sums_a_hubs_16_bit_messages_in_float32():
    x, edges, dtype = torch.rand(50, 6) + 1, 70_000, torch.float16
    edge_index = torch.stack([torch.randint(50, (edges,)), torch.zeros(edges, dtype=torch.long)])
    conv = WeightedSAGEConv(6, 4, act=None, normalize=False)
    expected = dense_conv(conv, x, edge_index, None)[0].float().detach()
    conv.to(dtype).register_message_forward_hook(lambda *_: None)
    out = conv(x.to(dtype), edge_index)[0]
    assert out.dtype == dtype
    assert_close(out.float(), expected, rtol=0, atol=0.03 * float(expected.abs().max()))


def test_a_subclass_that_changes_nothing_and_an_explained_conv_stay_fused():
    class Same(WeightedSAGEConv):
        pass

    conv = Same(6, 8)
    conv.explain = True
    assert not can_fuse(conv)
    conv.explain = False
    assert can_fuse(conv)


def test_decomposed_layers(net):
    net.convs[0].decomposed_layers, calls = 2, []
    with patch.object(torch.Tensor, "chunk", recording(torch.Tensor.chunk, calls)):
        assert_called(net, calls)


def replace_aggregation(conv):
    conv.aggr_module, conv.aggr = aggr.MaxAggregation(), "max"


@pytest.mark.parametrize(
    "change",
    [
        replace_aggregation,
        lambda conv: parametrize.register_parametrization(conv.Q, "weight", torch.nn.Tanh()),
        lambda conv: parametrize.register_parametrization(conv, "bias", torch.nn.Tanh()),
        lambda conv: prune.l1_unstructured(conv.W, "weight", 0.5),
        lambda conv: setattr(conv, "Q", torch.nn.Linear(6, 8)),
        lambda conv: setattr(conv, "act", torch.nn.Tanh()),
    ],
)
def test_changed_parts(net, change):
    change(net.convs[0])
    x, edge_index, weight = graph = random_graph()
    expected = dense_conv(net.convs[0], *graph).float()
    for module in net, net.convs[0]:
        assert_close(module(*graph), expected)
    assert_close(net.inference(Data(x=x, edge_index=edge_index), weight), expected)


def test_a_q_without_a_bias(net):
    conv, graph = net.convs[0], random_graph()
    conv.Q.bias.data.zero_()
    expected, weight = dense_conv(conv, *graph).float(), conv.Q.weight
    conv.Q = Linear(6, 8, bias=False)
    conv.Q.weight = weight
    assert_close(net(*graph), expected)
