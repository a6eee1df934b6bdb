"""The layer works wherever PyG's own do."""

import copy
import pickle

import pytest
import torch
import torch_geometric.typing
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.nn import HeteroConv, Sequential, to_hetero
from torch_geometric.nn.models.basic_gnn import BasicGNN
from torch_geometric.utils import coalesce

from pyg_sage.nn import SAGENet, WeightedSAGEConv
from pyg_sage.nn.conv import can_fuse
from tests.reference import dense_conv, random_graph, shaken

needs_torch_sparse = pytest.mark.skipif(
    not torch_geometric.typing.WITH_TORCH_SPARSE, reason="needs torch-sparse"
)


@pytest.fixture
def graph():
    x, edge_index, weight = random_graph()
    return x, *coalesce(edge_index, weight)


@pytest.fixture(params=["mean", "sum", "max"])
def conv(request):
    return shaken(WeightedSAGEConv(6, 8, request.param))


def adjacency(form, edge_index, weight):
    if form == "SparseTensor":
        return torch_geometric.typing.SparseTensor(
            row=edge_index[1], col=edge_index[0], value=weight, sparse_sizes=(12, 12)
        )
    coo = torch.sparse_coo_tensor(edge_index.flip(0), weight, (12, 12))
    return {"coo": coo, "csr": coo.to_sparse_csr(), "csc": coo.to_sparse_csc()}[form]


@pytest.mark.parametrize("way", ["fused", "plain", "script"])
@pytest.mark.parametrize(
    "form", ["coo", "csr", "csc", pytest.param("SparseTensor", marks=needs_torch_sparse)]
)
def test_sparse_matrices(conv, graph, form, way):
    x, edge_index, weight = graph
    expected = dense_conv(conv, *graph).float()
    if way == "plain":
        conv.register_message_forward_hook(lambda *_: None)
    layer = torch.jit.script(conv) if way == "script" else conv
    assert_close(layer(x, adjacency(form, edge_index, weight)), expected)


def test_gradients_reach_a_sparse_matrix(conv, graph):
    x, edge_index, weight = graph
    weight.requires_grad_()
    found = torch.autograd.grad(conv(x, adjacency("coo", edge_index, weight)).sum(), weight)
    assert_close(found, torch.autograd.grad(dense_conv(conv, *graph).sum(), weight))


@pytest.mark.parametrize("order", ["row", "col"])
def test_edge_index_class(conv, graph, order):
    x, edge_index, weight = graph
    edges, perm = EdgeIndex(edge_index, sparse_size=(12, 12)).sort_by(order)
    weight = weight if perm is None else weight[perm]
    assert_close(conv(x, edges, weight), dense_conv(conv, *graph).float())


def test_lazy_layers_save_and_load(graph):
    conv = WeightedSAGEConv(-1, 8)
    out = copy.deepcopy(conv)(*graph), conv(*graph)
    assert out[0].shape == (12, 8)
    for fresh in (WeightedSAGEConv(-1, 8), WeightedSAGEConv(6, 8)):
        fresh.load_state_dict(conv.state_dict())
        assert_close(fresh(*graph), out[1])
    assert can_fuse(conv)


def test_deepcopy_and_pickle(conv, graph):
    for twin in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert_close(twin(*graph), conv(*graph))


def test_an_lstm_layer_built_before_a_mean_layer(graph):
    lstm, mean = WeightedSAGEConv(6, 8, "lstm"), WeightedSAGEConv(6, 8)
    x, edge_index, weight = graph
    fused = lstm(*graph)
    for conv in (lstm, mean):
        conv.register_message_forward_hook(lambda *_: None)
    assert_close(lstm(x, *coalesce(edge_index, weight, sort_by_row=False)), fused)
    assert_close(mean(*graph), dense_conv(mean, *graph).float())


def test_several_aggregations_at_once(graph):
    both, one = WeightedSAGEConv(6, 8, ["sum", "max"]), WeightedSAGEConv(6, 8, "max")
    one.Q = both.Q
    both.W.weight.data = torch.cat([torch.zeros(8, 8), one.W.weight.data], 1)
    assert_close(both(*graph), dense_conv(one, *graph).float())


def test_a_subclass_with_its_own_message_is_obeyed(graph):
    class Silent(WeightedSAGEConv):
        def message(self, x_j, edge_weight):
            return x_j * 0

    conv = Silent(6, 8)
    assert_close(conv(*graph), dense_conv(conv, graph[0], graph[1][:, :0]).float())


def test_leading_batch_dimension(conv, graph):
    x, edge_index, weight = graph
    out = conv(torch.stack([x, -x]), edge_index, weight)
    assert_close(out[1], dense_conv(conv, -x, edge_index, weight).float())


def test_sequential(conv, graph):
    model = Sequential("x, e, w", [(conv, "x, e, w -> x"), torch.nn.Tanh()])
    assert_close(model(*graph), dense_conv(conv, *graph).float().tanh())


def test_heterogeneous_models(graph):
    x, edge_index, _ = graph
    xs = {"user": x, "item": torch.randn(13, 4)}
    edges = {("user", "buys", "item"): edge_index, ("item", "sold", "user"): edge_index.flip(0)}

    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = WeightedSAGEConv((-1, -1), 8)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    converted = to_hetero(Model(), (list(xs), list(edges)))
    wrapped = HeteroConv({kind: WeightedSAGEConv(-1, 8) for kind in edges})
    for model, conv in (
        (converted, converted.conv["user__buys__item"]),
        (wrapped, wrapped.convs["user", "buys", "item"]),
    ):
        out = model(xs, edges)["item"]
        assert_close(out, dense_conv(conv, x, edge_index, x_dst=xs["item"]).float())


def test_basic_gnn(graph):
    class Model(BasicGNN):
        supports_edge_weight = True
        supports_edge_attr = False

        def init_conv(self, in_channels, out_channels, **kwargs):
            return WeightedSAGEConv(in_channels, out_channels, **kwargs)

    model, (x, edge_index, weight) = Model(6, 8, 2, 3), graph
    hidden = dense_conv(model.convs[0], *graph).relu()
    expected = dense_conv(model.convs[1], hidden, edge_index, weight).float()
    assert_close(model(x, edge_index, edge_weight=weight), expected)


def test_gnn_explainer_on_a_weighted_triangle():
    triangle = torch.tensor([[0, 1, 1, 2, 2, 0], [1, 0, 2, 1, 0, 2]])
    explainer = Explainer(
        SAGENet(3, 8, 2, 2),
        GNNExplainer(epochs=3),
        explanation_type="model",
        edge_mask_type="object",
        model_config={
            "mode": "multiclass_classification",
            "task_level": "node",
            "return_type": "raw",
        },
    )
    found = explainer(torch.randn(3, 3), triangle, index=0, edge_weight=torch.rand(6) + 0.5)
    assert (found.edge_mask > 0).all()  # PyG zeroes the mask wherever no gradient arrived.


def test_compile_has_no_graph_break(conv, graph):
    torch._dynamo.reset()
    out = torch.compile(conv, fullgraph=True, backend="aot_eager")(*graph)
    expected = dense_conv(conv, *graph).float()
    assert_close(out, expected)
    weights = list(conv.parameters())
    assert_close(*(torch.autograd.grad(t.sum(), weights) for t in (out, expected)))


def test_torchscript_and_trace(conv, graph):
    other = random_graph(15, 30)
    expected = dense_conv(conv, *other).float()
    assert_close(torch.jit.script(conv)(*other), expected)
    assert_close(torch.jit.trace(conv, graph)(*other), expected)


@pytest.mark.parametrize("norm", [None, "layer"])
def test_the_network_scripts_and_compiles(graph, norm):
    net = shaken(SAGENet(6, 8, 3, 2, 0.5, norm=norm, residual=True)).eval()
    torch._dynamo.reset()
    for twin in (torch.jit.script(net), torch.compile(net, fullgraph=True, backend="eager")):
        assert_close(twin(*graph), net(*graph))


def test_onnx_export(graph, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    conv, path = shaken(WeightedSAGEConv(6, 8)).eval(), str(tmp_path / "conv.onnx")
    names = ["x", "edge_index", "edge_weight"]
    torch.onnx.export(conv, graph, path, input_names=names, opset_version=18)
    other = random_graph(edges=len(graph[2]))
    (out,) = runtime.InferenceSession(path).run(
        None, {name: t.numpy() for name, t in zip(names, other, strict=True)}
    )
    assert_close(torch.from_numpy(out), dense_conv(conv, *other).float())


@pytest.mark.parametrize("widths", [(6, 8), (40, 4)])
@pytest.mark.parametrize("aggr", ["mean", "sum", "max"])
def test_autocast_and_bfloat16(widths, aggr):
    conv, graph = shaken(WeightedSAGEConv(*widths, aggr)), random_graph(width=widths[0])
    expected = dense_conv(conv, *graph).float()
    with torch.autocast("cpu", torch.bfloat16):
        out = conv(*graph)
    out.float().sum().backward()
    assert_close(out.float(), expected, atol=0.05, rtol=0)
    assert all(p.grad.isfinite().all() for p in conv.parameters())
    narrow = conv.bfloat16()(graph[0].bfloat16(), *graph[1:])
    assert_close(narrow.float(), expected, atol=0.05, rtol=0)


def test_function_transforms(conv, graph):
    x, edge_index, weight = graph
    found = torch.func.grad(lambda x: conv(x, edge_index, weight).sum())(x)
    x.requires_grad_()
    assert_close(found, torch.autograd.grad(dense_conv(conv, *graph).sum(), x)[0])
