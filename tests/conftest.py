import os
import signal
import tracemalloc

import pytest
import torch
from hypothesis import settings

from pyg_sage import release_memory

if not torch.cuda.is_available():
    # Triton reads this when it is imported, and then runs its kernels on CPU tensors.
    os.environ.setdefault("TRITON_INTERPRET", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--interrupts", type=int, default=30, help="how often to test Ctrl-C")


@pytest.hookimpl(tryfirst=True)
def pytest_cmdline_main(config):
    """The whole suite runs on a process a core. Given paths, or `-n 0`, it stays in this one."""
    option = config.option
    if option.file_or_dir or option.collectonly or hasattr(config, "workerinput"):
        return
    if getattr(option, "numprocesses", 0) is None:
        option.numprocesses, option.maxprocesses, option.dist = "auto", 4, "worksteal"
        # For the workers. A test of threads asks for more with `set_threads`.
        os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(autouse=True)
def seed():
    """So that no test depends on those that its process ran before."""
    torch.manual_seed(0)


@pytest.fixture
def set_threads():
    """`torch.set_num_threads`, undone after the test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def ctrl_c():
    """Makes SIGINT raise KeyboardInterrupt, which it does not in a background job."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def traced():
    """Gives the current and the peak bytes of NumPy's arrays, the pool's included, from now on."""
    release_memory()
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.fixture(autouse=True, scope="session")
def short_boosting():
    """Every report has boosted baselines, which would take longer than most tests' training."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyg_sage.training.baselines.boosting._ROUNDS", 5)
        patch.setattr("pyg_sage.training.baselines.boosting._MIN_ROUNDS", 5)
        yield
