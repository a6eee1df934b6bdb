"""Searches an experiment's settings by validation score. It never shows a test score.

    python experiments/search.py cora --split public --runs 4 hidden=64 hidden=256,lr=0.003

Each NAME=VALUE[,NAME=VALUE...] is a change to try, with fan-outs written as fanouts=10/5. A change
that raises the mean validation score is kept for the later ones. With --each, every change is
tried on the recipe alone, which shows what an option adds. Other flags are the experiment's own.
"""

import re
import runpy
import statistics
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from pyg_sage.experiment import describe
from pyg_sage.training import Settings
from pyg_sage.training.metrics import percent


def changed(settings: Settings, change: str) -> Settings:
    fields, values = asdict(settings), dict[str, Any]()
    for name, _, text in (item.partition("=") for item in change.split(",")):
        if name not in fields:
            raise ValueError(f"there is no setting {name!r}")
        if name == "fanouts":
            values[name] = tuple(map(int, text.split("/")))
        elif isinstance(fields[name], bool):
            values[name] = text.lower() in ("1", "true")
        else:
            values[name] = type(fields[name])(text)
    return replace(settings, **values)


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        raise SystemExit(__doc__)
    script = Path(__file__).with_name(f"{Path(sys.argv.pop(1)).stem}.py")
    experiment = runpy.run_path(str(script)).get("EXPERIMENT") if script.is_file() else None
    if experiment is None:
        raise SystemExit(f"error: {script.name} is not an experiment")
    changes = [word for word in sys.argv[1:] if re.match(r"\w+=", word)]
    greedy = "--each" not in sys.argv
    sys.argv = [word for word in sys.argv if word not in (*changes, "--each")]
    with experiment.command_line() as (flags, best):
        source, execution = experiment.source(flags), replace(flags, progress=False)
        print(f"{source.name}, split: {source.split}", file=sys.stderr)

        def score(name: str, settings: Settings) -> float:
            start = time.process_time()
            report = experiment.method(source, settings, runs=flags.runs, execution=execution)
            valid, seconds = report.valid, (time.process_time() - start) / flags.runs
            if name == "the recipe":
                print(describe(report.model), file=sys.stderr)
            print(f"{percent(valid):>15}  {seconds:5.1f} CPU s a run  {name}", flush=True)
            return statistics.mean(valid)

        top = score("the recipe", best)
        for change in changes:
            if (found := score(change, changed(best, change))) > top and greedy:
                top, best = found, changed(best, change)
        if greedy:
            defaults = asdict(Settings())
            print("Best:", {k: v for k, v in asdict(best).items() if v != defaults[k]})


if __name__ == "__main__":
    main()
