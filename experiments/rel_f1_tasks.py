"""The rows of RelBench's three Formula 1 tasks, from Ergast's tables."""

from pathlib import Path

import pandas as pd

VALIDATION, TEST = pd.Timestamp("2005-01-01"), pd.Timestamp("2010-01-01")
MAX_WINDOWS = 40  # For validation, and for the test.


def task_rows(task: str, folder: Path) -> pd.DataFrame:
    """A row for each date and each driver who takes part in the window that follows it."""
    races = pd.read_csv(folder / "races.csv", index_col="raceId", na_values=r"\N")
    starts = pd.to_datetime(races.date + " " + races.time.fillna("00:00:00"))
    events = pd.read_csv(folder / ("qualifying.csv" if task == "driver-top3" else "results.csv"))
    events["at"] = events.raceId.map(starts)
    if task == "driver-top3":
        events["at"] -= pd.Timedelta(days=1)
        events["target"], summary, days = (events.position <= 3).astype(int), "max", 30
    elif task == "driver-dnf":
        events["target"], summary, days = (events.statusId != 1).astype(int), "max", 30
    else:
        events["target"], summary, days = events.positionOrder, "mean", 60
    window = pd.Timedelta(days=days)
    dates = {
        "train": pd.date_range(VALIDATION - window, starts.min(), freq=-window),
        "val": pd.date_range(VALIDATION, TEST - window, freq=window)[:MAX_WINDOWS],
        "test": pd.date_range(TEST, starts.max() - window, freq=window)[:MAX_WINDOWS],
    }
    parts = []
    for split, begins in dates.items():
        windows = pd.IntervalIndex.from_arrays(begins, begins + window, closed="right")
        ahead = events.assign(window=windows.get_indexer(events["at"])).query("window >= 0")
        rows = ahead.groupby(["window", "driverId"]).target.agg(summary).reset_index()
        parts.append(rows.assign(date=begins[rows.pop("window")], split=split))
    return pd.concat(parts, ignore_index=True)
