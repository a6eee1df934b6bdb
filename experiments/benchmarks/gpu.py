"""Runs the tests that need a GPU, then times pyg_sage against PyG on a synthetic graph.

    python experiments/benchmarks/gpu.py
    python experiments/benchmarks/gpu.py --device cpu --scale 0.002   # Only tries the script out.

It runs from a checkout, with no installation. The exit status is 1 if a test fails.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, get_args

import torch
import torch.nn.functional as F
import torch_geometric.loader
from torch_geometric.data import Data
from torch_geometric.nn import GraphSAGE
from torch_geometric.typing import WITH_PYG_LIB, WITH_TORCH_SPARSE

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))

from pyg_sage import NeighborLoader, SAGENet  # noqa: E402
from pyg_sage.datasets import synthetic_graph  # noqa: E402
from pyg_sage.graph import CompressedData  # noqa: E402
from pyg_sage.kernels.check import Group  # noqa: E402
from pyg_sage.kernels.devices import runs_triton  # noqa: E402
from pyg_sage.training import Execution, Report, Settings, placement, train_nodes  # noqa: E402
from pyg_sage.training.metrics import percent, spread  # noqa: E402
from pyg_sage.training.model.graphs import compress  # noqa: E402
from pyg_sage.training.report import hardware, versions  # noqa: E402
from pyg_sage.training.world import World  # noqa: E402

SETTINGS = Settings(
    fanouts=(15, 10, 5), hidden=256, dropout=0.5, head=False, lr=0.003, batch_size=1024, epochs=1
)
EPOCH_SECONDS = {"float32": 0.5, "tf32": 0.25, "bf16": 0.25}
INFERENCE_SECONDS, SPEED_UP = 0.5, 5
# Named, since the other tests import packages that training does without.
TESTS = (*sorted(ROOT.glob("tests/gpu/test_*.py")), ROOT / "tests/sampling/test_device.py")
TEST_SECONDS = 240
_WARM_UP_STEPS, _LATER_EPOCHS = 10, 3


@contextmanager
def tests_running() -> Iterator[Callable[[], str]]:
    """Starts the marked tests; yields a function that waits for them and says how they went.

    Most of their time goes into compiling, so each file has a process and a Numba cache to itself.
    """
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-m",
        "gpu",
        "--tb=short",
        "--disable-warnings",
    ]
    deadline = time.monotonic() + TEST_SECONDS
    running: list[tuple[Path, subprocess.Popen[bytes], Path]] = []

    def outcome() -> str:
        codes = []
        for file, process, log in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline - time.monotonic()))
            codes.append(process.returncode)
            print(f"{file.relative_to(ROOT)}\n{log.read_text()}", flush=True)
        if any(codes):
            return "FAILED"
        if None in codes:
            return f"STOPPED after {TEST_SECONDS} s"
        return "passed" if torch.cuda.is_available() else "skipped"

    with ExitStack() as stack:
        for file in TESTS:
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            log = Path(folder, "log")
            process = subprocess.Popen(
                [*command, str(file)],
                cwd=ROOT,
                env=os.environ | {"NUMBA_CACHE_DIR": folder, "OMP_NUM_THREADS": "2"},
                stdout=stack.enter_context(log.open("w")),
                stderr=subprocess.STDOUT,
            )
            stack.callback(stack.enter_context(process).kill)
            running.append((file, process, log))
        yield outcome


def products(scale: float) -> CompressedData:
    """The products-shaped graph, compressed once for all runs."""
    data = synthetic_graph("products", scale)
    graph = compress(data)
    for name in "y", "train_mask", "val_mask":
        graph[name] = data[name]
    graph.num_classes = int(data.y.max()) + 1
    return graph


def ours(graph: CompressedData, settings: Settings, device: torch.device, runs: int) -> Report:
    """Runs of the trainer, each of one epoch and one exact inference."""
    execution = Execution(str(device), progress=False, baselines=False)
    return train_nodes(graph, settings, runs=runs, execution=execution)


def seconds(report: Report, part: str) -> float:
    """The median over all runs but the first, which compiles the kernels."""
    return statistics.median(record.seconds[part] for record in report.records[1:])


def later_epoch(graph: CompressedData, settings: Settings, device: torch.device) -> float:
    """The median time of a run's epochs after the first."""
    ends, epochs = list[float](), _LATER_EPOCHS + 2  # The last one validates.
    execution = Execution(
        str(device), False, baselines=False, on_epoch=lambda _: ends.append(time.perf_counter())
    )
    train_nodes(graph, replace(settings, epochs=epochs, eval_every=epochs), execution=execution)
    return statistics.median(end - start for start, end in pairwise(ends[:-1]))


def loader_options(graph: CompressedData) -> dict[str, Any]:
    return {
        "num_neighbors": list(SETTINGS.fanouts),
        "input_nodes": graph.train_mask,
        "batch_size": SETTINGS.batch_size,
        "shuffle": True,
    }


def our_loader(graph: CompressedData, device: torch.device) -> tuple[Any, str]:
    """With the graph on that device."""
    data = CompressedData(x=graph.x, y=graph.y, adjacency=graph.adjacency).to(device)
    sampler = "GPU" if runs_triton(device, "sampling") else "CPU"
    return NeighborLoader(data, **loader_options(graph)), f"pyg_sage's {sampler} loader on {device}"


def host_loader(graph: CompressedData) -> tuple[Any, str]:
    """PyG's CPU loader where it can run, and otherwise ours."""
    if not (WITH_PYG_LIB or WITH_TORCH_SPARSE):
        loader, name = our_loader(graph, torch.device("cpu"))
        return loader, f"{name}, as neither pyg-lib nor torch-sparse is installed"
    options = loader_options(graph)
    data = Data(x=graph.x, y=graph.y, edge_index=graph.adjacency.edge_index())
    workers = min(12, torch.get_num_threads() - 1)
    loader = torch_geometric.loader.NeighborLoader(
        data, is_sorted=True, num_workers=workers, persistent_workers=workers > 0, **options
    )
    extension = "pyg-lib" if WITH_PYG_LIB else "torch-sparse"
    return loader, f"PyG's loader on {extension} with {workers} workers"


def loop_epoch(graph: CompressedData, kind: Any, loader: Any, device: torch.device) -> float:
    """Seconds for a loop over that kind of model, trimmed, with prefetching and fused Adam."""
    s = SETTINGS
    shape = graph.x.size(1), s.hidden, len(s.fanouts), graph.num_classes
    model = kind(*shape, dropout=s.dropout).to(device)
    optimizer = torch.optim.Adam(model.parameters(), s.lr, fused=True)

    def train(steps: int) -> float:
        start = time.perf_counter()
        batches = (batch for _, batch in zip(range(steps), loader, strict=False))
        for batch in placement.feed(batches, device):
            out = model(
                batch.x,
                batch.edge_index,
                num_sampled_nodes_per_hop=batch.num_sampled_nodes,
                num_sampled_edges_per_hop=batch.num_sampled_edges,
            )
            loss = F.cross_entropy(out[: batch.batch_size], batch.y[: batch.batch_size])
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
        return time.perf_counter() - start

    train(_WARM_UP_STEPS)
    return train(len(loader))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the graph's size")
    parser.add_argument("--runs", type=int, default=2, help="timed runs for each precision")
    parser.add_argument("--no-tests", action="store_true", help="go straight to the benchmark")
    args, start = parser.parse_args(), time.perf_counter()
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    try:
        world = World.join(args.device)
    except ValueError as error:
        parser.error(str(error))
    device, judged = world.device, world.device.type == "cuda" and args.scale == 1

    def say(name: str, value: str, target: str = "", met: bool = False) -> None:
        verdict = ("met" if met else "MISSED") if judged else "not judged"
        print(f"{name:<32}{value:<20}{target and f'{target}: {verdict}'}".rstrip(), flush=True)

    if args.no_tests:
        graph, tests = products(args.scale), "not run"
    else:
        with tests_running() as outcome:
            graph, tests = products(args.scale), outcome()
    print(f"\n{hardware(world)}; {', '.join(f'{k} {v}' for k, v in versions().items())}")
    print(f"Synthetic products-shaped graph: {graph.num_nodes:,} nodes, {graph.num_edges:,} edges")
    say("Tests that need a GPU", tests)
    in_use = [group for group in get_args(Group) if runs_triton(device, group)]
    say("Triton kernels in use", ", ".join(in_use) or "none")

    reports, epochs = {}, {}
    for precision, limit in EPOCH_SECONDS.items():
        settings = replace(SETTINGS, precision=precision)  # type: ignore[arg-type]
        report = reports[precision] = ours(graph, settings, device, args.runs + 1)
        epochs[precision] = later_epoch(graph, settings, device)
        say(f"{precision}: first epoch", f"{seconds(report, 'training'):.3f} s")
        for name, taken, most in (
            (f"epoch of {report.records[0].steps} steps", epochs[precision], limit),
            ("exact inference", seconds(report, "inference"), INFERENCE_SECONDS),
        ):
            say(f"{precision}: {name}", f"{taken:.3f} s", f"at most {most} s", taken <= most)
        say(f"{precision}: validation accuracy", percent(report.valid))

    own_loop = loop_epoch(graph, partial(SAGENet, head=False), our_loader(graph, device)[0], device)
    say("float32: SAGENet in a loop", f"{own_loop:.3f} s")
    for fed, new_loader, least in (
        ("from the host", host_loader, SPEED_UP),
        ("from our loader", partial(our_loader, device=device), 1),
    ):
        loader, name = new_loader(graph)
        theirs = loop_epoch(graph, GraphSAGE, loader, device)
        del loader
        ratio = theirs / epochs["float32"]
        say(f"PyG {fed}: epoch", f"{theirs:.3f} s")
        print(f"  (GraphSAGE in float32, fed by {name})")
        say(
            "float32: the trainer's speed-up", f"{ratio:.1f}×", f"at least {least}×", ratio >= least
        )
    # With the same loop and the same loader, this compares the models alone.
    say("float32: SAGENet's speed-up", f"{theirs / own_loop:.1f}×")

    # Noise is three standard deviations: between seeds, or of a share of the validation nodes.
    scores, cpu = reports["float32"].valid, ours(graph, SETTINGS, torch.device("cpu"), 1).valid[0]
    mean = statistics.mean(scores)
    noise = 3 * max(spread(scores), (mean * (1 - mean) / int(graph.val_mask.sum())) ** 0.5)
    target = f"within {100 * noise:.2f} points of float32"
    say("CPU: validation accuracy", percent([cpu]), target, abs(cpu - mean) <= noise)
    say("All of this", f"{time.perf_counter() - start:.0f} s")
    if tests.startswith(("FAILED", "STOPPED")):
        sys.exit(1)


if __name__ == "__main__":
    main()
