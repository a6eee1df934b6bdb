"""The benchmark's results as JSON, as a Markdown table and as a chart."""

import json
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import Any

from experiments.benchmarks.cases import ALLOCATORS, Case, Rival
from experiments.benchmarks.contest import Row

_COLUMNS = "Work", "Against", "pyg_sage", "Rival", "Ratio", "Peak GiB, ours / rival"


class Results:
    """The rows in a JSON file. A new row replaces the old one whole, both sides' times with it."""

    def __init__(self, path: Path, setup: dict[str, Any], cases: list[Case]) -> None:
        self.path, self.setup, self.cases = path, setup, cases
        saved: Row = json.loads(path.read_text()) if path.exists() else {"setup": setup, "rows": []}
        if saved.get("setup") != setup:
            raise ValueError(f"{path} was measured with {saved.get('setup')}: pass another --json")
        self.rows = {(row["case"], row["rival"], row["allocator"]): row for row in saved["rows"]}

    def add(self, row: Row) -> None:
        """Adds the medians and how many times faster we are, and saves the file."""
        for side in (row["ours"], row["theirs"]):
            if seconds := side["seconds"]:
                side["median"] = median(seconds)
                side["seconds"] = [float(f"{value:.4g}") for value in seconds]
        if "failure" not in row:
            row["ratio"] = row["theirs"]["median"] / row["ours"]["median"]
        self.rows[row["case"], row["rival"], row["allocator"]] = row
        new = self.path.with_name(f"{self.path.name}.new")
        new.parent.mkdir(parents=True, exist_ok=True)
        new.write_text(json.dumps({"setup": self.setup, "rows": list(self.rows.values())}))
        new.replace(self.path)

    def _under(self, allocator: str) -> list[tuple[Case, Rival, Row]]:
        return [
            (case, rival, row)
            for case in self.cases
            for rival in case.rivals
            if (row := self.rows.get((case.name, rival.label, allocator)))
        ]

    def _caption(self) -> str:
        return "Synthetic graphs at scale {scale:g}, {threads} threads, {cpu}".format(**self.setup)

    def markdown(self) -> str:
        lines = [f"{self._caption()}. Median times; ratios are the rival's time over ours."]
        for allocator in ALLOCATORS:
            if found := self._under(allocator):
                table = [_COLUMNS, ("---",) * len(_COLUMNS), *(_cells(*each) for each in found)]
                lines += ["", f"With the {allocator} allocator on both sides:", ""]
                lines += [f"| {' | '.join(cells)} |" for cells in table]
        if differences := [row["difference"] for row in self.rows.values() if "difference" in row]:
            most = f"{max(differences):.1e}"
            lines += ["", f"From the same weights, same-layer outputs differ by at most {most}."]
        sides = [row[side] for row in self.rows.values() for side in ("ours", "theirs")]
        used = {", ".join(map(" ".join, s["versions"].items())) for s in sides if "versions" in s}
        lines += ["", "Versions:", "", *sorted(f"- {each}" for each in used)] if used else []
        return "\n".join(lines)

    def verdicts(self) -> list[str]:
        """A line for each target. The table and the chart hold only what was measured."""
        return [
            f"{'met' if met else 'MISSED'}: {case.name}, {rival.label}, {allocator}: {text}"
            for allocator in ALLOCATORS
            for case, rival, row in self._under(allocator)
            for met, text in _judge(rival, row)
        ]

    def draw(self, path: Path) -> None:
        """Each ratio as a bar from 1."""
        from matplotlib.figure import Figure  # Imported late, to leave the workers the memory.

        measured = {key[:2] for key, row in self.rows.items() if "ratio" in row}
        pairs = [(c, r) for c in self.cases for r in c.rivals if (c.name, r.label) in measured]
        if not pairs:
            return
        figure = Figure(figsize=(11, 1.5 + 0.3 * len(pairs)), layout="constrained")
        axes = figure.subplots()
        for allocator, shift in zip(ALLOCATORS, (-0.2, 0.2), strict=True):
            if found := [each for each in self._under(allocator) if "ratio" in each[2]]:
                places = [pairs.index((case, rival)) + shift for case, rival, _ in found]
                ratios = [row["ratio"] for *_, row in found]
                label = f"{allocator} allocator"
                bars = axes.barh(places, [r - 1 for r in ratios], 0.4, 1, label=label)
                axes.bar_label(bars, [f"{r:.2f}×" for r in ratios], padding=2, fontsize=7)
        axes.set_yticks(range(len(pairs)), [f"{c.title}: {r.label}" for c, r in pairs], fontsize=8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}×")
        axes.use_sticky_edges = False
        axes.margins(x=0.1)
        axes.set(ylim=(len(pairs) - 0.4, -0.6), xlabel="The rival's time over pyg_sage's")
        figure.suptitle(self._caption())
        figure.legend(loc="outside lower center", ncols=2)
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path, dpi=110)


def _time(side: Row) -> str:
    if (seconds := side.get("median")) is None:
        return ""
    return f"{seconds:.2f} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def _cells(case: Case, rival: Rival, row: Row) -> tuple[str, ...]:
    ours, theirs = row["ours"], row["theirs"]
    peaks = [f"{s['peak_bytes'] / 2**30:.2f}" if "peak_bytes" in s else "–" for s in (ours, theirs)]
    start = case.title, rival.label, _time(ours)
    if "failure" in row:
        return *start, row["failure"].splitlines()[0], "", " / ".join(peaks)
    ratio = row["ratio"]
    shown = f"ours takes {1 / ratio:.2f}×" if rival.side == "floor" else f"{ratio:.2f}×"
    return *start, _time(theirs), shown, " / ".join(peaks)


def _judge(rival: Rival, row: Row) -> Iterator[tuple[bool, str]]:
    """For each of a row's targets, whether it is met, and the figure beside it."""
    if "failure" in row:
        yield False, "not measured"
        return
    if rival.target and rival.target_allocator in (None, row["allocator"]):
        ratio = row["ratio"]
        yield ratio >= rival.target, f"{ratio:.2f}× as fast, target {rival.target:.3g}×"
    if rival.memory:
        memory = row["ours"]["peak_bytes"] / row["theirs"]["peak_bytes"]
        yield memory <= rival.memory, f"{memory:.0%} of its memory, target {rival.memory:.0%}"
