"""Settings for links and for labels on pairs, picked from the graph when none are given."""

import copy
import math
from dataclasses import replace
from typing import Any

from pyg_sage.graph import CompressedData
from pyg_sage.training.defaults.nodes import inputs_for, scaled_inputs, with_length
from pyg_sage.training.model.features import is_sparse
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.links import pairs_a_step
from pyg_sage.training.tasks.pair_labels import PairLabels

_SMALL, _MEDIUM = 500_000, 10_000_000  # Nodes and edges together, for id embeddings.
_WHOLE_GRAPH_VALUES = 1 << 28  # Nodes × channels. A step on the whole graph holds a dozen such.
_MATRIX_UP_TO, _DENSE = 10_000, 0.02  # Nodes, and the fraction of their pairs that are linked.
_WELL_LINKED, _FEW_COLUMNS = 8, 16


def _by_ids(data: CompressedData) -> Settings:
    """Id embeddings beside any features, smoothed by hops without weights, as in LightGCN."""
    size, side = data.num_nodes + data.num_edges, data.get("side")
    hidden = 256 if size <= _SMALL else 128 if size <= _MEDIUM else 64
    candidates = data.num_nodes if side is None else int(side.sum())
    inputs = Settings()
    if "x" in data:
        length = 1 if is_sparse(data.x) else data.x.size(1) ** 0.5
        inputs = replace(
            scaled_inputs(data), id_embeddings=True, feature_scale=round(0.12 / length, 4)
        )
    settings = replace(
        inputs,
        reverse_edges=not data.adjacency.edge_stats().symmetric,
        id_embeddings=True,
        id_dropout=0.2,
        project=False,
        degree_norm=True,
        fanouts=(-1, -1, -1),
        hidden=hidden,
        aggr="sum",
        act="none",
        dropout=0.0,
        loss="multinomial",
        popularity=True,
        user_power=0.5,
        # Telling more candidates apart takes sharper scores.
        temperature=round(max(0.07, 1.6 * candidates**-0.25), 3),
        negatives=1024,
        exclude="none",
        batch_size=max(1, data.num_edges),
        epochs=60,
        eval_every=10,
        lr=round(0.8 / hidden**0.5, 3),
        schedule="cosine",
    )
    if data.num_nodes * hidden <= _WHOLE_GRAPH_VALUES:
        return settings
    sampled = replace(settings, fanouts=(10, 5), aggr="mean", degree_norm=False, batch_size=8192)
    return replace(sampled, max_steps=1000, epochs=20, eval_every=4)


def _as_matrix(by_ids: Settings, data: CompressedData) -> Settings:
    """For a dense graph, where a missing link says as much as one that is there."""
    return replace(
        by_ids,
        loss="squared",
        decoder="distmult",
        popularity=False,
        user_power=0.0,
        degree_power=0.0,
        negatives=data.num_nodes,
        id_dropout=0.0 if "x" not in data else by_ids.id_dropout,
        fanouts=(-1,),
        hidden=128,
        root_scale=3.0,
        temperature=9.0,
        normalize=False,
        batch_size=math.ceil(data.num_edges / 8),
        epochs=24,
        eval_every=4,
        lr=0.02,
        schedule="constant",
        averaging=0.95,
        weight_decay=round(20 / data.num_edges, 7),
    )


def for_links(data: CompressedData) -> list[Settings]:
    """The candidates for learning without labels."""
    size = data.num_nodes + data.num_edges
    if "side" in data:
        by_ids = _by_ids(data)
        factors = (1, 0.7, 1.5) if size <= _SMALL else (1, 1.5) if size <= _MEDIUM else (1,)
        return [replace(by_ids, temperature=round(f * by_ids.temperature, 3)) for f in factors]
    # A node with few links has too little to learn an embedding of its own from.
    well_linked = data.num_edges >= _WELL_LINKED * data.num_nodes
    if size > _MEDIUM or (not well_linked and "x" in data and data.x.size(1) > _FEW_COLUMNS):
        return [_by_features(data)]
    by_ids = _by_ids(data)
    dense = data.num_nodes <= _MATRIX_UP_TO and data.num_edges > _DENSE * data.num_nodes**2
    others = [_by_features(data)] * ("x" in data or not well_linked)
    return [*others, by_ids] + [_as_matrix(by_ids, data)] * dense


def _by_features(data: CompressedData) -> Settings:
    settings = replace(
        inputs_for(data),
        reverse_edges=not data.adjacency.edge_stats().symmetric,
        fanouts=(10, 10),
        hidden=128,
        act="none" if "x" in data and is_sparse(data.x) else "elu",
        last_act=False,
        dropout=0.0,
        root_scale=0.3,
        batch_size=pairs_a_step(2048, data.num_edges),
        max_steps=100,
        lr=0.003,
        temperature=0.15,
        patience=5,
    )
    steps = min(3000, max(100, data.num_edges // 1000))
    return with_length(settings, steps, data.num_edges, min_epochs=4)


def for_edges(data: CompressedData, labels: PairLabels) -> list[Settings]:
    """The candidates for classes or numbers on pairs."""
    inputs = scaled_inputs(data) if "x" in data else Settings()
    near = replace(
        inputs,
        reverse_edges=not data.adjacency.edge_stats().symmetric,
        label_inputs=True,
        fanouts=(10,),
        hidden=64,
        act="elu",
        normalize=False,
        dropout=0.1,
        input_dropout=max(0.2, inputs.input_dropout),
        batch_size=4096,
        max_steps=100,
        lr=0.003,
        schedule="cosine",
        weight_decay=1e-4,
    )
    far = replace(near, fanouts=(10, 10), input_dropout=inputs.input_dropout, lr=0.01)
    candidates = [near] + [far] * ("x" in data)
    if labels.time is None:  # With times, an embedding would remember a fold's future.
        candidates.append(replace(far, fanouts=(10,), id_embeddings=True, id_dropout=0.2))
    lasting = (with_length(s, 300, labels.fold_size, min_epochs=20) for s in candidates)
    # Early epochs often win by chance where labels drift, so few are scored.
    return [replace(s, eval_every=math.ceil(s.epochs / 3)) for s in lasting]


def _as_plain(graph: FlatGraph) -> CompressedData:
    """All the edges, and the widest features of any type: enough to pick the settings by."""
    data, typed = copy.copy(graph.messages), graph.typed
    kinds = [kind for kind, nodes in typed.nodes.items() if nodes.x is not None]
    found = filter(len, (typed.features_until(kind, graph.horizon) for kind in kinds))
    data.side, data.x = graph.side, max(found, key=lambda x: x.size(1), default=None)
    return data


def _for_flat(settings: Settings, graph: FlatGraph) -> Settings:
    """Each type's features are scaled as suits them, to rows of about length 1."""
    return replace(settings, scaling="mixed") if graph.schema.has_columns else settings


def _by_history(by_ids: Settings) -> Settings:
    """From features and recent degrees alone: for where most new links are those of new nodes."""
    return replace(
        by_ids,
        id_embeddings=False,
        id_dropout=0.0,
        feature_scale=1.0,
        project=True,
        degree_norm=False,
        fanouts=by_ids.fanouts[:2],
        hidden=64,
        aggr="mean",
        act="elu",
        last_act=False,
        normalize=False,
        temperature=1.0,
        lr=0.01,
    )


def for_typed_links(graph: FlatGraph) -> list[Settings]:
    """The candidates for links on a graph with types, times or edge features."""
    data = _as_plain(graph)
    if graph.target in graph.times:
        # Recent popularity is most of what there is to know, so the scores start from all of it.
        by_ids = replace(_by_ids(data), degree_power=1.0)
        found = [_by_history(by_ids), by_ids]
    else:
        found = for_links(data)
    # Without features or times, the degrees add nothing to id embeddings.
    bare = not (graph.schema.has_columns or graph.times)
    beside_ids: dict[str, Any] = {"use_features": False} if bare else {"feature_scale": 0.12}
    found = [replace(s, **beside_ids) if s.id_embeddings else s for s in found]
    return [_for_flat(settings, graph) for settings in found]


def for_typed_edges(graph: FlatGraph, labels: PairLabels) -> list[Settings]:
    """The same for classes or numbers on pairs."""
    return [_for_flat(settings, graph) for settings in for_edges(_as_plain(graph), labels)]
