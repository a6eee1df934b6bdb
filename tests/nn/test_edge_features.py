"""Edge features in the conv and in the network."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import to_hetero
from torch_geometric.utils import coalesce

from pyg_sage import NeighborLoader, SAGENet, WeightedSAGEConv
from tests.nn.test_conv import assert_same_values_and_gradients, plain
from tests.nn.test_net import PATHS
from tests.reference import dense_conv, random_graph, shaken

VARIANTS = [{}, {"aggr": "sum", "head": False}, {"aggr": "max"}, {"q_act": "relu", "norm": "layer"}]


@pytest.fixture
def data():
    x, edge_index, weight = random_graph(30, 90, 20, torch.float64)
    attr = torch.randn(90, 3, dtype=torch.float64)
    return Data(x=x, edge_index=edge_index, edge_weight=weight, edge_attr=attr)


def dense_net(net, data):
    h = data.x
    for conv, norm in zip(net.convs, net.norms, strict=True):
        h = norm(dense_conv(conv, h, data.edge_index, data.edge_weight, attr=data.edge_attr))
    return h if net.head is None else net.head(h)


@settings(max_examples=100)
@given(
    seed=st.integers(0, 999),
    widths=st.sampled_from([(3, 9), (37, 2)]),
    edges=st.sampled_from([0, 5, 40]),
    aggr=st.sampled_from(["mean", "sum", "max", "min"]),
    q_act=st.sampled_from([None, None, "relu", "tanh"]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_values_and_gradients_match_the_dense_formula(seed, widths, edges, aggr, q_act, flags):
    weighted, bipartite, use_plain, sparse, backwards = flags
    torch.manual_seed(seed)
    x, edge_index, weight = random_graph(12, edges, widths[0], torch.float64)
    x_dst = torch.randn(14, 5, dtype=torch.float64, requires_grad=True) if bipartite else None
    attr = torch.randn(edges, 4, dtype=torch.float64, requires_grad=True)
    sizes = (widths[0], 5) if bipartite else widths[0]
    flow = "target_to_source" if backwards else "source_to_target"
    conv = WeightedSAGEConv(sizes, widths[1], aggr, "tanh", q_act, edge_dim=4, flow=flow)
    conv = shaken(plain(conv) if use_plain else conv).double()
    weight = weight.requires_grad_() if weighted else None
    source = x.to_sparse_csr() if sparse else x.requires_grad_()
    inputs = [t for t in (x, x_dst, weight, attr) if t is not None and t.requires_grad]
    pairs = edge_index.flip(0) if backwards else edge_index
    out = conv((source, x_dst) if bipartite else source, pairs, weight, edge_attr=attr)
    expected = dense_conv(conv, x, edge_index, weight, x_dst, attr=attr)
    assert_same_values_and_gradients(out, expected, [*inputs, *conv.parameters()])


@pytest.mark.parametrize("aggr", ["mean", "sum"])
def test_a_linear_term_builds_no_message(data, aggr):
    conv, shapes = WeightedSAGEConv(20, 32, aggr, edge_dim=3).double(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: shapes.append(t.shape) or t, id):
        conv(data.x, data.edge_index, edge_attr=data.edge_attr.requires_grad_())
    assert (90, 3) in shapes and not {(90, 20), (90, 32)} & set(shapes)


@pytest.mark.parametrize("q_act", [None, "tanh"])
def test_second_derivatives(q_act):
    x, edge_index, weight = random_graph(5, 9, 3, torch.float64)
    conv = shaken(WeightedSAGEConv(3, 5, q_act=q_act, edge_dim=2)).double()
    inputs = [t.requires_grad_() for t in (x, weight, torch.randn(9, 2, dtype=torch.float64))]
    assert torch.autograd.gradgradcheck(lambda x, w, a: conv(x, edge_index, w, edge_attr=a), inputs)


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("options", [VARIANTS[0], VARIANTS[3]])
def test_the_network_on_a_batch(data, path, options):
    net = shaken(SAGENet(20, 8, 2, 3, edge_dim=3, **options)).double()
    batch = NeighborLoader(data, [-1, -1])(torch.tensor([4, 2]))
    inputs = batch.x, batch.edge_index, batch.edge_weight, batch.num_sampled_nodes
    out = PATHS[path](net)(*inputs, edge_attr=batch.edge_attr)
    assert_same_values_and_gradients(out, dense_net(net, data)[[4, 2]], list(net.parameters()))


@pytest.mark.parametrize("path", ["fused", "message hook"])
@pytest.mark.parametrize("options", VARIANTS)
def test_inference(data, path, options):
    net = PATHS[path](shaken(SAGENet(-1, 16, 2, 3, edge_dim=-1, **options)).double())
    out = net.inference(data, data.edge_weight, chunk_size=7)
    assert_close(out, dense_net(net, data))
    attr = data.pop("edge_attr")
    assert_close(net.inference(data, data.edge_weight, edge_attr=attr), out)
    with pytest.raises(ValueError, match="data has no edge_attr"):
        net.inference(data, None)


@pytest.mark.parametrize("make", [lambda conv: conv, plain, torch.jit.script])
def test_matrices_and_single_integer_features(make):
    x, edge_index, _ = random_graph()
    edge_index = coalesce(edge_index, sort_by_row=False)
    attr, weight = torch.randint(5, edge_index[0].shape), torch.rand(edge_index.size(1))
    conv = shaken(WeightedSAGEConv(6, 8, edge_dim=1))
    expected = dense_conv(conv, x, edge_index, weight, attr=attr[:, None]).float()
    coo, layer = torch.sparse_coo_tensor(edge_index.flip(0), weight, (12, 12)), make(conv)
    for matrix in coo.coalesce(), coo.to_sparse_csr():
        assert_close(layer(x, matrix, edge_attr=attr), expected)
    with pytest.raises(ValueError, match="CSR or coalesced COO"):
        conv(x, coo.to_sparse_csc(), edge_attr=attr)


@pytest.mark.parametrize("q_act", [None, "relu"])
def test_autocast_and_bfloat16(data, q_act):
    conv = shaken(WeightedSAGEConv(20, 32, q_act=q_act, edge_dim=3))
    x, attr = data.x.float(), data.edge_attr
    expected = dense_conv(conv, x, data.edge_index, attr=attr).float()
    with torch.autocast("cpu", torch.bfloat16):
        out = conv(x, data.edge_index, edge_attr=attr)
    narrow = copy.deepcopy(conv).bfloat16()(x.bfloat16(), data.edge_index, edge_attr=attr)
    for found in out, narrow:
        found.float().sum().backward()
        assert_close(found.float(), expected, atol=0.05, rtol=0)


def test_a_replaced_e_and_an_overridden_message_take_part(data):
    class Doubled(WeightedSAGEConv):
        def message(self, x_j, edge_weight):
            return 2 * x_j

    twos, attr = torch.full((90,), 2.0), data.edge_attr
    conv = Doubled(20, 8, "sum", edge_dim=3).double()
    expected = dense_conv(conv, data.x, data.edge_index, twos, attr=attr)
    assert_close(conv(data.x, data.edge_index, edge_attr=attr), expected)
    conv = WeightedSAGEConv(20, 8, edge_dim=3).double()
    expected = dense_conv(conv, data.x, data.edge_index, attr=attr.tanh())
    conv.E = torch.nn.Sequential(torch.nn.Tanh(), conv.E)
    assert_close(conv(data.x, data.edge_index, edge_attr=attr), expected)


def test_to_hetero(data):
    buys, sold = ("user", "buys", "item"), ("item", "sold", "user")
    xs = {"user": data.x, "item": data.x[:, :4]}
    edges = {buys: data.edge_index, sold: data.edge_index.flip(0)}
    attrs, metadata = {buys: data.edge_attr, sold: data.edge_attr[:, :2]}, (list(xs), list(edges))
    model = to_hetero(SAGENet(-1, 8, 1, edge_dim=-1), metadata).double()
    out, conv = model(xs, edges, edge_attr=attrs), model.convs[0]["user__buys__item"]
    expected = dense_conv(conv, data.x, edges[buys], x_dst=xs["item"], attr=attrs[buys])
    assert_close(out["item"], expected)
    with pytest.raises(ValueError, match="built with edge_dim"):
        to_hetero(SAGENet(-1, 8, 1), metadata).double()(xs, edges, edge_attr=attrs)


@pytest.mark.parametrize("path", ["fused", "message hook"])
@pytest.mark.parametrize(
    ("edge_dim", "attr", "message"),
    [
        (None, torch.ones(40, 3), "edge_attr needs a model that was built with edge_dim"),
        (3, None, "needs edge_attr"),
        (3, torch.ones(39, 3), "each of the 40 edges"),
        (3, torch.ones(40, 1, 3), r"\[40, 1, 3\]"),
        (3, torch.ones(40, 2), "2 columns, but edge_dim is 3"),
        (3, torch.ones(40, 3).numpy(), "dense tensor, not ndarray"),
    ],
)
def test_bad_features_are_named(path, edge_dim, attr, message):
    net, (x, edge_index, _) = PATHS[path](SAGENet(6, 8, 2, edge_dim=edge_dim)), random_graph()
    for module in net, net.convs[0]:
        with pytest.raises(ValueError, match=message):
            module(x, edge_index, edge_attr=attr)


def test_bad_arguments():
    for edge_dim in 0, -2, 2.5:
        with pytest.raises(ValueError, match="edge_dim must be"):
            WeightedSAGEConv(6, 6, edge_dim=edge_dim)
    with pytest.raises(ValueError, match="edge_dim needs project=True"):
        SAGENet(6, 6, 2, edge_dim=3, project=False)
    x, edge_index, weight = random_graph()
    with pytest.raises(TypeError, match="positional"):
        WeightedSAGEConv(6, 8, edge_dim=1)(x, edge_index, None, None, 0.0, weight)
    with pytest.raises(TypeError, match="positional"):
        SAGENet(6, 8, 1, edge_dim=1)(x, edge_index, None, None, None, weight)
