"""Ctrl-C at random moments of a training loop. For a long run: `pytest --interrupts 2000`."""

import gc
import random
import select
import subprocess
import sys
import threading
import time
from collections import Counter
from copy import deepcopy

import pytest
import torch
from torch_geometric.data import Data

from pyg_sage import LinkNeighborLoader, NeighborLoader, SAGENet, release_memory

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")

# A thread of ours could send its signal only at the moments when it holds the GIL.
SENDER = """
import os, signal, sys, time
for delay in sys.stdin:
    time.sleep(float(delay))
    os.kill(os.getppid(), signal.SIGINT)
    os.write(1, b".")
"""


class Training:
    """A short run that repeats exactly, and is large enough for the threads and the pool."""

    def __init__(self):
        torch.manual_seed(0)
        data = Data(x=torch.randn(20_000, 32), edge_index=torch.randint(20_000, (2, 300_000)))
        self.loaders = [
            NeighborLoader(data, [10, 10], torch.arange(1_024), batch_size=512, shuffle=True),
            LinkNeighborLoader(
                data, [10, 10], data.edge_index[:, :128], neg_sampling_ratio=1, batch_size=128
            ),
        ]
        self.model = SAGENet(32, 32, 2, 8, dropout=0.5)
        self.start = deepcopy(self.model.state_dict())

    def steps(self):
        torch.manual_seed(1)
        self.model.load_state_dict(self.start)
        optimizer = torch.optim.SGD(self.model.parameters(), lr=0.1)
        for loader in self.loaders:
            for batch in loader:
                optimizer.zero_grad()
                out = self.model(
                    batch.x,
                    batch.edge_index,
                    num_sampled_nodes_per_hop=batch.num_sampled_nodes,
                    num_sampled_edges_per_hop=batch.num_sampled_edges,
                )
                out.square().mean().backward()
                optimizer.step()
                yield [batch.n_id, batch.edge_index, out, *self.model.parameters()]


def interrupt_repeatedly(training, count):
    """Counts what becomes of `count` interrupts, and the steps whose results are wrong."""
    expected = [[tensor.detach().clone() for tensor in step] for step in training.steps()]
    outcomes = Counter()

    def run():
        for step, right in zip(training.steps(), expected, strict=True):
            if not all(map(torch.equal, step, right)):
                outcomes["wrong output"] += 1

    start = time.perf_counter()
    run()
    period, moments = time.perf_counter() - start, random.Random(0)
    command = [sys.executable, "-c", SENDER]
    with subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as sender:
        for _ in range(count):
            try:
                sender.stdin.write(b"%f\n" % moments.uniform(0, 1.5 * period))
                while not select.select([sender.stdout], [], [], 0)[0]:
                    run()
                time.sleep(0.5)  # The signal may still be on its way.
                outcomes["lost"] += 1
            except KeyboardInterrupt:
                outcomes["raised"] += 1
            sender.stdout.read(1)
            # Torch switches this in Python, so a rare interrupt leaves it off.
            torch.set_grad_enabled(True)
    run()

    other = threading.Thread(target=lambda: (release_memory(), run()), daemon=True)
    other.start()
    other.join(60)
    outcomes["hang"] += other.is_alive()
    return +outcomes


@pytest.mark.usefixtures("ctrl_c")
def test_no_interrupt_is_lost_and_training_goes_on(request, set_threads):
    set_threads(2)
    count = request.config.getoption("interrupts")
    # Python drops an exception in a collector's callback, and Hypothesis leaves one behind.
    callbacks, gc.callbacks[:] = gc.callbacks[:], []
    try:
        assert interrupt_repeatedly(Training(), count) == {"raised": count}
    finally:
        gc.callbacks[:] = callbacks
