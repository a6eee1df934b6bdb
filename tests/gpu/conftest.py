import os
from contextlib import nullcontext

import pytest
import torch

from pyg_sage.nn._fused import autograd
from pyg_sage.sampling import sampler
from tests.gpu.simulation import simulate


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    """Where the Triton kernels run: on a card, or on the CPU in Triton's interpreter.

    References are computed in float64, which never reaches those kernels.
    """
    pytest.importorskip("triton")
    if request.param == "cpu":
        if os.environ.get("TRITON_INTERPRET") != "1":
            pytest.skip("needs TRITON_INTERPRET=1")
        for module in autograd, sampler:
            monkeypatch.setattr(module, "runs_triton", lambda *_: True)
    return request.param


@pytest.fixture(params=["simulated", pytest.param("real", marks=pytest.mark.gpu)])
def card(request, monkeypatch):
    """Makes "cuda" a simulated card, where there is no real one."""
    if request.param == "simulated" and torch.cuda.is_available():
        pytest.skip("what is cached about the real card would mix with the simulation")
    with simulate(monkeypatch) if request.param == "simulated" else nullcontext():
        yield request.param


@pytest.fixture
def deterministic():
    # Older torch refuses cuBLAS without an environment variable, which one stream does not need.
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)
