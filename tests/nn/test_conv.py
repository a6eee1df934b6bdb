import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.testing import assert_close

from pyg_sage.nn import WeightedSAGEConv
from pyg_sage.nn._fused import layer
from tests.reference import dense_conv, random_graph, shaken

NO_EDGES = torch.empty(2, 0, dtype=torch.long)
AGGRS = ["mean", "sum", "max"]


def plain(conv):
    conv.register_message_forward_hook(lambda *_: None)
    return conv


@pytest.fixture(params=["small", "general"])
def route(request, monkeypatch):
    """Both ways in which a fused layer can aggregate first."""
    if request.param == "general":
        monkeypatch.setattr(layer, "_MAX_SMALL_VALUES", 0)


@pytest.fixture(params=["small", "general", "plain"])
def make(request, monkeypatch):
    if request.param == "general":
        monkeypatch.setattr(layer, "_MAX_SMALL_VALUES", 0)

    def build(*args, **kwargs):
        conv = shaken(WeightedSAGEConv(*args, **kwargs))
        return plain(conv) if request.param == "plain" else conv

    return build


def assert_same_values_and_gradients(out, expected, inputs, **tolerance):
    assert_close(out.double(), expected, **tolerance)
    grad = torch.randn_like(out)
    found = torch.autograd.grad(out, inputs, grad, allow_unused=True, materialize_grads=True)
    wanted = torch.autograd.grad(expected, inputs, grad.double(), materialize_grads=True)
    assert_close(found, wanted, **tolerance)


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 999),
    widths=st.sampled_from([(3, 9), (9, 3), (37, 2), (17, 70)]),
    edges=st.integers(0, 60),
    aggr=st.sampled_from([*AGGRS, "min"]),
    act=st.sampled_from(["relu", "tanh", None]),
    q_act=st.sampled_from([None, None, "relu", "tanh"]),
    flags=st.tuples(*[st.booleans()] * 5),
)
def test_values_and_gradients_match_the_dense_formula(seed, widths, edges, aggr, act, q_act, flags):
    normalize, bias, weighted, bipartite, use_plain = flags
    torch.manual_seed(seed)
    x, edge_index, weight = random_graph(12, edges, widths[0], torch.float64)
    x_dst = torch.randn(14, 5, dtype=torch.float64, requires_grad=True) if bipartite else None
    sizes = (widths[0], 5) if bipartite else widths[0]
    conv = shaken(WeightedSAGEConv(sizes, widths[1], aggr, act, q_act, normalize, bias)).double()
    conv = plain(conv) if use_plain else conv
    weight = weight.requires_grad_() if weighted else None
    inputs = [t for t in (x.requires_grad_(), x_dst, weight, *conv.parameters()) if t is not None]
    out = conv((x, x_dst) if bipartite else x, edge_index, weight)
    assert_same_values_and_gradients(out, dense_conv(conv, x, edge_index, weight, x_dst), inputs)


@pytest.mark.parametrize(("widths", "aggr"), [((100, 130), "mean"), ((300, 70), "sum")])
def test_float32_in_runs_of_rows_on_threads_matches_the_plain_float64_layer(widths, aggr):
    x, edge_index, weight = random_graph(4096 + 1024 + 77, 20_000, widths[0])
    conv = shaken(WeightedSAGEConv(*widths, aggr, act=None))
    exact = plain(WeightedSAGEConv(*widths, aggr, act=None)).double()
    exact.load_state_dict(conv.state_dict())
    inputs = [x.requires_grad_(), weight.requires_grad_()]
    out, expected = conv(x, edge_index, weight), exact(x.double(), edge_index, weight.double())
    assert_close(out, expected.float())
    grad = torch.randn_like(out)
    found = torch.autograd.grad(out, [*inputs, *conv.parameters()], grad)
    wanted = torch.autograd.grad(expected, [*inputs, *exact.parameters()], grad.double())
    for a, b in zip(found, wanted, strict=True):
        assert (a - b).norm() <= 1e-4 * b.norm()


@pytest.mark.parametrize("aggr", AGGRS)
@pytest.mark.parametrize("widths", [(3, 5), (9, 2)])
def test_second_derivatives(aggr, widths):
    x, edge_index, weight = random_graph(5, 9, widths[0], torch.float64)
    conv = shaken(WeightedSAGEConv(*widths, aggr)).double()

    def run(x, weight):
        torch.manual_seed(1)
        return conv(x, edge_index, weight, dropout=0.3)

    inputs = x.requires_grad_(), weight.requires_grad_()
    assert torch.autograd.gradcheck(run, inputs)
    assert torch.autograd.gradgradcheck(run, inputs)
    first = torch.autograd.grad(run(*inputs).sum(), inputs)
    assert_close(torch.autograd.grad(run(*inputs).sum(), inputs, create_graph=True), first)


@pytest.mark.parametrize("aggr", AGGRS)
def test_without_edges_the_bias_of_q_does_not_enter(make, aggr):
    conv, x = make(3, 4, aggr), torch.randn(2, 3)
    out = conv(x, NO_EDGES)
    conv.Q.bias.data += 5
    assert out.isfinite().all()
    assert_close(conv(x, NO_EDGES), out)


def test_every_node_gets_a_row(make):
    assert make(3, 4)(torch.randn(3, 3), torch.tensor([[0], [1]])).shape == (3, 4)


def test_a_mean_ignores_the_scale_of_the_weights(make):
    conv, (x, edge_index, _) = make(6, 8), random_graph()
    for value in (1, 0.01, 2.0**-135):
        assert_close(conv(x, edge_index, torch.full((40,), value)), conv(x, edge_index))
    assert_close(conv(x, edge_index, torch.zeros(40)), conv(x, NO_EDGES))


def test_a_zero_row_stays_zero_with_ordinary_gradients(make):
    conv = make(3, 4, act=None)
    for bias in (conv.W.bias, conv.bias):
        bias.data.zero_()
    x = torch.zeros(2, 3, requires_grad=True)
    out = conv(x, NO_EDGES)
    out.sum().backward()
    assert not out.any()
    assert_close(x.grad, conv.W.weight[:, 4:].sum(0).expand(2, 3))


def test_weights_may_be_a_column_or_integers(make):
    conv, (x, edge_index, _) = make(6, 8), random_graph()
    counts = torch.randint(1, 5, (40,))
    column = counts.float()[:, None].requires_grad_()
    out = conv(x, edge_index, column)
    assert_close(conv(x, edge_index.int(), counts), out)
    assert_same_values_and_gradients(
        out, dense_conv(conv, x, edge_index, column), [column], atol=1e-5, rtol=1e-5
    )


def test_an_edge_index_changed_in_place_gives_the_new_result(make):
    conv, (x, edge_index, _) = make(6, 8), random_graph()
    conv(x, edge_index)
    edge_index[0] = edge_index[0].roll(1)
    assert_close(conv(x, edge_index), dense_conv(conv, x, edge_index).float())


def test_two_forwards_then_one_backward(make):
    conv, graphs = make(6, 8), [random_graph(), random_graph()]
    weights = list(conv.parameters())
    apart = [torch.autograd.grad(conv(*graph).sum(), weights) for graph in graphs]
    together = torch.autograd.grad(sum(conv(*graph).sum() for graph in graphs), weights)
    assert_close(list(together), [a + b for a, b in zip(*apart, strict=True)])


def test_the_output_may_be_changed_in_place(route):
    conv, (x, edge_index, _) = shaken(WeightedSAGEConv(6, 8)).double(), random_graph()
    x = x.double().requires_grad_()
    out = conv(x, edge_index).relu_()
    assert_same_values_and_gradients(out, dense_conv(conv, x, edge_index).relu(), [x])


@pytest.mark.parametrize("aggr", AGGRS)
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_sparse_features(make, aggr, layout):
    conv, (x, edge_index, weight) = make(30, 8, aggr).double(), random_graph(width=30)
    x = (x * (x > 1)).double()
    out = conv(x.to_sparse(layout=layout), edge_index, weight)
    expected = dense_conv(conv, x, edge_index, weight)
    assert_same_values_and_gradients(out, expected, list(conv.parameters()))


def test_sources_alone(make):
    conv, (x, edge_index, _) = make((6, 3), 8), random_graph()
    expected = dense_conv(conv, x, edge_index, x_dst=torch.zeros(15, 3)).float()
    assert_close(conv((x, None), edge_index, size=(12, 15)), expected)


def test_reversed_flow(make):
    conv, (x, edge_index, weight) = make(6, 8, flow="target_to_source"), random_graph()
    x_dst = torch.randn(14, 6)
    expected = dense_conv(conv, x, edge_index, weight, x_dst).float()
    assert_close(conv((x, x_dst), edge_index.flip(0), weight), expected)


def test_dropout_keeps_the_stated_share_and_rescales():
    conv, (x, edge_index, _) = shaken(WeightedSAGEConv(6, 100)), random_graph(2000, 100)
    whole, out = conv(x, edge_index), conv(x, edge_index, dropout=0.3)
    kept = out != 0
    assert_close(out[kept], whole[kept] / 0.7)
    assert (kept.float().mean(0) - 0.7).abs().max() < 0.045
    between_columns = torch.corrcoef(kept.float().T) - torch.eye(100)
    assert between_columns.abs().max() < 0.11
    assert not torch.equal(conv(x, edge_index, dropout=0.3), out)
    assert torch.equal(conv.eval()(x, edge_index, dropout=0.3), whole)


@pytest.mark.parametrize("aggr", AGGRS)
def test_nan_features_show_in_the_output(make, aggr):
    x = torch.tensor([[1.0], [torch.nan], [1.0], [1.0]])
    out = make(1, 4, aggr)(x, torch.tensor([[0, 1, 0], [2, 2, 2]]))
    assert out.isnan().all(1).tolist() == [False, True, True, False]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_index": torch.tensor([[0], [12]])}, "node id 12"),
        ({"edge_index": torch.tensor([[-1], [0]])}, "node id -1"),
        ({"edge_index": torch.zeros(2, 3)}, "integer"),
        ({"edge_index": torch.zeros(5, 2, dtype=torch.long)}, r"\[2, E\]"),
        ({"edge_weight": torch.ones(39)}, "40 edges"),
        ({"edge_weight": torch.ones(40, 2)}, r"\[40, 2\]"),
        ({"x": torch.ones(12, 5)}, "5 columns, but the layer takes 6"),
        ({"x": torch.ones(12, 6).double()}, "float64"),
        ({"x": torch.ones(12, 6).long()}, "floating-point"),
        ({"dropout": -1}, "from 0 to 1"),
        ({"edge_weight": [3, 9]}, "hop counts"),
        ({"size": (12, 9)}, "9 destination"),
        ({"edge_index": torch.eye(12).to_sparse(), "edge_weight": torch.ones(12)}, "values are"),
    ],
)
def test_bad_input_is_named(change, message):
    x, edge_index, _ = random_graph()
    with pytest.raises(ValueError, match=message):
        WeightedSAGEConv(6, 8)(**{"x": x, "edge_index": edge_index} | change)


def test_tiny_weights_have_finite_gradients(make):
    logs = torch.tensor([-46.0, -1.0], requires_grad=True)
    make(3, 4)(torch.randn(3, 3), torch.tensor([[0, 0], [1, 2]]), logs.exp()).sum().backward()
    assert_close(logs.grad, torch.zeros(2))


@pytest.mark.parametrize("aggr", AGGRS)
def test_vectorised_jacobians(aggr, route):
    conv, (x, edge_index, _) = WeightedSAGEConv(6, 8, aggr), random_graph()
    found, wanted = (
        torch.autograd.functional.jacobian(lambda x: conv(x, edge_index), x, vectorize=flag)
        for flag in (True, False)
    )
    assert_close(found, wanted)


def test_malformed_sparse_features_never_reach_a_kernel():
    x = torch.sparse_csr_tensor([0, 500], [0] * 500, [1.0], (1, 6), check_invariants=False)
    with pytest.raises(ValueError, match="500 indices but 1 values"):
        WeightedSAGEConv(6, 8)(x, NO_EDGES)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("aggr", [*AGGRS, "min"])
@pytest.mark.parametrize("sparse", [(True, True), (True, False), (False, True), (False, False)])
def test_16_bit_layers_take_sparse_features(dtype, aggr, sparse):
    conv = shaken(WeightedSAGEConv(30, 8, aggr, act=None)).to(dtype)
    x, edge_index, weight = random_graph(width=30)
    x = (x * (x > 1)).to(dtype)
    out = conv(tuple(x.to_sparse_csr() if flag else x for flag in sparse), edge_index, weight)
    assert out.dtype == dtype
    expected, eps = dense_conv(conv, x, edge_index, weight), torch.finfo(dtype).eps
    assert_same_values_and_gradients(out, expected, [conv.Q.weight], atol=30 * eps, rtol=0)


def test_large_blocks_take_their_gradient_by_transposing(monkeypatch):
    monkeypatch.setattr(layer, "_MAX_SMALL_VALUES", 0)
    monkeypatch.setattr("pyg_sage.kernels.cpu.aggregate._MAX_SCATTERED", 0)
    monkeypatch.setattr("pyg_sage.kernels.cpu.aggregate.scatter_sum", None)
    for widths in (3, 9), (37, 2):
        x, edge_index, weight = random_graph(12, 40, widths[0], torch.float64)
        conv = shaken(WeightedSAGEConv(*widths)).double()
        for values in None, weight:
            out = conv(x.requires_grad_(), edge_index, values)
            assert_same_values_and_gradients(out, dense_conv(conv, x, edge_index, values), [x])


@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("act", "bias"), [("relu", True), ("tanh", True), (None, False)])
def test_aggregating_first_with_dropout_to_the_second_derivative(route, aggr, weighted, act, bias):
    x, edge_index, weight = random_graph(12, 30, 3, torch.float64)
    conv = shaken(WeightedSAGEConv(3, 9, aggr, act, bias=bias)).double()
    weight = weight if weighted else None
    inputs = [x.requires_grad_(), *conv.parameters()]
    out = conv(x, edge_index, weight, dropout=0.25)
    expected = dense_conv(conv, x, edge_index, weight) * (out != 0) / 0.75
    assert 0.5 < (out != 0).float().mean() < 0.95
    assert_close(out, expected)
    probe, results = torch.randn_like(out), []
    for result in out, expected:
        first = torch.autograd.grad(result, inputs, probe, retain_graph=True)
        again = torch.autograd.grad(result, inputs, probe, create_graph=True)
        total = sum(grad.square().sum() for grad in again)
        results.append([first, again, torch.autograd.grad(total, inputs)])
    assert_close(*results)


@pytest.mark.parametrize("width", [1, 7, 8, 31, 32, 47, 64, 100, 129])
def test_sums_of_every_width_of_strip(width, monkeypatch):
    monkeypatch.setattr(layer, "_MAX_SMALL_VALUES", 0)
    monkeypatch.setattr("pyg_sage.kernels.cpu.aggregate._MAX_SCATTERED", 0)
    x, edge_index, weight = random_graph(width=width, dtype=torch.float64)
    conv = shaken(WeightedSAGEConv(width, 130)).double()
    out = conv(x.requires_grad_(), edge_index, weight)
    expected = dense_conv(conv, x, edge_index, weight)
    assert_same_values_and_gradients(out, expected, [x, *conv.parameters()])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("widths", [(6, 8), (40, 4)])
@pytest.mark.parametrize(("aggr", "q_act"), [("mean", None), ("sum", "relu"), ("max", None)])
def test_autocast_keeps_the_kernels_and_their_float32(route, dtype, widths, aggr, q_act):
    x, edge_index, weight = random_graph(width=widths[0])
    conv, x = shaken(WeightedSAGEConv(*widths, aggr, q_act=q_act)), x.to(dtype)
    with torch.autocast("cpu", torch.bfloat16):
        out, expected = conv(x, edge_index, weight), dense_conv(conv, x, edge_index, weight)
        inputs = list(conv.parameters())
        inside = torch.autograd.grad(out.sum(), inputs, retain_graph=True)
    assert all(grad.isfinite().all() for grad in inside)
    assert_same_values_and_gradients(out, expected, inputs, atol=1e-4, rtol=1e-4)
