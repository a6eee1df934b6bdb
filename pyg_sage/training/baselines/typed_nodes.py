"""The baselines of nodes, on a graph with types, times or edge features."""

from dataclasses import replace

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import scatter

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import to_dense
from pyg_sage.nn.aggregate import neighbor_sum
from pyg_sage.training.baselines.nodes import MEANS, SPREAD, boosted, propagated, reduced, sampled
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.features import neighbor_mean
from pyg_sage.training.model.shape import Shape
from pyg_sage.training.model.typed.flat_ids import flat_edges
from pyg_sage.training.model.typed.graph import TypedGraph
from pyg_sage.training.model.typed.inputs import TypedInputs
from pyg_sage.training.model.typed.node_model import TypedModel
from pyg_sage.training.model.typed.seeds import Seeds
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels

_LATEST = 32  # With times, the neighbours that count. The k-th latest has weight 1 / k.
_CHUNK = 4096


def typed_baselines(
    graph: TypedGraph, seeds: Seeds, labels: Labels, span: float, metric: Metric
) -> dict[str, dict[str, float]]:
    """Boosting on each relation's neighbours' means and, without times, label propagation."""
    timed, found = seeds.time is not None, {}
    settings = Settings((_LATEST if timed else -1,), 1, reverse_edges=True, recency=float(timed))
    if not timed and torch.equal(seeds.nodes, torch.arange(len(seeds.nodes))):
        flat = flat_edges(graph, graph.schema(settings, seeds.kind))
        found[SPREAD] = propagated(flat.adjacency, labels, metric)
    graph = _narrowed(graph, timed)
    schema = replace(graph.schema(settings, seeds.kind), span=span)
    inputs = TypedInputs(TypedModel(settings, Shape(0, 2, schema=schema)), graph)

    rows, labels = sampled(labels)
    seeds, places = seeds.take(rows), torch.arange(len(rows))
    if not timed:  # A node with many labels has its neighbours read once.
        nodes, places = seeds.nodes.unique(return_inverse=True)
        seeds = seeds._replace(nodes=nodes)
    loader = inputs.loader(*seeds, exact=True)
    columns = [
        _columns(inputs.batch(loader(items), seeds.take(items).time), seeds.kind, len(items))
        for items in torch.arange(len(seeds.nodes)).split(_CHUNK)
    ]
    return found | {MEANS: boosted(torch.cat(columns)[places], labels, metric)}


def _narrowed(graph: TypedGraph, timed: bool) -> TypedGraph:
    """With few dense columns. Without times, a type that has none takes its neighbours' means."""
    xs = {kind: reduced(n.x) for kind, n in graph.nodes.items() if n.x is not None and n.count}
    means: dict[str, list[Tensor]] = {}
    for kind, edges in () if timed else graph.edges.items():
        for giver, taker, flipped in (kind[0], kind[2], False), (kind[2], kind[0], True):
            if giver in xs and taker not in xs:
                into = edges.graph.transpose() if flipped else edges.graph
                means.setdefault(taker, []).append(neighbor_mean(to_dense(xs[giver]), into))
    xs |= {kind: torch.cat(parts, 1) for kind, parts in means.items()}
    return replace(graph, nodes={k: replace(n, x=xs.get(k)) for k, n in graph.nodes.items()})


def _columns(batch: Data, kind: str, count: int) -> Tensor:
    """Each seed's own inputs, and their weighted means over each relation; NaN without an edge."""
    own = {k: torch.cat([to_dense(x), batch.context[k][:, 1:]], 1) for k, x in batch.x.items()}
    columns = [own[kind][:count]]
    for edge, pairs in batch.edge_index.items():
        if edge[2] == kind:
            x, weight = own[edge[0]], batch.edge_weight.get(edge, torch.ones(pairs.size(1)))
            block, weight = Block.of(pairs, weight, len(x), count), weight[:, None]
            attr = batch.edge_attr.get(edge, weight[:, :0])
            on_edges = scatter(torch.cat([attr * weight, weight.abs()], 1), pairs[1], 0, count)
            sums = torch.cat([neighbor_sum(x, block, block.weight), on_edges], 1)
            columns.append(sums[:, :-1] / sums[:, -1:])
    return torch.cat(columns, 1)
