"""The GPU's sum and last pass against their definitions in float64, gradients included."""

import pytest
import torch

from pyg_sage.graph.block import Block
from pyg_sage.kernels.cpu import epilogue
from pyg_sage.kernels.cpu.epilogue import Steps
from pyg_sage.nn._fused import dense as dense_module
from pyg_sage.nn._fused.dense import dense
from pyg_sage.nn.aggregate import neighbor_sum

SEED = 2**61 + 12345


def compare(function, definition, inputs, device, name, tolerance=2e-5, order=1):
    """Values and gradients; `name` names the GPU's kernels that must have served."""
    results, probe = [], None
    for call, cast in (definition, torch.Tensor.double), (function, lambda v: v.to(device)):
        leaves = [cast(v.clone()).requires_grad_() for v in inputs]
        out = call(*leaves)
        probe = torch.randn(out.shape[::-1]).t() if probe is None else probe
        found = torch.autograd.grad(out, leaves, probe.to(out), create_graph=order == 2)
        if order == 2:
            total = sum(v.square().sum() for v in found) + out.square().sum()
            found = torch.autograd.grad(total, leaves)
        results.append([v.detach().double().cpu() for v in (out, *found)])
    assert out.grad_fn.kernels.__name__ == f"pyg_sage.kernels.cuda.{name}"
    for expected, got in zip(*results, strict=True):
        size = 1 + float(expected.abs().max()) if expected.numel() else 1
        torch.testing.assert_close(got, expected, rtol=0, atol=tolerance * size)


def check_last_pass(device, monkeypatch, rows, width, relu, normalize, p, **options):
    monkeypatch.setattr(dense_module, "draw_seed", lambda device: SEED)
    mask = epilogue.dropout(torch.ones(rows, width), Steps(dropout=p, seed=SEED))

    def ours(a, weight, w_bias, add, weight_sum, q_bias, bias):
        terms = {"add": add, "weight_sum": weight_sum, "q_bias": q_bias, "bias": bias}
        return dense(a, weight, w_bias, **terms, relu=relu, normalize=normalize, p=p)

    def definition(a, weight, w_bias, add, weight_sum, q_bias, bias):
        z = a @ weight.T + w_bias + add + weight_sum[:, None] * q_bias
        z = (z.relu() if relu else z) + bias
        return (z / z.norm(dim=1, keepdim=True) if normalize else z) * mask

    shapes = (rows, 5), (width, 5), (width,), (rows, width), (rows,), (width,), (width,)
    inputs = [torch.randn(shape).to(options.get("dtype")) for shape in shapes]
    options.pop("dtype", None)
    compare(ours, definition, inputs, device, "epilogue", **options)


@pytest.mark.parametrize(
    "case",
    [
        (37, 47, True, True, 0.5),
        (9, 256, True, True, 0.0),
        (3, 1433, False, True, 0.9),
        (70, 1, True, False, 0.1),
        (5, 3, False, False, 1.0),
        (0, 47, True, True, 0.5),
    ],
)
def test_the_last_pass_with_the_cpus_dropout_mask(device, monkeypatch, case):
    check_last_pass(device, monkeypatch, *case)


def test_a_program_takes_several_tiles_in_backward(device, monkeypatch):
    monkeypatch.setattr("pyg_sage.kernels.cuda.epilogue._MAX_PROGRAMS", 2)
    check_last_pass(device, monkeypatch, 75, 47, True, True, 0.5)


def test_the_last_pass_has_second_derivatives(device, monkeypatch):
    check_last_pass(device, monkeypatch, 6, 47, True, True, 0.5, order=2, tolerance=2e-4)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_last_pass_in_16_bits(device, monkeypatch, dtype):
    tolerance = 4 * torch.finfo(dtype).eps
    check_last_pass(device, monkeypatch, 9, 47, False, True, 0.5, dtype=dtype, tolerance=tolerance)


def test_the_norm_is_in_float32_and_a_zero_row_stays_zero(device):
    a = torch.tensor([[3e3, 4e3], [0, 0], [torch.nan, 1]], dtype=torch.float16, device=device)
    eye = torch.eye(2, dtype=a.dtype, device=device)
    out = dense(a, eye, eye[0] * 0, relu=True, normalize=True).cpu()
    torch.testing.assert_close(out[:2], torch.tensor([[0.6, 0.8], [0, 0]]).half())
    assert out[2].isnan().all()


def check_sum(device, width, beside, weighted, dtype=torch.float32, **options):
    dst = torch.tensor([0] * 21 + [2] * 8 + [3] + [4] * 9)  # Rows 1 and 5 have no neighbours.
    edges = torch.stack([torch.randint(9, dst.shape), dst])[:, torch.randperm(len(dst))]
    weight, scale = (torch.randn(len(dst)), torch.randn(6)) if weighted else (None, None)
    block = Block.of(edges.to(device), weight.to(device) if weighted else None, 9, 6)

    def appended(x, other):
        return x if beside == "own" else other[0] if other else None

    def ours(x, *other):
        factor = scale.to(device) if weighted else None
        return neighbor_sum(x, block, block.weight, factor, appended(x, other))

    def definition(x, *other):
        values = weight * scale[edges[1]] if weighted else torch.ones(len(dst))
        out = torch.zeros(6, 9).index_put_((edges[1], edges[0]), values, True).double() @ x
        return out if beside is None else torch.cat([out, appended(x, other)[:6]], 1)

    inputs = [torch.randn(width, 9).t()] + [
        torch.randn(7, beside) for _ in {beside} - {None, "own"}
    ]
    compare(ours, definition, [v.to(dtype) for v in inputs], device, "aggregate", **options)


SUMS = [(100, "own", False), (1, None, True), (131, "own", True), (7, 130, True), (130, 3, False)]


@pytest.mark.parametrize("case", SUMS)
def test_the_sum(device, case):
    check_sum(device, *case)


@pytest.mark.parametrize("case", SUMS[:4])
def test_the_sum_without_atomics(device, case, deterministic, monkeypatch):
    monkeypatch.setattr("pyg_sage.kernels.cuda.aggregate.scatter_sum", None)
    check_sum(device, *case)


def test_the_sum_has_second_derivatives(device):
    check_sum(device, 131, "own", True, order=2)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_the_sum_in_16_bits(device, dtype):
    check_sum(device, 100, "own", True, dtype, tolerance=4 * torch.finfo(dtype).eps)


@pytest.mark.gpu
def test_dropout_follows_the_cards_generator_and_leaves_the_cpus_alone():
    a, eye = torch.ones(64, 47, device="cuda"), torch.eye(47, device="cuda")

    def two_masks(seed):
        torch.cuda.manual_seed(seed)
        return torch.stack([dense(a, eye, eye[0] * 0, p=0.5) for _ in range(2)])

    state, masks = torch.get_rng_state(), two_masks(1)
    assert torch.equal(masks, two_masks(1)) and not torch.equal(masks, two_masks(2))
    assert not torch.equal(*masks) and torch.equal(state, torch.get_rng_state())
