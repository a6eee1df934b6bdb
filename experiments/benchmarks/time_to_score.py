"""The time that `train_nodes` and DGL take to the accuracy of DGL's usual recipe. Needs Linux.

    python experiments/benchmarks/time_to_score.py --install
    python experiments/benchmarks/time_to_score.py --graph computers.npz --epochs 50

The usual recipe sets the target. Both sides then get the same search for the recipe that reaches it
soonest, and that one is timed on other seeds. Each stage is kept in a JSON file, and done once.
"""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from math import inf, sqrt
from pathlib import Path
from statistics import median
from typing import Any, Literal

import numpy as np
import scipy.sparse
import tyro

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from experiments.benchmarks.cases import OURS, SIDES
from experiments.benchmarks.contest import Contest, Failure, Worker
from experiments.benchmarks.environments import interpreter
from experiments.benchmarks.recipes import ARRAYS, Curve, Race, Recipe, search, seconds_to
from pyg_sage.datasets import synthetic_graph
from pyg_sage.files import atomic_path

Stage = Literal["usual", "search", "final"]
_WARM_UP_SCALE = 0.002
_DEPENDS_ON = {
    "usual": (),
    "search": ("sweeps", "search_scale"),
    "final": ("sweeps", "search_scale", "runs"),
}


@dataclass(frozen=True)
class Options:
    graph: Path | None = None
    """In place of the products-shaped graph, an .npz file with `edges` [2, E] (each link once),
    `y`, the ids `train` and `val`, and CSR features in `x_data`, `x_indices` and `x_indptr`."""
    scale: float = 1.0
    """The products-shaped graph's size."""
    search_scale: float = 0.05
    """Its size in the search."""
    epochs: int = 10
    """The usual recipe's epochs, and the most of any other."""
    target: float | None = None
    """An accuracy to reach in place of the usual recipe's, which is then not run."""
    sweeps: int = 1
    """How often the search goes through all the fields of a recipe."""
    runs: int = 3
    """The runs of each side's best recipe, of which the median counts."""
    stages: tuple[Stage, ...] = ("usual", "search", "final")
    """The stages to carry out, unless they are done. Each needs those before it."""
    threads: int = len(os.sched_getaffinity(0))
    """Each side's threads. The search has one."""
    dgl_python: Path | None = None
    """A Python with DGL."""
    install: bool = False
    """Whether to create DGL's environment, if it is neither given nor made yet."""
    folder: Path = Path("build/benchmarks")
    """Where graphs, environments and results are kept."""


def _synthetic(scale: float) -> list[Any]:
    data = synthetic_graph("products", scale)
    parts = (mask.nonzero()[:, 0] for mask in (data.train_mask, data.val_mask))
    return [data.x, data.edge_index, data.y, *parts]


def _from_file(path: Path) -> list[Any]:
    with np.load(path) as file:
        x = scipy.sparse.csr_array((file["x_data"], file["x_indices"], file["x_indptr"]))
        ids = np.hstack([file["edges"], file["edges"][::-1]]), file["y"], file["train"], file["val"]
    return [x.toarray().astype(np.float32), *(values.astype(np.int64) for values in ids)]


def graph_folder(root: Path, source: Path | float) -> Path:
    """Where every environment can read a file's graph, or the products-shaped one of a scale."""
    parts = source.resolve().parts[-2:] if isinstance(source, Path) else ("products", f"{source:g}")
    if not (folder := root / "races" / "-".join(parts)).exists():
        values = _from_file(source) if isinstance(source, Path) else _synthetic(source)
        with atomic_path(folder) as new:
            new.mkdir()
            for key, value in zip(ARRAYS, values, strict=True):
                np.save(new / key, np.asarray(value))
    return folder


def target_of(curve: Curve, exact: float, num_valid: int) -> tuple[float, float]:
    """The accuracy to reach, and the usual recipe's time. Both are chosen in DGL's favour.

    A sample understates a model, so all neighbours' score counts if it is higher. The best epoch of
    a plateau comes late by chance, so the clock stops within a standard error of it.
    """
    best = max(accuracy for _, accuracy in curve)
    return max(best, exact), seconds_to(best - sqrt(best * (1 - best) / num_valid), curve)


class Benchmark:
    def __init__(self, options: Options) -> None:
        self.options, self.root = options, options.folder.resolve()
        self.graph = graph_folder(self.root, options.graph or options.scale)
        setup = f"{options.epochs}-epochs-{options.threads}-threads"
        setup += f"-to-{options.target:g}" if options.target else ""
        self.path = self.graph.with_name(f"{self.graph.name}-{setup}.json")
        self.found: dict[str, Any] = json.loads(self.path.read_text()) if self.path.exists() else {}

    def carry_out(self, stage: Stage) -> None:
        if stage == "usual" and self.options.target:
            return
        for side in ("dgl",) if stage == "usual" else (OURS, "dgl"):
            if (key := self.key(stage, side)) not in self.found:
                self.found[key] = getattr(self, stage)(side)
                self.path.write_text(json.dumps(self.found, indent=1))

    def key(self, stage: Stage, side: str) -> str:
        """It names the options that the stage depends on, so that others have it done anew."""
        options = (f"{name}={getattr(self.options, name)}" for name in _DEPENDS_ON[stage])
        return " ".join([stage, side, *options])

    def earlier(self, stage: Stage, side: str) -> Any:
        if (key := self.key(stage, side)) not in self.found:
            raise ValueError(f"the stage {stage!r} has to come first")
        return self.found[key]

    @property
    def target(self) -> float:
        return self.options.target or self.earlier("usual", "dgl")["target"]

    @contextmanager
    def worker(self, side: str, threads: int) -> Iterator[Worker]:
        """One under the tuned allocator, whose libraries and kernels a tiny graph has loaded."""
        python, options = Path(sys.executable), self.options
        if side != OURS:
            environments = self.root / "environments"
            python = interpreter(side, options.dgl_python, environments, options.install)
        worker = Worker(python, side, self.root, Contest({}, self.root, threads, "tuned").env)
        try:
            for recipe in Recipe((5, 5)), Recipe((5, -1)):
                worker.ask("race", side, Race(graph_folder(self.root, _WARM_UP_SCALE), recipe, 3))
            yield worker
        finally:
            worker.close()

    def usual(self, side: str) -> dict[str, Any]:
        with self.worker(side, self.options.threads) as worker:
            curve, exact = worker.ask("race", side, Race(self.graph, Recipe(), self.options.epochs))
        target, seconds = target_of(curve, exact, len(np.load(self.graph / "val.npy")))
        return {"target": target, "seconds": seconds, "exact": exact, "curve": curve}

    def search(self, side: str) -> list[dict[str, Any]]:
        options, target = self.options, self.target
        graph = graph_folder(self.root, options.graph or options.search_scale)
        trials = []
        with self.worker(side, 1) as worker:

            def seconds_of(recipe: Recipe, limit: float) -> float:
                race = Race(graph, recipe, options.epochs, 0, target, limit)
                return seconds_to(race.target, worker.ask("race", side, race)[0])

            for recipe, seconds in search(seconds_of, side, options.sweeps):
                print(f"{side} {recipe}: {seconds:.2f} s", file=sys.stderr)
                trials.append({"recipe": asdict(recipe), "seconds": seconds})
        return trials

    def final(self, side: str) -> dict[str, Any]:
        options, target = self.options, self.target
        fields = min(self.earlier("search", side), key=lambda trial: trial["seconds"])["recipe"]
        recipe = Recipe(**fields | {"fanouts": tuple(fields["fanouts"])})
        race = Race(self.graph, recipe, options.epochs, target=target)
        with self.worker(side, options.threads) as worker:
            races = (replace(race, seed=seed + 1) for seed in range(options.runs))
            curves = [worker.ask("race", side, one)[0] for one in races]
        seconds = median(seconds_to(race.target, curve) for curve in curves)
        return {"recipe": fields, "seconds": seconds, "curves": curves}

    def lines(self) -> Iterator[str]:
        if usual := self.found.get(self.key("usual", "dgl")):
            yield f"DGL's usual recipe: {usual['target']:.2%} in {usual['seconds']:.4g} s"
        for side in "dgl", OURS:
            if final := self.found.get(self.key("final", side)):
                name, seconds = SIDES[side][0], final["seconds"]
                time = "not reached" if seconds == inf else f"{seconds:.4g} s"
                yield f"{name}, searched: {time} with {json.dumps(final['recipe'])}"


def main(options: Options) -> None:
    if min(options.epochs, options.sweeps, options.runs, options.threads) < 1:
        raise ValueError("--epochs, --sweeps, --runs and --threads must be at least 1")
    if options.target is not None and not 0 < options.target <= 1:
        raise ValueError(f"--target must be an accuracy above 0 and up to 1, not {options.target}")
    benchmark = Benchmark(options)
    for stage in options.stages:
        benchmark.carry_out(stage)
    print(*benchmark.lines(), f"The curves and trials are in {benchmark.path}", sep="\n")


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, description=__doc__))
    except (OSError, KeyError, ValueError, Failure) as error:
        sys.exit(f"error: {error}")
