"""Experiments on the Open Graph Benchmark, by its leaderboards' rules."""

import time
from dataclasses import dataclass, replace

from torch import Tensor

from pyg_sage.datasets import ogb_evaluator, ogb_links, ogb_nodes
from pyg_sage.experiment.script import Flags, Recipes, Source, command_line, publish, run_options
from pyg_sage.training.metrics import Metric
from pyg_sage.training.report import Report
from pyg_sage.training.train import train_links, train_nodes


@dataclass(frozen=True)
class OgbFlags(Flags):
    runs: int = 10
    """The number of runs, with seeds from 0. The leaderboards ask for 10."""
    synthetic: bool = False
    """Whether to run on a seeded synthetic graph of the dataset's size, in its place."""
    scale: float = 1.0
    """Multiplies the synthetic graph's size."""
    half: bool = False
    """Whether the store keeps features in 16 bits."""


def ogb_metric(name: str) -> Metric:
    """The dataset's own metric, computed by ogb's `Evaluator`."""
    evaluator = ogb_evaluator(name)
    key = evaluator.eval_metric

    def nodes(logits: Tensor, y: Tensor) -> float:
        return evaluator.eval({"y_pred": logits.argmax(1, True), "y_true": y[:, None]})[key]

    def links(positives: Tensor, negatives: Tensor) -> float:
        found = evaluator.eval({"y_pred_pos": positives, "y_pred_neg": negatives})
        return float(found["mrr_list"].mean()) if key == "mrr" else found[key]

    return Metric("accuracy" if key == "acc" else key, nodes if name.startswith("ogbn") else links)


def run_ogb(name: str, recipes: Recipes) -> Report:
    """Runs recipes on "ogbn-arxiv", "ogbn-products", "ogbl-collab" or "ogbl-citation2"."""
    with command_line(recipes, OgbFlags()) as (flags, settings):
        start, on_nodes = time.perf_counter(), name.startswith("ogbn")
        load, train = (ogb_nodes, train_nodes) if on_nodes else (ogb_links, train_links)
        data = load(name, flags.root, flags.synthetic, flags.scale, flags.half)
        seconds = {"loading": time.perf_counter() - start}
        source = Source(name, "official", lambda _: data)
        if flags.synthetic:
            label = f"synthetic-{name} (scale {flags.scale:g}; not OGB's data)"
            source = Source(label, "synthetic", source.load)
        if flags.half:
            source = replace(source, name=f"{source.name} with 16-bit features")
        options = run_options(source, flags, settings, keep=True)
        report = train(data, settings, metric=ogb_metric(name), **options)
        report.model.extra["dataset"] = source.name
        for part in report.records[0].seconds:
            seconds[part] = sum(record.seconds[part] for record in report.records)

        found = report.to_dict()
        table = _leaderboard_table(found, source.name)
        version = found["versions"]["ogb"]
        more = {"synthetic": flags.synthetic, "ogb_version": version, "seconds": seconds}
        publish(report, source, flags, **more, leaderboard_row=table[-1])
        if report.world.is_main:
            print(f"ogb {version}; {found['parameters']:,} parameters; {found['hardware']}")
            print("Settings:", ", ".join(f"{k}={v}" for k, v in found["settings"].items()))
            print("Seconds:", ", ".join(f"{k} {v:.1f}" for k, v in seconds.items()))
            print("", *table, sep="\n")
        return report


def _leaderboard_table(found: dict, dataset: str) -> list[str]:
    cells = {
        "Dataset": dataset,
        "Method": "GraphSAGE (pyg_sage)",
        "Ext. data": "No",
        f"Test {found['metric']}": f"{found['test_mean']:.4f} ± {found['test_std']:.4f}",
        f"Validation {found['metric']}": f"{found['valid_mean']:.4f} ± {found['valid_std']:.4f}",
        "Runs": str(len(found["test"])),
        "#Params": f"{found['parameters']:,}",
        "Hardware": found["hardware"],
    }
    return [f"| {' | '.join(row)} |" for row in (cells, ["---"] * len(cells), cells.values())]
