"""The check that Triton kernels pass before their first use."""

import os
import warnings
from functools import cache

import pytest
import torch

from pyg_sage import NeighborLoader, SAGENet
from pyg_sage.kernels import check, devices
from pyg_sage.nn._fused import autograd
from pyg_sage.sampling import sampler
from tests.gpu.test_model import assert_close, exact
from tests.sampling.graphs import assert_same_epoch, first, random_graph

pytest.importorskip("triton")

KERNELS = {
    "aggregate": {"gather_kernel": "out", "scatter_kernel": "out"},
    "epilogue": {"forward_kernel": "out", "backward_kernel": "sums"},
    "fold": {"fold_kernel": "biases", "unfold_kernel": "grad_w", "gather_kernel": "weight_sum"},
    "sampling": {
        "uniforms_kernel": "out",
        "find_kernel": "out",
        "draw_kernel": "targets",
        "claim_kernel": "table",
        "mark_kernel": "labels",
        "assign_kernel": "sources",
    },
}


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def unchecked(request, monkeypatch):
    """A device on which Triton starts, and no kernel has been checked yet."""
    if request.param == "cpu":
        if os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("needs TRITON_INTERPRET=1")
        monkeypatch.setattr(devices, "_can_start", lambda device: True)
    afresh = cache(devices.runs_triton.__wrapped__)
    for module in autograd, sampler, devices:
        monkeypatch.setattr(module, "runs_triton", afresh)
    return torch.device(request.param)


def break_kernel(monkeypatch, name, output=None):
    """Makes it leave zeros in the argument `output` or, without one, fail to compile."""
    from triton.compiler.errors import CompilationError

    from pyg_sage.kernels.cuda import aggregate, epilogue, fold, random, runtime

    def launch(function, grid, *args, **options):
        if function.__name__ == name and output is None:
            raise CompilationError(None, None, "no such instruction")
        runtime.launch(function, grid, *args, **options)
        if function.__name__ == name:
            args[function.arg_names.index(output)].zero_()

    for module in aggregate, epilogue, fold, random:
        monkeypatch.setattr(module, "launch", launch)


@pytest.mark.parametrize("group", KERNELS)
def test_sound_kernels_pass_in_any_context_and_draw_no_random_number(unchecked, group):
    state = torch.get_rng_state()
    with torch.inference_mode(), torch.autocast(unchecked.type), torch.device("meta"):
        check.compare(group, unchecked)
    assert devices.runs_triton(unchecked, group) and torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("group", KERNELS)
def test_sound_kernels_pass_under_another_default_dtype(unchecked, group):
    torch.set_default_dtype(torch.float64)
    try:
        check.compare(group, unchecked)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(("group", "name"), [(g, name) for g in KERNELS for name in KERNELS[g]])
def test_each_broken_kernel_is_found(unchecked, group, name, monkeypatch):
    break_kernel(monkeypatch, name, KERNELS[group][name])
    with pytest.warns(UserWarning, match=f"{group} failed their check.*wrong result"):
        assert not devices.runs_triton(unchecked, group)


@pytest.mark.parametrize(
    ("name", "output", "cause"),
    [
        ("gather_kernel", "out", "torch operations.*gather gave"),
        ("forward_kernel", None, "(?s)torch operations.*no such instruction"),
        ("assign_kernel", "sources", "the CPU samples.*relabel gave"),
    ],
)
def test_a_failure_is_said_once_and_changes_no_result(unchecked, name, output, cause, monkeypatch):
    break_kernel(monkeypatch, name, output)
    net, data = SAGENet(5, 8, 2, 3).to(unchecked), random_graph(20, 70).to(unchecked)
    with pytest.warns(UserWarning, match=cause) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            torch.manual_seed(0)
            batch = first(NeighborLoader(data, [3, 2], batch_size=3))
            out = net(batch.x, batch.edge_index)
    assert sum("Triton" in str(warning.message) for warning in caught) == 1
    assert_close(out, exact(net)(batch.x.cpu().double(), batch.edge_index.cpu()))
    monkeypatch.undo()
    torch.manual_seed(0)
    assert_same_epoch([first(NeighborLoader(data.cpu(), [3, 2], batch_size=3))], [batch])


def test_the_switch_keeps_every_kernel_from_running(unchecked, monkeypatch):
    monkeypatch.setattr(devices, "_SWITCHED_ON", False)
    monkeypatch.setattr(devices, "compare", lambda *_: pytest.fail("a kernel ran"))
    assert not any(devices.runs_triton(unchecked, group) for group in KERNELS)
