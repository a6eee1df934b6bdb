"""Each private name of torch and PyG does what we rely on, and the layer can do without them."""

import copy
import ctypes

import pytest
import torch
from torch.autograd import forward_ad
from torch.nn.modules import module as all_modules
from torch.testing import assert_close
from torch.utils.data import DataLoader
from torch.utils.flop_counter import FlopCounterMode
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SAGEConv, Sequential

from pyg_sage import WeightedSAGEConv, _compat
from pyg_sage.nn.conv import can_fuse
from tests.reference import dense_conv, random_graph, shaken


@pytest.mark.filterwarnings("error:.*type_params")
def test_pyg_reads_annotations_with_no_error_or_warning():
    convs = WeightedSAGEConv(6, 8), SAGEConv(8, 3)
    layers = [(conv, "x, edge_index -> x") for conv in convs]
    model = Sequential("x: Tensor, edge_index: Tensor -> Tensor", layers)
    assert model.signature.return_type is torch.Tensor
    x, edge_index, _ = random_graph()
    assert_close(model(x, edge_index), convs[1](convs[0](x, edge_index), edge_index))


@pytest.mark.parametrize("present", [True, False])
def test_assert_async(present, monkeypatch):
    if not present:
        monkeypatch.delattr(torch, "_assert_async")
    _compat.assert_async(torch.tensor(True))
    with pytest.raises(RuntimeError if present else AssertionError):
        _compat.assert_async(torch.tensor(False))


def test_version():
    x = torch.zeros(2)
    before = _compat.version(x)
    x[:1].add_(1)
    assert _compat.version(x) == before + 1
    with torch.inference_mode():
        assert _compat.version(torch.zeros(2)) is None


def test_bf16_instructions(monkeypatch):
    assert _compat.has_avx512_bf16() == torch.cpu._is_avx512_bf16_supported()
    monkeypatch.delattr(torch.cpu, "_is_avx512_bf16_supported")
    assert not _compat.has_avx512_bf16()


def test_is_eager():
    assert _compat.is_eager()
    for context in forward_ad.dual_level(), FlopCounterMode(display=False):
        with context:
            assert not _compat.is_eager()
    assert not torch.vmap(lambda x: x * _compat.is_eager())(torch.ones(2)).any()


def test_eager_apply():
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x.detach())

    x = torch.ones((), requires_grad=True)
    out = _compat.eager_apply(Double)(x)
    assert out == 2 and torch.autograd.grad(3 * out, x) == (6,)


def test_is_batched():
    x, seen = torch.ones(2, requires_grad=True), []
    y = 2 * x
    y.register_hook(lambda grad: seen.append(_compat.is_batched(grad)))
    torch.autograd.grad(y, x, torch.ones(2), retain_graph=True)
    torch.autograd.grad(y, x, torch.eye(2), is_grads_batched=True)
    assert seen == [False, True]


def test_a_datas_attributes():
    data = Data(a=1)
    store = _compat.storage_of(data)
    assert _compat.attributes(store) == {"a": 1} and store is data.stores[0]
    _compat.set_attributes(store, {"b": 2})
    assert data.to_dict() == {"b": 2}


def test_a_copy_with_other_attributes():
    data = Data(x=torch.ones(3, 1), a=torch.ones(3))
    assert data.is_node_attr("a")  # Which PyG then remembers.
    ours, theirs = _compat.with_attributes(data, {"a": 2, "num_nodes": 3}), copy.copy(data)
    assert vars(ours).keys() == vars(theirs).keys() and ours.stores[0]._parent() is ours
    assert vars(ours.stores[0]).keys() == vars(theirs.stores[0]).keys()
    assert ours.a == 2 and not ours.is_node_attr("a") and len(data.a) == 3


def test_a_typed_copy():
    data = HeteroData(user={"x": torch.ones(3, 1)}, user__to__user={"a": 1}, name="graph")
    ours, theirs = _compat.typed_copy(data), copy.copy(data)
    assert vars(ours).keys() == vars(theirs).keys() and ours.to_dict() == theirs.to_dict()
    for store, other in zip(ours.stores, theirs.stores, strict=True):
        assert vars(store).keys() == vars(other).keys() and store._parent() is ours
        store.added = 1
    ours["item"].added = 1
    assert "added" not in data and data.node_types == ["user"]


def test_members():
    conv = WeightedSAGEConv(2, 3)
    assert _compat.members(conv, "Q", "W") == (conv.Q, conv.W)
    for _ in "as a parameter", "as a plain attribute":
        weight, bias = _compat.members(conv.Q, "weight", "bias")
        assert weight is conv.Q.weight and bias is conv.Q.bias
        del conv.Q.bias
        conv.Q.bias = torch.ones(3)


def test_shared_storage():
    storage = _compat.shared_storage(24)
    assert storage.is_shared() and storage.nbytes() == 24


def test_torch_library():
    assert ctypes.CDLL(_compat.torch_library()).PyInit__C


def test_index_sampler():
    class Reversed(_compat.IndexSamplerMixin, DataLoader):
        def index_sampler(self, stock):
            return list(stock)[::-1]

    assert [batch.tolist() for batch in Reversed(range(3), batch_size=2)] == [[2], [0, 1]]


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (torch._C, "_are_functorch_transforms_active"),
        (torch._C, "_len_torch_dispatch_stack"),
        (forward_ad, "_current_level"),
        (all_modules, "_global_forward_hooks"),
        (WeightedSAGEConv, "_jinja_propagate"),
        (torch._C._functorch, "is_legacy_batchedtensor"),
    ],
)
def test_the_layer_does_without_a_private_name(owner, name, monkeypatch):
    torch.manual_seed(0)
    conv, graph = shaken(WeightedSAGEConv(6, 8)).double(), random_graph(dtype=torch.float64)
    expected = dense_conv(conv, *graph)
    wanted = torch.autograd.grad(expected.sum(), conv.Q.weight)
    assert can_fuse(conv)
    monkeypatch.delattr(owner, name)
    assert can_fuse(conv) == (name == "is_legacy_batchedtensor")  # Only backward needs that one.
    if owner is not all_modules:  # torch itself calls no module without it.
        out = conv(*graph)
        assert_close(out, expected)
        assert_close(torch.autograd.grad(out.sum(), conv.Q.weight), wanted)
