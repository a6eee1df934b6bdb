"""pyg_sage against PyG + pyg-lib, DGL and GraphBolt on the CPU, on synthetic graphs. Needs Linux.

    python experiments/benchmarks/cpu.py --install
    python experiments/benchmarks/cpu.py --only batch step --allocators tuned --scale 0.1
    python experiments/benchmarks/cpu.py --baseline ../older-checkout

Every side has its own process and environment, and all get the same graph, seeds, model, fan-outs
and threads. The peers get their edges already sorted, except where building a loader is the work.
Peak memory is the whole process's, graph included.
"""

import os
import platform
import re
import sys
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import tyro

sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from experiments.benchmarks.cases import CASES, OURS, SIDES, against_baseline, select
from experiments.benchmarks.contest import Contest, Failure
from experiments.benchmarks.environments import interpreter
from experiments.benchmarks.report import Results


@dataclass(frozen=True)
class Options:
    only: tuple[str, ...] = ("main", "wide", "typed")
    """The cases to run, by name or group; see cases.py. Empty reports what the JSON holds."""
    allocators: tuple[Literal["default", "tuned"], ...] = ("default", "tuned")
    """glibc's allocator as it comes, or told to keep freed memory; the same on both sides."""
    scale: float = 1.0
    """Multiplies every graph's size."""
    threads: int = len(os.sched_getaffinity(0))
    """Each side's threads."""
    baseline: Path | None = None
    """Another checkout of pyg_sage, to be the only rival. It runs in this environment."""
    pyg_python: Path | None = None
    """A Python with PyG, pyg-lib and torch-sparse."""
    dgl_python: Path | None = None
    """A Python with DGL and GraphBolt."""
    install: bool = False
    """Whether to create the environments that are neither given nor made yet."""
    folder: Path = Path("build/benchmarks")
    """Where graphs (10 GB at scale 1), environments and results are kept."""
    json: Path | None = None
    """The results, merged with those already there. The default is in the folder."""
    chart: Path | None = None
    """The chart. The default is a PNG beside the JSON."""


def _processor() -> str:
    """Its name, and the widest instruction set that torch's products can use on it."""
    info = Path("/proc/cpuinfo").read_text()
    name = next(iter(re.findall(r"model name\s*: (.*)", info)), platform.machine())
    sets = {"avx512f": "AVX-512", "avx2": "AVX2", "sve": "SVE", "asimd": "NEON"}
    found = next((sets[flag] for flag in sets if flag in info.split()), "no AVX2")
    return f"{name} with {found}"


def main(options: Options) -> None:
    if options.threads < 1 or not options.scale > 0:
        raise ValueError("--threads and --scale must be above 0")
    folder = options.folder.resolve()
    cases = [replace(case, graph=case.graph.scaled(options.scale)) for case in select(options.only)]
    setup = {"scale": options.scale, "threads": options.threads, "cpu": _processor()}
    known, baseline = list(CASES.values()), options.baseline and options.baseline.resolve()
    if baseline:
        if not (baseline / "pyg_sage" / "__init__.py").is_file():
            raise ValueError(f"--baseline: there is no pyg_sage package in {baseline}")
        cases, known = against_baseline(cases), against_baseline(known)
        if options.only and not cases:
            raise ValueError("against a baseline, these cases are the same as 'step': choose that")
        setup["baseline"] = str(baseline)
    path = options.json or folder / ("baseline.json" if baseline else "cpu.json")
    results = Results(path, setup, known)

    needed = {SIDES[rival.side][1] for case in cases for rival in case.rivals}
    pythons = {OURS: Path(sys.executable)} | {
        name: interpreter(name, given, folder / "environments", options.install)
        for name, given in (("pyg", options.pyg_python), ("dgl", options.dgl_python))
        if name in needed
    }
    for allocator in options.allocators:
        contest = Contest(pythons, folder / "graphs", options.threads, allocator, baseline)
        for row in contest.run(cases):
            now = datetime.now(UTC)
            results.add(row := row | {"date": now.isoformat(timespec="seconds")})
            outcome = row.get("failure") or f"{row['ratio']:.2f}×"
            print(f"{now:%X} {allocator} {row['case']}, {row['rival']}: {outcome}", file=sys.stderr)
    print(results.markdown(), "", *results.verdicts(), sep="\n")
    results.draw(options.chart or results.path.with_suffix(".png"))


if __name__ == "__main__":
    try:
        main(tyro.cli(Options, description=__doc__))
    except (ValueError, Failure) as error:
        sys.exit(f"error: {error}")
