"""Grows seeds into a subgraph on the CPU."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import Graph
from pyg_sage.kernels.cpu import csr, neighbors, random, rejection, search
from pyg_sage.kernels.cpu.relabel import Labels, TreeLabels
from pyg_sage.kernels.cpu.runtime import Array, array
from pyg_sage.kernels.pool import empty_array
from pyg_sage.sampling.sample import Hide, Sample
from pyg_sage.sampling.weights import NodeDistribution

_NO_IDS = np.empty(0, np.int32)


class HostBackend:
    """The CPU's sampler. Any number of threads may use one at once."""

    uniforms = staticmethod(random.uniforms)
    non_edges = staticmethod(search.non_edges)

    def __init__(
        self, graph: Graph, weight: Tensor | None, replace: bool, disjoint: bool, kind: SubgraphType
    ) -> None:
        self.whole = self.graph = graph
        if weight is not None and not weight.all():
            kept = weight.nonzero().view(-1)
            edge_id = kept if graph.edge_id is None else graph.edge_id[kept]
            ptr = torch.searchsorted(kept, graph.ptr)
            self.graph = Graph(ptr, graph.src[kept], graph.num_src, edge_id, graph.rows_sorted)
            weight = weight[kept]
        self.weight, self.replace, self.disjoint, self.kind = weight, replace, disjoint, kind
        self._idle: list[Labels] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}

    def expand(
        self, seeds: Tensor, fanouts: list[int], key: int, hide: Hide | None, merge: bool
    ) -> Sample:
        """Samples around `seeds`, never along the edges in `hide`.

        With `merge`, the batch starts with the distinct seeds in ascending order.
        """
        graph, frontier = _arrays(self.graph), array(seeds)
        weight = None if self.weight is None else array(self.weight)
        gaps, hidden = neighbors.NO_GAPS, None
        if hide is not None:
            hidden = array(hide.pairs)
            hidden = np.concatenate([hidden, hidden[::-1]], 1) if hide.reverses else hidden
            gaps = neighbors.gaps_of(*graph[:2], hidden)
        fields: dict[str, object] = {}
        labels = TreeLabels() if self.disjoint else self._borrow_labels()
        if merge and isinstance(labels, Labels):
            given, frontier = frontier, np.sort(frontier)
            frontier = frontier[_firsts(frontier)]
            labels.start(frontier)
            fields["seed_rows"] = torch.from_numpy(labels.rows(given))
        else:
            labels.start(frontier)

        blocks: list[neighbors.Block] = []
        hops, row = [frontier], 0
        for fanout in fanouts:
            block = neighbors.draw(*graph, weight, gaps, frontier, fanout, self.replace, key, row)
            row += len(frontier)
            frontier = labels.add(block)
            hops.append(frontier)
            blocks.append(block)
            if not self.disjoint:  # Hidden edges end at seeds, and no node is expanded twice.
                gaps = neighbors.NO_GAPS

        nodes = np.concatenate(hops, out=empty_array(row + len(frontier), np.int64))
        if isinstance(labels, Labels):
            if self.kind == SubgraphType.induced:
                blocks = [labels.induced(nodes, *_arrays(self.whole))]
            self._idle.append(labels)
        num_edges = [len(block.edges) for block in blocks]
        pairs = empty_array(2 * sum(num_edges), np.int64).reshape(2, -1)
        ids = empty_array(sum(num_edges), np.int64)
        neighbors.join(blocks, pairs, ids)
        if isinstance(labels, TreeLabels):
            fields["batch"] = torch.from_numpy(labels.trees())
        if self.kind == SubgraphType.directional:
            fields.update(num_sampled_nodes=[len(hop) for hop in hops], num_sampled_edges=num_edges)
        elif self.kind == SubgraphType.bidirectional:
            pairs, ids = _with_reverses(pairs, ids, len(nodes))
        elif hidden is not None:
            pairs, ids = _without(hidden, nodes, len(hops[0]), pairs, ids)
        node, edge_index, edge = map(torch.from_numpy, (nodes, pairs, ids))
        return Sample.of(node, edge_index, edge, **fields)

    def reject(
        self,
        graphs: list[Graph],
        ends: tuple[NodeDistribution, NodeDistribution],
        src: Tensor | None,
        count: int,
        key: int,
        tries: int,
    ) -> tuple[Tensor, ...]:
        """Draws pairs, for the given sources if any, that are no self pair and no graph's edge.

        Returns the sources, the destinations, a mask of the slots that succeeded, and the others.
        """
        edges = [(array(graph.ptr), array(graph.src)) for graph in graphs]
        sources, targets = ((end.share.numpy(), end.alias.numpy()) for end in ends)
        given = np.empty(0, np.int64) if src is None else array(src)
        out, allowed = rejection.reject(edges, (sources, targets), given, count, key, tries)
        return tuple(map(torch.from_numpy, (out[0], out[1], allowed, (~allowed).nonzero()[0])))

    def _borrow_labels(self) -> Labels:
        try:
            return self._idle.pop()
        except IndexError:
            return Labels(self.graph.num_src)


def _firsts(values: Array) -> Array:
    """The mask of the entries that differ from the one before."""
    mask = np.empty(len(values), np.bool_)
    mask[:1] = True
    np.not_equal(values[1:], values[:-1], out=mask[1:])
    return mask


def _without(
    hidden: Array, nodes: Array, num_seeds: int, pairs: Array, ids: Array
) -> tuple[Array, Array]:
    """Drops the edges between `hidden` nodes, which can only be among those into seeds."""
    src, dst = nodes[pairs[:, : pairs[1].searchsorted(num_seeds)]]
    keys, banned = src << 32 | dst, np.sort(hidden[0] << 32 | hidden[1])
    kept = np.ones(len(ids), np.bool_)
    kept[: len(keys)] = banned.take(banned.searchsorted(keys), mode="clip") != keys
    return pairs.compress(kept, 1), ids[kept]


def _with_reverses(pairs: Array, ids: Array, num_nodes: int) -> tuple[Array, Array]:
    """Each pair once in each direction. A reverse that was not drawn takes the drawn edge's id."""
    src, dst = (torch.from_numpy(ends.ravel()) for ends in (pairs, pairs[::-1]))
    ptr, grouped, order = csr.group_by(dst, src, num_nodes)
    ordered, within = map(array, csr.sort_groups(ptr, grouped))
    targets = np.repeat(np.arange(num_nodes), np.diff(array(ptr)))
    kept = (_firsts(ordered) | _firsts(targets)).nonzero()[0]
    origin = within.take(kept) if order is None else array(order).take(within.take(kept))
    return np.array([ordered.take(kept), targets.take(kept)]), ids.take(origin, mode="wrap")


def _arrays(graph: Graph) -> tuple[Array, Array, Array]:
    """Views for one batch. They cannot be kept: starting a worker may move a tensor's memory."""
    edge_id = _NO_IDS if graph.edge_id is None else array(graph.edge_id)
    return array(graph.ptr), array(graph.src), edge_id
