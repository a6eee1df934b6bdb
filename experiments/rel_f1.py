"""RelBench's three tasks on Ergast's Formula 1 tables: a declaration, and one call.

ROOT/rel-f1 holds the tables as Ergast publishes them. A task's rows of driverId, date, target and
split are built from those, unless tasks/TASK.csv has them.
"""

from pathlib import Path
from typing import Any, Literal

import tyro
from rel_f1_tasks import task_rows

from pyg_sage import tables
from pyg_sage.datasets.download import reading
from pyg_sage.files import data_root
from pyg_sage.training.metrics import percent, spread

ADVICE = "Get the tables from https://github.com/TracingInsights/RaceData."
RACE_TIME = ["raceId.date", "raceId.time"]
OF_DRIVER = {"raceId": "races", "driverId": "drivers"}
OF_TEAM = {"raceId": "races", "constructorId": "constructors"}
SESSIONS = [f"{s}_{c}" for s in ("fp1", "fp2", "fp3", "quali", "sprint") for c in ("date", "time")]
TABLES: dict[str, dict[str, Any]] = {
    "circuits": {"key": "circuitId", "skip": ["url"]},
    "constructors": {"key": "constructorId", "skip": ["url"]},
    "drivers": {"key": "driverId", "skip": ["number", "url"]},
    "races": {
        "key": "raceId",
        "links": {"circuitId": "circuits"},
        "time": ["date", "time"],
        "skip": ["url", *SESSIONS],
    },
    "results": {
        "key": "resultId",
        "links": OF_DRIVER | OF_TEAM,
        "time": RACE_TIME,
        "skip": ["positionText", "time", "fastestLapTime", "fastestLapSpeed"],
    },
    "qualifying": {
        "key": "qualifyId",
        "links": OF_DRIVER | OF_TEAM,
        "time": RACE_TIME,
        "shift": "-1d",
        "skip": ["q1", "q2", "q3"],
    },
    "driver_standings": {
        "key": "driverStandingsId",
        "links": OF_DRIVER,
        "time": RACE_TIME,
        "skip": ["positionText"],
    },
    "constructor_results": {
        "key": "constructorResultsId",
        "links": OF_TEAM,
        "time": RACE_TIME,
        "skip": ["status"],
    },
    "constructor_standings": {
        "key": "constructorStandingsId",
        "links": OF_TEAM,
        "time": RACE_TIME,
        "skip": ["positionText"],
    },
}

Task = Literal["driver-dnf", "driver-top3", "driver-position"]


def declaration(task: Task, folder: Path) -> dict[str, Any]:
    """What graph.toml would hold. RelBench hides the rows after 2010 from the test rows too."""
    numbers, rows = task == "driver-position", folder / "tasks" / f"{task}.csv"
    return {
        "until": "2010-01-01",
        "skip_bad_rows": True,  # The latest races' rows lack their last columns.
        "tables": {name: {"file": folder / f"{name}.csv", **TABLES[name]} for name in TABLES},
        "target": {
            "table": "drivers",
            "file": rows if rows.exists() else task_rows(task, folder),
            "label": "target",
            "time": "date",
            "split": "split",
            "task": "regression" if numbers else "classification",
            "metric": "mae" if numbers else "roc_auc",
        },
    }


def main(
    task: Task = "driver-dnf", runs: int = 10, epochs: int | None = None, root: Path | None = None
) -> None:
    """Prints each run's scores, and their mean."""
    folder = data_root(root) / "rel-f1"
    with reading(folder, [f"{name}.csv" for name in TABLES], ADVICE):
        graph, found = declaration(task, folder), []
    for seed in range(runs):
        found.append(tables.train(graph=graph, seed=seed, epochs=epochs, quiet=seed > 0).scores)
        print(f"Run {seed}:\n{found[-1]}", flush=True)
    for part in found[0].model:
        scores = [run.model[part] for run in found]
        mean = f"{sum(scores) / runs:.3f} ± {spread(scores):.3f}"
        print(f"{task}, {part} {found[0].metric}: {percent(scores) if found[0].percent else mean}")


if __name__ == "__main__":
    tyro.cli(main, description=__doc__)
