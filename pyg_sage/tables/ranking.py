"""Ranks a table's nodes for others: as new links, or by likeness."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.nn.decoders import DotDecoder
from pyg_sage.nn.ranking import EmbeddingScorer, best_links
from pyg_sage.tables.applying import Applied
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.tables.errors import TableError, option, show
from pyg_sage.training.model.links import Links

#: From some nodes to their best [nodes, k] others and the scores, each numbered within its table.
Ranker = Callable[[Tensor], tuple[Tensor, Tensor]]


def partner_table(graph: TableGraph, asker: str) -> str:
    """The table whose nodes are recommended to the asker's."""
    declaration = graph.schema.declaration
    ends, labelled = declaration.ends, declaration.target.label is not None
    if labelled and (graph.typed or len(ends) == 2):
        raise TableError(
            f"the model predicts {show(declaration.target.label)}, not links; use predict, pass "
            f"{option('similar', True)}, or train without {option('label')}"
        )
    if asker not in ends:
        raise TableError(f"the model recommends to {show(ends[0])}, not to {show(asker)}")
    return ends[-1] if asker == ends[0] else ends[0]


def partners(applied: Applied, asker: str, k: int, device: torch.device) -> Ranker:
    """By the model's score of a link, without the links that there are."""
    model, graph = applied.model, applied.graph
    if graph.typed:
        options = {"k": k, "ids": applied.rows, **applied.when()}
        return lambda nodes: model.recommend(graph.data, (asker, nodes), **options)
    size, kinds = graph.data.num_nodes, None
    data = CompressedData(adjacency=Graph.of(graph.data), num_nodes=size)
    data.side = graph.data.get("side")
    if graph.roles is not None and graph.schema.apart and graph.roles.max() < 3:
        kinds = torch.from_numpy(graph.roles)
        data.side = kinds == 2 if model.shape.two_sided else None
        graph.notes.append("No id is both a source and a target: each gets the other kind only")
    if graph.schema.declaration.target.label is not None:
        graph.notes.append(f"It ranks by likeness of label; train without {option('label')}")
    links = Links(data)
    z = model.embed(graph.data, applied.rows, **applied.when())
    scorer = model.scorer(z.to(device), links)

    def best(nodes: Tensor) -> tuple[Tensor, Tensor]:
        found, scores = links.best(scorer, nodes + graph.first(asker), k, kinds)
        return found - graph.first(partner_table(graph, asker)), scores

    return best


def alike(applied: Applied, table: str, k: int, device: torch.device) -> Ranker:
    """By the cosine of their embeddings, among the same table's nodes."""
    graph, size = applied.graph, len(applied.graph.ids[table])
    z = F.normalize(applied.embed(table, np.arange(size)).to(device))
    scorer = EmbeddingScorer(DotDecoder(), z)
    no_links = Graph.from_edges(torch.empty(2, 0, dtype=torch.long), size, size)
    apart = graph.roles is not None and graph.schema.apart and graph.roles.max() < 3
    kinds = torch.tensor(graph.roles) if apart else torch.zeros(size)

    def best(nodes: Tensor) -> tuple[Tensor, Tensor]:
        found, scores = nodes.new_empty(len(nodes), k), torch.empty(len(nodes), k)
        for kind in kinds[nodes].unique():
            own, peers = kinds[nodes] == kind, (kinds == kind).nonzero()[:, 0]
            blocks = best_links(scorer, no_links, nodes[own], peers, k)
            found[own], scores[own] = (torch.cat(part).cpu() for part in zip(*blocks, strict=True))
        return found, scores

    return best
