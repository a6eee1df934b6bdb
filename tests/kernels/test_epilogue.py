"""Each way of doing a layer's products on the CPU, on any processor, against float64."""

import pytest
import torch
import torch.nn.functional as F

from pyg_sage import WeightedSAGEConv
from pyg_sage.kernels.cpu import aggregate, epilogue, matmul
from pyg_sage.nn._fused.dense import dense


@pytest.fixture
def use(monkeypatch, set_threads):
    def choose(products, threads=2):
        set_threads(threads)
        monkeypatch.setattr(matmul, "_HAS_AVX2_ALONE", products == "tiles")
        monkeypatch.setattr(matmul, "_HAS_AVX512", products in ("onednn", "bf16"))
        monkeypatch.setattr(matmul, "has_avx512_bf16", lambda: products == "bf16")

    return choose


def largest_error(rows, columns, channels, relu=True):
    """Of the output and of every gradient, relative to its size."""
    torch.manual_seed(0)
    shapes = (rows, columns), (channels, columns), (rows, channels), (rows,), (3, channels)
    given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    a, weight, add, weight_sum, biases = given
    out = dense(a, weight, biases[0], relu, biases[2], True, 0.25, add, weight_sum, biases[1])
    a, weight, add, weight_sum, biases = (x.double() for x in given)
    z = a @ weight.T + add + biases[0] + weight_sum[:, None] * biases[1]
    expected = F.normalize((z.relu() if relu else z) + biases[2]) * (out != 0) / 0.75
    assert 0.2 < (out == 0).float().mean() < 0.3
    grad = torch.randn_like(out)
    if relu:  # Rounding may flip these.
        grad[z.abs().amin(1) < 1e-4] = 0
    del given[3]  # Its gradient is a product of torch's own, which follows autocast.
    found = out, *torch.autograd.grad(out, given, grad)
    wanted = expected, *torch.autograd.grad(expected, given, grad.double())
    return max(((x - y).norm() / y.norm()).item() for x, y in zip(found, wanted, strict=True))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    "shape", [(1024, 1, 3), (1031, 64, 64), (1153, 200, 47), (1300, 129, 130), (1025, 7, 257)]
)
def test_tiles_of_odd_shapes(use, monkeypatch, threads, shape):
    use("tiles", threads)
    for name in "project", "add_weight_gradient":
        monkeypatch.setattr(epilogue, name, None)
    assert largest_error(*shape) < 5e-6


@pytest.mark.parametrize(("products", "threads"), [("tiles", 1), ("tiles", 3), ("mkl", 2)])
@pytest.mark.parametrize("bipartite", [False, True])
def test_a_sum_taken_within_the_product(use, monkeypatch, products, threads, bipartite):
    use(products, threads)
    monkeypatch.setattr(aggregate, "gather_sum", None)
    monkeypatch.setattr(aggregate, "should_scatter", lambda _: True)
    torch.manual_seed(0)
    conv, x = WeightedSAGEConv(37, 50), torch.randn(1111, 37, requires_grad=True)
    x_dst = torch.randn(1030, 37, requires_grad=True) if bipartite else x
    src, dst = torch.randint(len(x), (9000,)), torch.randint(100, len(x_dst), (9000,))
    dst[:4000] = 500  # A hub, with more neighbours than there is time to load.
    weight = torch.rand(9000, requires_grad=True)
    out = conv((x, x_dst) if bipartite else x, torch.stack([src, dst]), weight)

    adjacency = torch.zeros(len(x_dst), len(x)).index_put((dst, src), weight, accumulate=True)
    mean = F.normalize(adjacency, p=1) @ conv.Q(x)
    expected = F.normalize(conv.W(torch.cat([mean, x_dst], 1)).relu() + conv.bias)
    given, grad = (x, x_dst, weight, *conv.parameters()), torch.randn_like(out)
    found, wanted = ((y, *torch.autograd.grad(y, given, grad)) for y in (out, expected))
    torch.testing.assert_close(found, wanted, atol=1e-4, rtol=1e-4)


def test_tiles_leave_a_wrong_width_for_torch_to_refuse(use):
    use("tiles")
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        dense(torch.ones(2000, 9), torch.ones(4, 8), torch.ones(4))


def test_a_nan_in_the_gradient_is_not_skipped_as_a_zero(use):
    use("tiles")
    a, weight = torch.ones(1024, 3, requires_grad=True), torch.ones(2, 3, requires_grad=True)
    grad = torch.zeros(1024, 2)
    grad[700, 1] = torch.nan
    dense(a, weight, torch.zeros(2), relu=True).backward(grad)
    assert a.grad.isnan().all(1).nonzero().tolist() == [[700]]
    assert weight.grad.isnan().all(1).tolist() == [False, True]


@pytest.mark.parametrize("products", ["mkl", "tiles", "onednn", "bf16"])
def test_autocast_rounds_the_products_only_with_bf16_instructions(use, products):
    use(products)
    shape = 4096 + 1024 + 77, 130, 128
    assert largest_error(*shape, relu=False) < 5e-6
    with torch.autocast("cpu", torch.bfloat16):
        error = largest_error(*shape, relu=False)
    assert 1e-4 < error < 1e-2 if products == "bf16" else error < 5e-6
