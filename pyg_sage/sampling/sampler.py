"""The neighbour sampler: its settings, and the one loop over hops."""

import copy
import operator
import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, NumNeighbors, SamplerOutput
from torch_geometric.sampler.base import SubgraphType
from torch_geometric.utils import is_sparse

from pyg_sage._compat import attributes, version
from pyg_sage.graph import CompressedData, Graph, check_ids
from pyg_sage.graph.attributes import level_of
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.cpu.relabel import TreeTable
from pyg_sage.kernels.devices import runs_triton
from pyg_sage.sampling import subgraphs
from pyg_sage.sampling.backend import Backend
from pyg_sage.sampling.policies import Uniform, Weighted, check_weights

MAX_GPU_FANOUT = 128  # The kernel holds a node's draws in registers.
MAX_FANOUT = 2**31 - 1


@dataclass
class Sample(SamplerOutput):
    """PyG's `SamplerOutput`. `edge` holds the ids that edges have in the user's data."""

    edge_index: Tensor | None = None  #: What `row` and `col` are views of; None once transformed.
    seed_rows: Tensor | None = None  #: Where each seed went, if repeats were merged.
    neg_mask: Tensor | None = None


class NeighborSampler(BaseSampler):
    """Samples in-neighbours in a homogeneous graph, for any number of threads at once.

    The arguments are the loaders'. `on_host` keeps it off the GPU, as workers require.
    """

    def __init__(
        self,
        data: Data,
        num_neighbors: Any,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        weight_attr: str | None = None,
        on_host: bool = False,
    ) -> None:
        self.data, self.fanouts = data, _fanouts(num_neighbors)
        self.num_neighbors = NumNeighbors(self.fanouts)
        self.subgraph_type = SubgraphType(subgraph_type)
        self.replace, self.disjoint, self.weight_attr = bool(replace), bool(disjoint), weight_attr
        if disjoint and self.subgraph_type == SubgraphType.induced:
            raise ValueError("disjoint=True cannot be combined with subgraph_type='induced'")
        if weight_attr is not None and weight_attr not in data:
            raise ValueError(f"weight_attr is {weight_attr!r}, but data has no such attribute")
        graph = _graph_of(data, self.fanouts)
        self.num_nodes, self.num_edges = graph.num_dst, graph.num_edges
        self.data_device = graph.ptr.device
        gpu = (
            not (on_host or disjoint or weight_attr is not None)
            and self.subgraph_type == SubgraphType.directional
            and max(self.fanouts, default=MAX_FANOUT) <= MAX_GPU_FANOUT
            and graph.num_edges > 0
            and runs_triton(self.data_device)
        )
        self.backend, self.graph = Backend.load(gpu), graph if gpu else graph.to("cpu")
        self.device = self.graph.ptr.device  #: Where seeds go in and samples come out.
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        self.check_unchanged()
        return {**vars(self), "_idle_tables": None, "_built_from": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._idle_tables: list[Any] = []
        self._built_from = {key: (value, _version(value)) for key, value in self._sources().items()}

    @cached_property
    def policy(self) -> Uniform:
        """How a hop draws. Made on first use, since a link loader may sort the rows first."""
        graph, name = self.graph, self.weight_attr
        if name is None:
            return Uniform(graph, self.backend, self.replace)
        weight = check_weights(self.data[name], self.num_edges, f"weight_attr {name!r}")
        stored = isinstance(self.data, CompressedData) and graph.edge_id is None  # So reordered.
        if stored and level_of(self.data, name, self.num_nodes, self.num_edges).kind != "edge":
            raise ValueError(f"data.{name} could be per node: put 'edge' in its name")
        return Weighted(graph, self.backend, self.replace, graph.arrange(weight))

    def sort_rows(self) -> "NeighborSampler":
        """The same sampler with each node's neighbours ascending, which looking up pairs needs."""
        if self.graph.rows_sorted:
            return self
        other = copy.copy(self)
        other.graph = self.graph.sort_rows()
        other.__dict__.pop("policy", None)
        return other

    def sample(
        self, seeds: Tensor, key: int, hidden: Tensor | None = None, merge: bool = False
    ) -> Sample:
        """Samples around checked int64 `seeds`, never along the [2, n] pairs of seeds in `hidden`.

        With `merge`, the batch starts with the distinct seeds in ascending order.
        """
        policy, table = self.policy, self._borrow_table()
        gaps = None if hidden is None else policy.edges.hide(hidden)
        frontier, hops = table.start(seeds, merge), []
        seed_rows = table.rows(seeds) if merge else None
        for fanout in self.fanouts:
            row = sum(table.nodes_per_hop) - len(frontier)
            hop, frontier = table.add(policy.draw(frontier, fanout, key, row, gaps))
            hops.append(hop)
            if not self.disjoint:  # Hidden edges end at seeds, and no node is expanded twice.
                gaps = None
        nodes, trees = table.finish()

        counts: Any = None, None
        if self.subgraph_type == SubgraphType.induced:
            ends, ids = subgraphs.induced(self.graph, table, nodes, hidden)
        elif self.subgraph_type == SubgraphType.bidirectional:
            ends, ids = subgraphs.bidirectional(len(nodes), *policy.edges.join(hops))
        else:
            ends, ids = policy.edges.join(hops)
            counts = table.nodes_per_hop, [len(hop.sources) for hop in hops]
        if not self.disjoint:
            self._idle_tables.append(table)
        src, dst = ends.unbind()
        return Sample(nodes, src, dst, ids, trees, *counts, edge_index=ends, seed_rows=seed_rows)

    def _borrow_table(self) -> Any:
        try:
            return TreeTable() if self.disjoint else self._idle_tables.pop()
        except IndexError:
            return self.backend.row_table(self.num_nodes)

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Sample:
        """PyG's entry point, for use without our loader."""
        check_ids(index.node, self.num_nodes, "input_nodes")
        out = self.sample(index.node.to(self.device, torch.int64), new_key())
        out.metadata = index.input_id, index.time
        return out

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Sample:
        """Links need `pyg_sage.LinkNeighborLoader`, which knows all the supervision pairs."""
        raise NotImplementedError("use pyg_sage.LinkNeighborLoader to sample around links")

    def _sources(self) -> dict[str, Any]:
        stored = attributes(self.data)
        sources = {key: stored.get(key) for key in ("edge_index", "adj_t", self.weight_attr) if key}
        if isinstance(graph := stored.get("adjacency"), Graph):
            sources |= {"adjacency.ptr": graph.ptr, "adjacency.src": graph.src}
        return sources

    def check_unchanged(self) -> None:
        """Raises ValueError if the edges or their weights have changed, other than by moving."""
        sources = self._sources()
        for key, (old, count) in self._built_from.items():
            new = sources.get(key)
            if _version(old) != count or not (new is old or _is_copy(old, new)):
                raise ValueError(
                    f"data.{key} was changed or replaced after the loader was built: build it again"
                )
            if new is not old:
                self._built_from[key] = new, _version(new)


def _version(value: Any) -> int | None:
    return version(value) if isinstance(value, Tensor) else None


def _is_copy(old: Any, new: Any) -> bool:
    """Whether `new` has the values of `old`, as after `data.to(device)`."""
    if old is None or new is None:
        return old is new
    if is_sparse(old) and is_sparse(new):
        (a, weight), (b, other) = Graph.from_adjacency(old), Graph.from_adjacency(new)
        return _is_copy(a.ptr, b.ptr) and _is_copy(a.src, b.src) and _is_copy(weight, other)
    old = torch.as_tensor(old)
    return torch.equal(old, torch.as_tensor(new).to(old))


def _graph_of(data: Data, fanouts: list[int]) -> Graph:
    if not any(key in data for key in ("edge_index", "adj_t", "adjacency")):
        if fanouts:
            warnings.warn("data has neither edge_index nor adj_t: no edge is drawn", stacklevel=5)
        data = Data(edge_index=torch.zeros(2, 0, dtype=torch.int64), num_nodes=data.num_nodes or 0)
    graph = Graph.of(data)
    if graph.num_src != graph.num_dst:
        raise ValueError(
            f"sampling needs one set of nodes, not {graph.num_src} and {graph.num_dst}"
        )
    return graph


def _fanouts(num_neighbors: Any) -> list[int]:
    values = num_neighbors.values if isinstance(num_neighbors, NumNeighbors) else num_neighbors
    problem = f"num_neighbors must list a count for each hop, or -1 for all, not {values!r}"
    try:
        fanouts = [operator.index(value) for value in values]
    except TypeError:
        raise ValueError(problem) from None
    if min(fanouts, default=0) < -1:
        raise ValueError(problem)
    return [min(fanout, MAX_FANOUT) for fanout in fanouts]
