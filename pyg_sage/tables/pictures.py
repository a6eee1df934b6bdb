"""Gathers what the plots of a model of tables show."""

from pathlib import Path

import numpy as np
import torch

from pyg_sage.tables.applying import Applied
from pyg_sage.tables.building.examples import PARTS, Examples
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.training import plots
from pyg_sage.training.report import Report

_MAX_ROWS = 20_000


def draw(
    report: Report, held_out: Examples, baselines: plots.Baselines, graph: TableGraph, folder: Path
) -> None:
    """Writes the learning curves, a map of the embeddings, and predicted against true labels."""
    applied, outcomes = Applied(report.model, graph), None
    if held_out.y is not None and held_out.part is not None:
        last = int(held_out.part.max())
        rows = np.random.default_rng(0).permutation(np.flatnonzero(held_out.part == last))
        shown = held_out.take(np.sort(rows[:_MAX_ROWS]))
        found = applied.predict(shown)
        found = applied.classes(found) if graph.schema.classes else found
        what = f"{PARTS[last]} {'links' if len(shown.nodes) == 2 else 'rows'}"
        outcomes = plots.Outcomes(torch.tensor(shown.y), found, what, graph.schema.classes)
    plots.write_figures(report, folder, _points(applied), outcomes, baselines)


def _points(applied: Applied) -> plots.Points:
    """The nodes that are learnt, coloured by their side, class or number."""
    graph = applied.graph
    tables, examples = list(dict.fromkeys(graph.schema.declaration.ends)), graph.examples
    if examples is not None and len(examples.nodes) == 1 and examples.time is not None:
        shown = examples.take(plots.sample(len(examples.time)))
        z = applied.embed(tables[0], shown.nodes[0], shown.time)
        return plots.Points(z, torch.tensor(shown.y), graph.schema.classes)
    nodes = [plots.sample(len(graph.ids[name]), len(tables)) for name in tables]
    z = torch.cat([applied.embed(name, own) for name, own in zip(tables, nodes, strict=True)])
    if examples is not None and len(examples.nodes) == 1:
        y = (graph.data[tables[0]] if graph.typed else graph.data).y
        return plots.Points(z, y[nodes[0]], graph.schema.classes)
    if len(tables) == 2:
        sides = torch.arange(2).repeat_interleave(torch.tensor([len(own) for own in nodes]))
        return plots.Points(z, sides, tables)
    if graph.roles is not None and "side" in graph.data:
        return plots.Points(z, graph.data.side[nodes[0]].long(), ["sources", "targets"])
    return plots.Points(z, torch.full((len(z),), -1), [])
