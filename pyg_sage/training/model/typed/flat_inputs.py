"""The features of a `FlatGraph`. Each node type has columns of its own."""

import scipy.sparse
import torch
from torch import Tensor

from pyg_sage.graph import sparse
from pyg_sage.graph.attributes import Level, select
from pyg_sage.graph.typed import EdgeType, NodeType
from pyg_sage.training.model import features, scaling
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.model.typed.inputs import AGE_WIDTH, encoded_ages
from pyg_sage.training.model.typed.node_model import Moments
from pyg_sage.training.model.typed.schema import EdgeSchema, Schema

_HALF_LIVES = torch.tensor([0.1, 0.02, 0.004])  # As fractions of the training period.


def input_width(schema: Schema) -> int:
    nodes = sum(n.width + 1 + AGE_WIDTH * (n.timed + n.dates) for n in schema.nodes.values())
    return nodes + sum(2 * _summary_width(schema, edge) for edge in schema.edges)


def _summary_width(schema: Schema, edge: EdgeSchema) -> int:
    timed = edge.timed or any(schema.nodes[end].timed for end in edge.kind[::2])
    return 1 + len(_HALF_LIVES) * timed + edge.width


def flat_features(graph: FlatGraph, moments: Moments) -> Tensor:
    """Each type's `x`, a constant, its ages, and a summary of its edges in each relation.

    A node that does not exist yet has zeros.
    """
    schema, exists, blocks = graph.schema, graph.existing(graph.horizon), []
    summaries: dict[NodeType, list[Tensor]] = {kind: [] for kind in schema.nodes}
    for edge in schema.edges:
        for kind, summary in zip(edge.kind[::2], _summaries(graph, edge, moments), strict=True):
            summaries[kind].append(summary)
    for kind in sorted(schema.nodes):
        nodes, rows = graph.typed.nodes[kind], graph.rows(kind)
        ids, context = exists[rows].nonzero()[:, 0], [torch.ones(nodes.count, 1), *summaries[kind]]
        if nodes.time is not None:
            context.append(encoded_ages((graph.now - nodes.time[:, None]).clamp(0), schema.span))
        if nodes.dates is not None:
            context.append(encoded_ages(graph.now - nodes.dates, schema.span))
        if nodes.x is not None:
            x = nodes.x if len(ids) == nodes.count else select(nodes.x, ids, Level("node"))
            blocks.append((ids + rows.start, _scaled(x, kind, moments)))
        blocks.append((ids + rows.start, torch.cat(context, 1)[ids]))
    return _side_by_side(blocks, graph.num_nodes)


def _scaled(x: Tensor, kind: NodeType | EdgeType, moments: Moments) -> Tensor:
    """Standard scores are shrunk to rows of about length 1, so that no type drowns another."""
    if len(x) == 0:
        return torch.empty(x.shape)
    how = moments.parts[kind].scaling
    x = features.narrowed(scaling.scaled(x, how, moments.of(kind)))
    return x * x.size(1) ** -0.5 if how in ("columns", "robust") else x


def _summaries(graph: FlatGraph, edge: EdgeSchema, moments: Moments) -> list[Tensor]:
    """At the sources and at the destinations: the degree, the recent ones, the mean `edge_attr`."""
    own, time = graph.typed.edges[edge.kind], graph.times.get(edge.kind)
    counts, found = torch.ones(own.graph.num_edges, 1), []
    if time is not None:
        ages = ((graph.now - time) / graph.schema.span).float()
        counts = torch.column_stack([counts, 0.5 ** (ages[:, None] / _HALF_LIVES).clamp(max=30)])
    attr = counts[:, :0] if own.attr is None else _scaled(own.attr, edge.kind, moments)
    values, width = torch.cat([counts, sparse.to_dense(attr)], 1), counts.size(1)
    for kind, ends in zip(edge.kind[::2], own.graph.edge_index(), strict=True):
        sums = values.new_zeros(graph.typed.nodes[kind].count, values.size(1))
        sums.index_add_(0, ends, values)
        means = sums[:, width:] / sums[:, :1].clamp(min=1)
        found.append(torch.cat([sums[:, :width].log1p() / 4, means], 1))
    return found


def _side_by_side(blocks: list[tuple[Tensor, Tensor]], count: int) -> Tensor:
    """From some rows and their values, for each run of columns. CSR if any run is sparse."""
    if not any(len(x) and features.is_sparse(x) for _, x in blocks):
        widths = [x.size(1) for _, x in blocks]
        out = torch.zeros(count, sum(widths))
        for (rows, x), run in zip(blocks, out.split(widths, 1), strict=True):
            run[rows] = sparse.to_dense(x).float()
        return out
    runs = []
    for rows, x in blocks:
        own = scipy.sparse.coo_array(features.scipy_csr(x) if len(x) else x.numpy())
        places = rows.numpy()[own.row], own.col
        runs.append(scipy.sparse.csr_array((own.data, places), shape=(count, x.size(1))))
    return sparse.from_scipy(scipy.sparse.hstack(runs, format="csr", dtype="float32"))
