"""Experiments on the Open Graph Benchmark, by its leaderboards' rules."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from pyg_sage.datasets import ogb_evaluator, ogb_links, ogb_nodes
from pyg_sage.experiment.script import Experiment, classify, predict_links
from pyg_sage.experiment.sources import Flags, Source
from pyg_sage.graph.transforms import with_pairs
from pyg_sage.training import Report, Settings
from pyg_sage.training.baselines.links import link_baselines
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.links import Links
from pyg_sage.training.tasks.link_scores import HeldOut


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
    estimate: bool = True
    """Whether to say how long all the runs will take, after the first steps."""


@dataclass(frozen=True)
class CollabFlags(OgbFlags):
    validation_edges: bool = False
    """Whether the test is scored with the validation edges in the graph, as OGB allows here."""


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


def ogb_experiment(name: str, recipes: Mapping[str, Settings]) -> Experiment:
    """The recipes on a dataset of `ogb_nodes` or `ogb_links`."""
    load, method = (ogb_nodes, classify) if name.startswith("ogbn") else (ogb_links, predict_links)

    def source(flags: OgbFlags) -> Source:
        data = load(name, flags.root, flags.synthetic, flags.scale, flags.half)
        label, split = name, "official"
        if flags.synthetic:
            label, split = f"synthetic-{name} (scale {flags.scale:g}; not OGB's data)", "synthetic"
        if flags.half:
            label += " with 16-bit features"
        return Source(label, split, lambda _: data, metric=ogb_metric(name))

    flags = OgbFlags()
    if name == "ogbl-collab":
        flags, method = CollabFlags(), _predict_collaborations
    return Experiment(recipes, source, method, flags, keep_checkpoints=True, epilogue=_entry)


def _predict_collaborations(
    source: Source, settings: Settings, runs: int, execution: Any
) -> Report:
    """With `validation_edges`, the finished models take the test again, on the larger graph."""
    if not execution.validation_edges:
        return predict_links(source, settings, runs, execution)
    report = predict_links(source, settings, runs, replace(execution, baselines=False))
    links = source.load(0)
    graph = with_pairs(compress(links.data), links.valid.pos)
    valid = HeldOut("valid", links.valid, Links(links.data))
    test = HeldOut("test", links.test, Links(graph))
    baselines = link_baselines(valid, test, report.metrics[0]) if execution.baselines else {}
    for model, record in zip(report.models, report.records, strict=True):
        scorer = model.scorer(model.embed(graph, "same"), test.links)
        record.test, record.baselines = test.scores(scorer, report.metrics), baselines
    report.notes.append("The test was scored with the validation edges in the graph.")
    return report


def _entry(report: Report, source: Source, flags: OgbFlags, loading: float) -> dict[str, Any]:
    """Prints what a submission asks for."""
    found, seconds = report.to_dict(), {"loading": loading}
    for part in report.records[0].seconds:
        seconds[part] = sum(record.seconds[part] for record in report.records)
    with_edges = isinstance(flags, CollabFlags) and flags.validation_edges
    cells = {
        "Dataset": source.name,
        "Method": "GraphSAGE (pyg_sage)" + ", validation edges as input" * with_edges,
        "Ext. data": "No",
        f"Test {found['metric']}": f"{found['test_mean']:.4f} ± {found['test_std']:.4f}",
        f"Validation {found['metric']}": f"{found['valid_mean']:.4f} ± {found['valid_std']:.4f}",
        "Runs": str(len(found["test"])),
        "#Params": f"{found['parameters']:,}",
        "Hardware": found["hardware"],
    }
    table = [f"| {' | '.join(row)} |" for row in (cells, ["---"] * len(cells), cells.values())]
    version = found["versions"]["ogb"]
    print(f"ogb {version}; {found['parameters']:,} parameters; {found['hardware']}")
    print("Settings:", ", ".join(f"{k}={v}" for k, v in found["settings"].items()))
    print("Seconds:", ", ".join(f"{k} {v:.1f}" for k, v in seconds.items()))
    print("", *table, sep="\n")
    more = {"synthetic": flags.synthetic, "ogb_version": version, "seconds": seconds}
    return more | {"validation_edges": with_edges, "leaderboard_row": table[-1]}
