"""Runs a script of experiments/: its flags, training, output, plots and saved results."""

import argparse
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np
import tyro
from torch_geometric.data import Data

from pyg_sage.experiment.checkpoints import default_folder
from pyg_sage.experiment.description import describe
from pyg_sage.experiment.sources import Flags, Source
from pyg_sage.files import atomic_path, data_root
from pyg_sage.training.model.saved import check_destination, save_model
from pyg_sage.training.report import Report, write_json
from pyg_sage.training.settings import Execution, Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.train import train_links, train_nodes


def classify(source: Source, settings: Settings, runs: int, execution: Execution) -> Report:
    """Node classification."""
    return train_nodes(source.load, settings, runs=runs, metric=source.metric, execution=execution)


def predict_links(source: Source, settings: Settings, runs: int, execution: Execution) -> Report:
    """Link prediction, on a source that loads `LinkData`."""
    return train_links(
        source.load,
        settings,
        runs=runs,
        metric=source.metric,
        refit=source.refit,
        execution=execution,
    )


def embed_and_probe(source: Source, settings: Settings, runs: int, execution: Execution) -> Report:
    """Training without labels, then a logistic regression on the frozen embeddings."""
    from pyg_sage.experiment.probe import linear_probe

    report = train_links(source.load, settings, runs=runs, execution=execution)
    for model, record in zip(report.models, report.records, strict=True):
        data = source.load(record.seed)
        valid, test = linear_probe(model.embed(data), Labels.of(data, data.num_nodes, record.seed))
        record.valid = {"accuracy": valid, "held_out_edge_roc_auc": record.valid[report.metric]}
        record.test = {"accuracy": test}
        record.baselines = {}  # They predict links.
    report.metric = "accuracy"
    return report


@dataclass(frozen=True)
class Experiment:
    """A script: its recipes (the first is the default), its dataset and its method."""

    recipes: Mapping[str, Settings]
    source: Callable[[Any], Source]  #: From the flags.
    method: Callable[..., Report] = classify
    flags: Flags = field(default_factory=Flags)
    keep_checkpoints: bool = False  #: Whether to keep them though no flag asks.
    #: Prints more about a report, given the flags and the seconds of loading; returns more JSON.
    epilogue: Callable[[Report, Source, Any, float], dict[str, Any]] | None = None

    def main(self) -> None:
        """Trains as the command line says. The main process prints and writes the results."""
        with self.command_line() as (flags, settings):
            start = time.perf_counter()
            source = self.source(flags)
            loading = time.perf_counter() - start
            if not flags.checkpoint and (self.keep_checkpoints or flags.resume or flags.restart):
                root = data_root(flags.root) / "checkpoints"
                folder = default_folder(root, source.name, source.split, settings, flags.resume)
                flags = replace(flags, checkpoint=folder)
            report = self.method(source, settings, runs=flags.runs, execution=flags)
            if report.world.is_main:
                scores = str(report).replace(f"\nSplit: {report.split}", "")
                print(f"{source.name}, split: {source.split}; {report.split}")
                print(describe(report.model), scores, sep="\n")
                more = self.epilogue(report, source, flags, loading) if self.epilogue else {}
                _write(report, source, flags, more)

    @contextmanager
    def command_line(self) -> Iterator[tuple[Any, Settings]]:
        """Parses the flags. In the block, an error that the user can mend ends with one line."""
        names, defaults = list(self.recipes), self.flags
        early = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        early.add_argument("--recipe", choices=names, default=names[0])
        chosen, rest = early.parse_known_args()

        def script(
            flags: Annotated[type(defaults), tyro.conf.arg(name="")] = defaults,  # type: ignore[valid-type]
            settings: Annotated[Settings, tyro.conf.arg(name="")] = self.recipes[chosen.recipe],
        ) -> Any:
            return flags, settings

        about = f"{sys.modules['__main__'].__doc__ or ''}\n\n--recipe {{{','.join(names)}}}"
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


def _write(report: Report, source: Source, flags: Flags, more: dict[str, Any]) -> None:
    report.model.extra["dataset"] = source.name
    if flags.save is not None:  # First, since the other outputs may go into its folder.
        save_model(report.model, flags.save)
    if flags.json is not None:
        about = {"dataset": source.name, "split": source.split, "model": describe(report.model)}
        write_json(about | report.to_dict() | more, flags.json)
    if flags.embeddings is None and flags.plot is None:
        return
    data = source.load(report.best.seed)
    data = data if isinstance(data, Data) else data.data
    if flags.embeddings is not None:
        with atomic_path(flags.embeddings) as new, new.open("wb") as file:
            np.save(file, report.model.embed(data).cpu().numpy())
    if flags.plot is not None:
        from pyg_sage.training.plots import write_plots

        files = write_plots(report, data, flags.plot, source.class_names, source.name)
        print("Plots:", *files)
