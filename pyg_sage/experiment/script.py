"""What the scripts in experiments/ share: flags, runs, output, plots and saved results."""

import argparse
import hashlib
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import tyro
from torch_geometric.data import Data

from pyg_sage.datasets import CLASS_NAMES, cora, planetoid, split_edges
from pyg_sage.files import atomic_path, data_root
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.saved import check_destination, save_model
from pyg_sage.training.report import Report, write_json
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.train import train_links, train_nodes

Recipes = Mapping[str, Settings]


@dataclass(frozen=True)
class Flags(Execution):
    """The flags of every experiment, beside those of its `Settings`."""

    runs: int = 1
    """The number of runs, with seeds from 0."""
    root: Path | None = None
    """The folder of datasets: $PYG_SAGE_DATA by default, else the user's cache folder."""
    json: Path | None = None
    """A file for the scores, settings and versions."""
    plot: Path | None = None
    """A folder for learning curves, a confusion matrix and a map of the embeddings."""
    save: Path | None = None
    """A new folder for the model of the run with the best validation score."""
    embeddings: Path | None = None
    """A .npy file for that model's embeddings, one row a node."""


@dataclass(frozen=True)
class CoraFlags(Flags):
    split: Literal["random", "public"] = "random"
    """random: the packaged Cora, split by each run's seed. public: Planetoid's files and split."""


@dataclass(frozen=True)
class Source:
    """A dataset as an experiment runs on it."""

    name: str
    split: str  #: Says how it is split.
    load: Callable[[int], Any]  #: From a run's seed to its `Data` or `LinkData`.
    class_names: tuple[str, ...] | None = None
    metric: str | Metric | None = None


def cora_source(flags: CoraFlags) -> Source:
    if flags.split == "public":
        return planetoid_source("Cora", flags)
    split = "random (each run's seed draws 20 labels a class, 500 validation and 1,000 test nodes)"
    return Source("Cora", split, cora, tuple(CLASS_NAMES))


def planetoid_source(name: str, flags: Flags) -> Source:
    data = planetoid(name, flags.root)
    return Source(name, "public (Planetoid's)", lambda _: data)


def edge_split(source: Source) -> Source:
    """The source with its undirected edges split for link prediction."""
    split = "undirected edges 85/5/10 by each run's seed"
    return replace(source, split=split, load=lambda seed: split_edges(source.load(seed), seed=seed))


F = TypeVar("F", bound=Flags)


@contextmanager
def command_line(recipes: Recipes, defaults: F) -> Iterator[tuple[F, Settings]]:
    """Parses a script's flags over the chosen recipe, the first by default.

    Within the block, an error that the user can mend ends the script with one line.
    """
    early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    early.add_argument("--recipe", choices=list(recipes), default=next(iter(recipes)))
    chosen, rest = early.parse_known_args()

    def script(
        flags: Annotated[type(defaults), tyro.conf.arg(name="")] = defaults,  # type: ignore[valid-type]
        settings: Annotated[Settings, tyro.conf.arg(name="")] = recipes[chosen.recipe],
    ) -> Any:
        return flags, settings

    about = f"{sys.modules['__main__'].__doc__ or ''}\n\n--recipe {{{','.join(recipes)}}}"
    try:
        flags, settings = tyro.cli(script, args=rest, description=f"{about} sets the defaults.")
        if flags.save is not None:
            check_destination(flags.save, overwrite=False, how="remove it")
        for path in flags.json, flags.embeddings:
            if path is not None and path.is_dir():
                raise ValueError(f"{path} is a folder: name a file")
        yield flags, settings
    except (ValueError, OSError) as error:
        raise SystemExit(f"error: {error}") from None
    except KeyboardInterrupt:
        raise SystemExit(130) from None


def run_options(source: Source, flags: Flags, settings: Settings, keep: bool) -> dict[str, Any]:
    """The trainer's arguments. With `keep` or `--resume`, checkpoints default to under the root."""
    if flags.checkpoint is None and (keep or flags.resume):
        digest = hashlib.sha256(repr((source.name, source.split, settings)).encode()).hexdigest()
        folder = f"{source.name.split()[0]}-{digest[:12]}"
        flags = replace(flags, checkpoint=data_root(flags.root) / "checkpoints" / folder)
    return {"runs": flags.runs, "execution": flags}


def classify(source: Source, settings: Settings, **options: Any) -> Report:
    """Node classification."""
    return train_nodes(source.load, settings, metric=source.metric, **options)


def predict_links(source: Source, settings: Settings, **options: Any) -> Report:
    """Link prediction, on a source that loads `LinkData`."""
    return train_links(source.load, settings, metric=source.metric, **options)


def embed_and_probe(source: Source, settings: Settings, **options: Any) -> Report:
    """Training without labels, then a logistic regression on the frozen embeddings."""
    from pyg_sage.experiment.probe import linear_probe

    report = train_links(source.load, settings, **options)
    for model, record in zip(report.models, report.records, strict=True):
        data = source.load(record.seed)
        valid, test = linear_probe(model.embed(data), Labels.of(data, data.num_nodes, record.seed))
        record.valid = {"accuracy": valid, "held_out_edge_roc_auc": record.valid[report.metric]}
        record.test = {"accuracy": test}
    report.metric = "accuracy"
    return report


@dataclass(frozen=True)
class Experiment:
    """A script: its recipes (the first is the default), its dataset and its method."""

    recipes: Recipes
    source: Callable[[Any], Source]  #: From the flags.
    method: Callable[..., Report] = classify
    flags: Flags = field(default_factory=Flags)

    def main(self) -> None:
        with command_line(self.recipes, self.flags) as (flags, settings):
            source = self.source(flags)
            options = run_options(source, flags, settings, keep=False)
            publish(self.method(source, settings, **options), source, flags)


def publish(report: Report, source: Source, flags: Flags, **more: Any) -> Report:
    """Prints the results and writes what the flags ask for, in the leading process alone."""
    if not report.world.is_main:
        return report
    print(f"{source.name}, split: {source.split}\n{report}")
    if flags.save is not None:  # First, since the other outputs may go into its folder.
        save_model(report.model, flags.save)
    if flags.json is not None:
        content = {"dataset": source.name, "split": source.split} | report.to_dict() | more
        write_json(content, flags.json)
    if flags.embeddings is None and flags.plot is None:
        return report
    data = source.load(report.best.seed)
    data = data if isinstance(data, Data) else data.data
    if flags.embeddings is not None:
        with atomic_path(flags.embeddings) as new, new.open("wb") as file:
            np.save(file, report.model.embed(data).cpu().numpy())
    if flags.plot is not None:
        from pyg_sage.training.plots import write_plots

        files = write_plots(report, data, flags.plot, source.class_names, source.name)
        print("Plots:", *files)
    return report
