"""The network on the GPU's paths against the same network in float64 on the CPU."""

import copy
from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_sage import NeighborLoader, SAGENet, WeightedSAGEConv
from pyg_sage.graph.block import Block, carried_blocks
from pyg_sage.graph.csr import Graph
from pyg_sage.nn import aggregate, conv
from pyg_sage.nn._fused import autograd, dense, gpu, layer
from pyg_sage.training.engine.precision import precision
from tests.reference import shaken
from tests.sampling.graphs import first, random_graph
from tests.waits import count_waits

OPTIONS = [
    {},
    {"aggr": "sum", "weighted": True, "norm": "layer", "residual": True},
    {"q_act": "relu", "weighted": True, "act": "gelu"},
    {"aggr": "max", "weighted": True},
    {"weighted": "learned", "head": False},
    {"sparse": True},
    {"edge_dim": 2, "weighted": True},
    {"edge_dim": 2, "q_act": "tanh"},
]


def prepare(device, weighted=False, sparse=False, **options):
    """A network, a graph, a batch, and a function that applies a network to that batch."""
    net = shaken(SAGENet(5, 8, 2, 3, **options)).to(device)
    data = random_graph(20, 70).to(device)
    batch = first(NeighborLoader(data, [3, 2], batch_size=3))
    x = batch.x.to_sparse_csr() if sparse else batch.x
    weight = batch.weight.requires_grad_(weighted == "learned") if weighted else None

    attr = torch.randn(batch.num_edges, 2) if "edge_dim" in options else None

    def apply(net):
        like = next(net.parameters())
        inputs = x.to(like), batch.edge_index.to(like.device), weight.to(like) if weighted else None
        counts = batch.num_sampled_nodes, batch.num_sampled_edges
        return net(*inputs, *counts, edge_attr=None if attr is None else attr.to(like))

    return net, data, batch, apply


def exact(net):
    return copy.deepcopy(net).to("cpu", torch.float64)


def assert_close(got, expected, tolerance=1e-4):
    torch.testing.assert_close(got.to(expected), expected, rtol=tolerance, atol=tolerance)


def check_step(device, options, name="float32", tolerance=1e-4):
    net, _, _, apply = prepare(device, **options)
    reference, probe = exact(net), torch.randn(3, 3)
    with precision(name, torch.device(device)):
        out = apply(net)
    expected = apply(reference)
    for result in out, expected:
        result.backward(probe.to(result))
    assert_close(out, expected, tolerance)
    for got, wanted in zip(net.parameters(), reference.parameters(), strict=True):
        assert_close(got.grad, wanted.grad, tolerance)


@pytest.mark.parametrize("options", OPTIONS)
def test_a_step(device, options):
    check_step(device, options)


@pytest.mark.parametrize("options", [OPTIONS[0], *OPTIONS[4:7]])
def test_a_step_in_bf16(device, options):
    check_step(device, options | {"act": None}, "bf16", 0.08)  # Rounding could flip a ReLU.


@pytest.mark.gpu
@pytest.mark.parametrize("options", OPTIONS)
def test_a_step_without_triton(options, monkeypatch):
    monkeypatch.setattr(autograd, "runs_triton", lambda *_: False)
    check_step("cuda", options)
    if "aggr" not in options and "act" not in options:
        check_step("cuda", options | {"act": None}, "bf16", 0.08)


@pytest.mark.parametrize("order", [1, 2])
@pytest.mark.parametrize(
    ("widths", "out", "weighted", "options"),
    [
        ((33,), 70, False, {}),
        ((31, 70), 47, True, {"bias": False}),
        ((32, 1), 33, True, {"aggr": "sum", "normalize": False}),
        ((130,), 140, False, {"aggr": "sum", "act": "tanh"}),
    ],
)
def test_a_layer_in_one_function(device, widths, out, weighted, options, order, monkeypatch):
    monkeypatch.setattr(layer.FusedLayer, "_general", None)
    module = shaken(WeightedSAGEConv(widths * 2 if len(widths) == 1 else widths, out, **options))
    edges = torch.stack([torch.randint(9, (30,)), torch.randint(4, (30,))])
    inputs, weight = [torch.randn(9, width) for width in widths], torch.randn(30)
    results, probe = [], torch.randn(9, out)
    for net in exact(module), module.to(device):
        like = net.W.weight
        xs = [x.to(like).requires_grad_() for x in inputs]
        args = edges.to(like.device), weight.to(like) if weighted else None
        if like.dtype == torch.float64:
            net.register_message_forward_hook(lambda *_: None)  # So that PyG's own path runs.
        y, leaves = net(xs[0] if len(xs) == 1 else tuple(xs), *args), [*xs, *net.parameters()]
        found = torch.autograd.grad(y, leaves, probe.to(like), create_graph=order == 2)
        if order == 2:
            found = torch.autograd.grad(sum(v.square().sum() for v in (*found, y)), leaves)
        results.append([y, *found])
    for expected, got in zip(*results, strict=True):
        size = 1 + expected.abs().max()
        assert_close(got.to(expected) / size, expected / size)


@pytest.mark.parametrize("options", OPTIONS[:4])
def test_inference_from_either_place(device, options):
    net, data, _, _ = prepare(device, **options)
    data = data.cpu()
    data.x = data.x.half()
    expected = exact(net).inference(data, data.weight)
    for home in {"cpu", device}:
        placed = copy.copy(data).to(home)
        out = net.inference(placed, placed.weight, chunk_size=7)
        assert out.device.type == home
        assert_close(out, expected)


@pytest.mark.parametrize("options", OPTIONS[:5])
def test_the_model_never_waits(device, options, monkeypatch):
    monkeypatch.setattr(conv, "is_eager", lambda: True)  # Counting would switch the kernels off.
    if device == "cpu":  # There the seed is read.
        for module in dense, gpu:
            monkeypatch.setattr(module, "draw_seed", lambda device: 1)
    for module in aggregate, autograd, dense:
        monkeypatch.setattr(module, "suits_cpu_kernels", lambda x: False)
    net, _, _, apply = prepare(device, dropout=0.5, **options)
    apply(net).sum().backward()
    assert count_waits(lambda: apply(net).sum().backward(), device) == 0


def test_a_layer_takes_twelve_launches(device, monkeypatch):
    launched = []

    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if not (func.is_view or any(word in func.__name__ for word in ("empty", "scalar"))):
                launched.append(func.__name__)
            return func(*args, **(kwargs or {}))

    module = WeightedSAGEConv(5, 8).to(device)
    block = Block.of(torch.randint(9, (2, 30), device=device), None, 9, 9)
    x, grad = torch.randn(9, 5, device=device).requires_grad_(), torch.ones(9, 8, device=device)
    fused = conv.fused_layer(module, x, x, block)
    for name in "aggregate", "epilogue", "fold":
        launch = f"pyg_sage.kernels.cuda.{name}.launch"
        monkeypatch.setattr(launch, lambda kernel, *_, **__: launched.append(kernel.__name__))
    with Operations():
        torch.autograd.grad(fused.receive(x, x, block, 0.5), [x, *module.parameters()], grad)
    assert len(launched) == 12, launched


@pytest.mark.gpu
@pytest.mark.parametrize("sparse", [False, True])
def test_the_model_never_waits_for_a_batch_from_elsewhere(sparse):
    net, _, batch, apply = prepare("cuda", sparse=sparse, input_dropout=0.5)
    batch.edge_index = batch.edge_index.flip(1)
    apply(net).sum().backward()
    assert count_waits(lambda: apply(net).sum().backward(), "cuda") == 0


def test_only_an_untouched_batch_skips_the_sort(device, monkeypatch):
    net, _, batch, apply = prepare(device)
    with monkeypatch.context() as patch:
        patch.setattr(torch.Tensor, "sort", None)
        expected = apply(net)
    assert carried_blocks(batch.edge_index) is not None
    assert carried_blocks(batch.edge_index.clone()) is None
    batch.edge_index.copy_(batch.edge_index.flip(1))
    assert carried_blocks(batch.edge_index) is None
    assert_close(apply(net), expected)


def test_a_loader_works_in_inference_mode(device):
    with torch.inference_mode():
        net, _, _, apply = prepare(device)
        assert_close(apply(net), apply(exact(net)))


@pytest.mark.parametrize("triton", [False, True])
@pytest.mark.parametrize("options", OPTIONS[:5])
def test_a_step_reads_no_value_and_meets_no_host_tensor(options, triton, monkeypatch):
    """Fake tensors, posing as CUDA's, raise on mixed devices and on any need for their values."""
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda tensor: not tensor.is_cpu))
    monkeypatch.setattr(torch, "autocast", lambda *args, **kwargs: nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda device: False)
    monkeypatch.setattr(conv, "can_fuse", lambda conv: True)
    monkeypatch.setattr(autograd, "runs_triton", lambda *_: triton)
    if triton:
        pytest.importorskip("triton")
        for name in "aggregate", "epilogue", "fold":
            monkeypatch.setattr(f"pyg_sage.kernels.cuda.{name}.launch", lambda *a, **k: None)
    options = dict(options)
    weighted = options.pop("weighted", False)
    net, empty = (
        SAGENet(5, 8, 2, 3, input_dropout=0.1, **options),
        partial(torch.empty, device="meta"),
    )
    with FakeTensorMode():
        for module in net.modules():
            for name, value in list(module.named_parameters(recurse=False)):
                module._parameters[name] = empty(value.shape, requires_grad=True)
        weight = empty(30, requires_grad=weighted == "learned") if weighted else None
        out = net(empty(20, 5), empty(2, 30, dtype=torch.long), weight, [3, 7, 10], [9, 21])
        out.sum().backward()
    assert out.shape == (3, 3) and all(p.grad.shape == p.shape for p in net.parameters())


@pytest.mark.parametrize("name", ["edge_index", "edge_weight"])
def test_edges_on_another_device_are_refused(name):
    graph = Graph.from_edges(torch.tensor([[0, 1], [0, 1]]), 2, 2)
    edges = (graph.to("meta"),) if name == "edge_index" else (graph, torch.ones(2, device="meta"))
    with pytest.raises(ValueError, match=f"{name} is on meta, but x is on cpu"):
        SAGENet(5, 8, 2, 3)(torch.ones(2, 5), *edges)
