"""Hides a batch's links from message passing, and decides whether "auto" should."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph.typed import EdgeType, find_edge_type, named_reverse
from pyg_sage.sampling.sampler import HopSampler
from pyg_sage.sampling.times import ALWAYS

_CHUNK = 1 << 22

#: The edge types that may hold a link, each with the ends that are its edges' sources there: 0 for
#: the link as it is given, and 1 for its reverse.
Ways = dict[EdgeType, list[int]]


def check_exclude(exclude: Any) -> None:
    if exclude not in ("auto", "reverse", "self", None):
        raise ValueError(f"exclude must be 'auto', 'reverse', 'self' or None, not {exclude!r}")


def ways_of(sampler: HopSampler, edge_type: EdgeType, reverses: list[EdgeType] | None) -> Ways:
    """Where a link is hidden: in its own type, and unless `reverses` is None, backwards too."""
    ways = {edge_type: [0]}
    if reverses is not None and edge_type[0] == edge_type[2]:
        ways = {kind: [0, 1] for kind in [edge_type, *reverses]}
    elif reverses:
        ways |= {kind: [1] for kind in reverses}
    graphs = sampler.graphs
    return {kind: ends for kind, ends in ways.items() if kind in graphs and graphs[kind].num_edges}


def reverse_types(sampler: HopSampler, edge_type: EdgeType, given: Any) -> list[EdgeType]:
    """The other edge types that hold this one's reverses: given, named so, or its mirror image."""
    graphs = sampler.graphs
    opposite = [kind for kind in graphs if kind[::2] == edge_type[::-2] and kind != edge_type]
    if given is not None:
        found = [find_edge_type(given, graphs)]
        if found[0] not in opposite:
            raise ValueError(f"rev_edge_type must be one of {opposite}, not {given!r}")
    elif named := named_reverse(edge_type, graphs):
        found = [named]
    else:
        found = [kind for kind in opposite if _mirrors(sampler, edge_type, kind)]
    if sampler.settings.subgraph_type == SubgraphType.bidirectional:  # These would restore a link.
        named = named_reverse(edge_type, graphs)
        found += [named] if named else opposite if len(opposite) == 1 else []
    return list(dict.fromkeys(found))


def _mirrors(sampler: HopSampler, edge_type: EdgeType, other: EdgeType) -> bool:
    graph, candidate = sampler.graphs.get(edge_type), sampler.graphs[other]
    if graph is None or graph.num_edges != candidate.num_edges:
        return False
    graph, mirror = graph.transpose(), candidate.sort_rows()  # A transpose's rows are sorted.
    return torch.equal(graph.ptr, mirror.ptr) and torch.equal(graph.src, mirror.src)


def hidden_links(
    sampler: HopSampler, ways: Ways, pairs: tuple[Tensor, ...], until: Tensor | None
) -> dict[EdgeType, Tensor]:
    """What each edge type's policy hides for the pairs of these sources and destinations.

    Where edges have times, a link is its pair's latest copies up to its tick in `until`, whichever
    way they run. Earlier copies are its history, and stay.
    """
    hidden = {}
    for kind, sources in ways.items():
        ends = [pairs[end] for end in sources] + [pairs[1 - end] for end in sources]
        hidden[kind] = torch.cat(ends).view(2, len(sources) * pairs[0].numel())
    if sampler.times is None or until is None:
        return hidden

    date, dated = torch.full_like(until, ALWAYS), {}
    for kind in filter(sampler.times.covers, ways):
        pair, hidden[kind] = _copies(sampler, kind, *hidden[kind])
        if kind in sampler.times.of_edges:
            pair, time = dated[kind] = pair % len(until), sampler.times.of_edges[kind][hidden[kind]]
            date.scatter_reduce_(0, pair, torch.where(time <= until[pair], time, ALWAYS), "amax")
    return hidden | {kind: hidden[kind][time == date[pair]] for kind, (pair, time) in dated.items()}


def _copies(sampler: HopSampler, kind: EdgeType, src: Tensor, dst: Tensor) -> tuple[Tensor, Tensor]:
    """For every edge that joins one of the pairs: which pair, and the edge's id."""
    graph = sampler.graphs[kind]
    start, stop = sampler.backend.find(graph.ptr, graph.src, src, dst)
    pair = torch.repeat_interleave(stop - start)
    positions = (stop - (stop - start).cumsum(0))[pair] + torch.arange(len(pair), device="cpu")
    return pair, positions if graph.edge_id is None else graph.edge_id[positions].long()


def gives_labels_away(
    sampler: HopSampler,
    edge_type: EdgeType,
    ways: Ways,
    pairs: Tensor,
    until: Tensor | None,
    label: Tensor | None,
    draws_negatives: bool,
) -> bool:
    """Whether the positives are all edges by their time, and are set against pairs that are not."""
    is_edge = torch.zeros(pairs.size(1), dtype=torch.bool, device="cpu")
    # A link may be listed one way round in the graph, and the other way among the pairs.
    places = [(kind, end) for kind, ends in ways.items() for end in ends]
    for kind, end in places:
        is_edge |= _are_edges(sampler, kind, pairs, end, until)
        decisive = (kind, end) in ((edge_type, 0), places[-1])
        if decisive and _separates(is_edge, label, draws_negatives):
            return True
    return False


def _are_edges(
    sampler: HopSampler, kind: EdgeType, pairs: Tensor, source: int, until: Tensor | None
) -> Tensor:
    graph, found = sampler.graphs[kind], []
    time = None if sampler.times is None else sampler.times.of_edges.get(kind)
    for number, chunk in enumerate(pairs.split(_CHUNK, 1)):
        chunk = chunk.to(sampler.device, torch.int64)
        src, dst = chunk[source], chunk[1 - source]
        if time is None or until is None:
            start, stop = sampler.backend.find(graph.ptr, graph.src, src, dst)
            found.append(stop > start)
        else:
            pair, ids = _copies(sampler, kind, src, dst)
            visible = time[ids] <= until[number * _CHUNK + pair]
            found.append(pair[visible].bincount(minlength=len(src)) > 0)
    return torch.cat(found).cpu()


def _separates(is_edge: Tensor, label: Tensor | None, draws_negatives: bool) -> bool:
    if is_edge.all():
        return label is None or draws_negatives
    if label is None or not is_edge.any():
        return False
    label = label.cpu().reshape(len(label), -1)
    positive = (label > 0).any(1)
    if positive.any() and is_edge[positive].all():
        return True
    # "No link" may also be a class other than 0.
    return torch.equal((label == label[~is_edge][0]).all(1), ~is_edge)
