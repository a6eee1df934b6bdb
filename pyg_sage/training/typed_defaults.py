"""Settings picked from a graph with types, times or edge features, for when none are given."""

from pyg_sage.training import defaults
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.seeds import Seeds
from pyg_sage.training.model.typed_graph import TypedGraph
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels


def for_nodes(
    graph: TypedGraph, labels: Labels, seeds: Seeds, stateless: bool, metric: Metric
) -> list[Settings]:
    s = Settings(
        fanouts=(16, 8),
        hidden=64,
        scaling="mixed",
        reverse_edges=True,
        dropout=0.2,
        batch_size=256,
        lr=0.005,
        schedule="cosine",
    )
    return [
        defaults.with_loss(
            defaults.with_length(s, 250, len(labels.train), 10), labels.target, metric
        )
    ]
