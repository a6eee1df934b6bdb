"""The one loop over hops, for every edge type, draw policy and device."""

import copy
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.sampler import HeteroSamplerOutput, SamplerOutput
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import CompressedData, Graph, typed_graphs
from pyg_sage.graph.attributes import level_of
from pyg_sage.graph.typed import EDGES, NODES, EdgeType, NodeType, has_edges, naming, stores_of
from pyg_sage.kernels.cpu.runtime import array
from pyg_sage.kernels.cpu.trees import TreeTables
from pyg_sage.kernels.devices import runs_triton
from pyg_sage.kernels.threads import share_out
from pyg_sage.sampling import subgraphs
from pyg_sage.sampling.backend import Backend
from pyg_sage.sampling.policies import Timed, Uniform, Weighted, check_weights
from pyg_sage.sampling.settings import MAX_FANOUT, SamplerSettings
from pyg_sage.sampling.times import Times
from pyg_sage.sampling.watch import Watch

MAX_GPU_FANOUT = 128  # The kernel holds a node's draws in registers.
_KEY_STEP = 1 << 40  # Between edge types' keys; an epoch's batches use those in between.


@dataclass
class Sample(SamplerOutput):
    """PyG's `SamplerOutput`. `edge` holds the ids that edges have in the user's data."""

    edge_index: Tensor | None = None  #: What `row` and `col` are views of; None once transformed.
    seed_rows: Tensor | None = None  #: Where each seed went, if repeats were merged.
    neg_mask: Tensor | None = None


@dataclass
class TypedSample(HeteroSamplerOutput):
    """The same for a `HeteroData`."""

    edge_index: dict[EdgeType, Tensor] = field(default_factory=dict)
    seed_rows: Tensor | None = None
    neg_mask: Tensor | None = None


class HopSampler:
    """Samples in-neighbours hop by hop, for any number of threads at once.

    A homogeneous graph has the types `NODES` and `EDGES`. `on_host` keeps the sampler off the GPU,
    as workers require.
    """

    def __init__(self, data: Data | HeteroData, settings: SamplerSettings, on_host: bool) -> None:
        settings = settings.checked()
        self.data, self.on_host, self.typed = data, on_host, isinstance(data, HeteroData)
        self.node_counts, self.graphs = typed_graphs(data)
        devices = [graph.ptr.device for graph in self.graphs.values()]
        self.data_device = devices[0] if devices else torch.device("cpu")
        self.configure(settings)
        if self.num_hops and not any(has_edges(store) for store in data.edge_stores):
            warnings.warn("data has neither edge_index nor adj_t: no edge is drawn", stacklevel=5)

    def configure(self, settings: SamplerSettings) -> None:
        """Takes on checked settings. The compressed edges are kept."""
        fanouts, weight_attr = settings.fanouts(self.graphs), settings.weight_attr
        stores = [store for store in self.data.edge_stores if weight_attr in store]
        if weight_attr is not None and not stores:
            raise ValueError(f"weight_attr is {weight_attr!r}, but data has no such attribute")
        times = None
        if settings.time_attr is not None:
            times = Times(self.data, settings.time_attr, self.node_counts, self.graphs)
        self.settings, self.fanouts, self.times = settings, fanouts, times
        self.num_hops = len(next(iter(fanouts.values()), settings.num_neighbors))
        self.grows_trees = settings.disjoint or times is not None
        largest = max(
            (count for counts in fanouts.values() for count in counts), default=MAX_FANOUT
        )
        gpu = (
            not (self.on_host or self.grows_trees or weight_attr is not None)
            and settings.subgraph_type == SubgraphType.directional
            and largest <= MAX_GPU_FANOUT
            and any(graph.num_edges for graph in self.graphs.values())
            and runs_triton(self.data_device, "sampling")
        )
        self.backend = Backend.load(gpu)
        #: Where seeds go in and samples come out.
        self.device = self.data_device if gpu else torch.device("cpu")
        self.graphs = {kind: graph.to(self.device) for kind, graph in self.graphs.items()}
        vars(self).pop("policies", None)
        self.__setstate__({})

    def __getstate__(self) -> dict[str, Any]:
        self.check_unchanged()
        return {**vars(self), "_idle_tables": None, "watch": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._idle_tables: list[Any] = []
        self.watch = Watch(self.data, [self.settings.weight_attr, self.settings.time_attr])

    def check_unchanged(self) -> None:
        """Raises ValueError if the edges, weights or times have changed, other than by moving."""
        self.watch.check()

    @cached_property
    def policies(self) -> dict[EdgeType, Any]:
        """How each edge type draws. Made on first use, since a link loader may sort rows first."""
        policies, stores = {}, dict(stores_of(self.data))
        for edge_type in self.graphs:
            with naming(edge_type):
                policies[edge_type] = self._policy(edge_type, stores[edge_type])
        return policies

    def _policy(self, edge_type: EdgeType, store: Any) -> Uniform | Timed:
        graph, settings, times, time = self.graphs[edge_type], self.settings, self.times, None
        weight = self._weight(graph, store)
        if times is not None and times.covers(edge_type):
            graph, time = graph.sort_by(times.along(edge_type, graph))
        if weight is None:
            policy = Uniform(graph, self.backend, settings.replace)
        else:
            weight = graph.arrange(weight)
            policy = Weighted(graph, self.backend, settings.replace, weight)
            time = None if time is None else time[weight > 0]
        if times is None:
            return policy
        return Timed(policy, time, settings.temporal_strategy == "last")

    def _weight(self, graph: Graph, store: Any) -> Tensor | None:
        name, n = self.settings.weight_attr, graph.num_edges
        if name is None or name not in store:
            return None
        weight = check_weights(store[name], n, f"weight_attr {name!r}")
        stored = isinstance(self.data, CompressedData) and graph.edge_id is None  # So reordered.
        if stored and level_of(self.data, name, graph.num_dst, n).kind != "edge":
            raise ValueError(f"data.{name} could be per node: put 'edge' in its name")
        return weight

    def with_sorted_rows(self, edge_types: Iterable[EdgeType]) -> Self:
        """The same sampler with ascending neighbours in these types, for looking up pairs."""
        unsorted = [kind for kind in edge_types if not self.graphs[kind].rows_sorted]
        if not unsorted:
            return self
        other = copy.copy(self)
        other.graphs = self.graphs | {kind: self.graphs[kind].sort_rows() for kind in unsorted}
        vars(other).pop("policies", None)
        return other

    def sample(
        self,
        seeds: dict[NodeType, Tensor],
        key: int,
        until: Tensor | None = None,
        hidden: dict[EdgeType, Tensor] | None = None,
        merge: bool = False,
    ) -> Sample | TypedSample:
        """Samples around checked int64 `seeds`.

        Args:
            seeds: By node type. Disjoint subgraphs are numbered in this order.
            key: Decides every draw.
            until: With times, the tick of each seed, in the same order.
            hidden: Links between seeds that are never drawn, as each type's policy takes them.
            merge: Whether each type starts with its distinct seeds, in ascending order.
        """
        policies, tables = self.policies, self._borrow_tables()
        hidden, gaps = hidden or {}, {}
        for kind, links in hidden.items():
            gaps[kind] = policies[kind].hide(links)
        ticks = None if until is None else array(until)
        tables.start(seeds, merge)
        seed_rows = tables.rows(seeds) if merge else None
        steps = []
        for hop in range(self.num_hops):
            steps.append(tables.add(self._draw(tables, hop, key, gaps, ticks)))
            if not self.grows_trees:  # Hidden edges end at seeds, and no node is expanded twice.
                gaps = {}

        out = (self._typed_sample if self.typed else self._plain_sample)(tables, steps, hidden)
        out.seed_rows = seed_rows
        if not self.grows_trees:
            self._idle_tables.append(tables)
        return out

    def _draw(self, tables: Any, hop: int, key: int, gaps: Any, ticks: Any) -> dict[EdgeType, Any]:
        """One hop's edges, for each type that can have any."""
        calls, work = {}, {}
        for number, (kind, policy) in enumerate(self.policies.items()):
            table, fanout = tables[kind[2]], self.fanouts[kind][hop]
            if (rows := len(table.frontier)) and policy.num_ids:
                type_key = key + number * _KEY_STEP
                calls[kind] = partial(policy.draw, table, fanout, type_key, gaps.get(kind), ticks)
                degree = policy.num_ids // self.node_counts[kind[2]]
                work[kind] = 8 * rows * (2 + (degree if fanout < 0 else min(degree, fanout)))
        return share_out(calls, None if self.backend.speculative else work)

    def _borrow_tables(self) -> Any:
        try:
            return TreeTables(self.node_counts) if self.grows_trees else self._idle_tables.pop()
        except IndexError:
            return self.backend.row_tables(self.node_counts)

    def _edges(
        self, kind: EdgeType, tables: Any, hops: list[Any], hidden: Any
    ) -> tuple[Tensor, Tensor]:
        """One type's `edge_index` and edge ids. `hops` has None where it drew nothing."""
        if self.settings.subgraph_type == SubgraphType.induced:
            graph, pairs = self.graphs[kind], hidden.get(kind)
            return subgraphs.induced(graph, tables[kind[0]], tables[kind[2]], pairs)
        return self.policies[kind].edges.join([hop for hop in hops if hop is not None])

    def _plain_sample(self, tables: Any, steps: list[Any], hidden: Any) -> Sample:
        hops = [step.get(EDGES) for step in steps]
        (ends, ids), edges_per_hop = self._edges(EDGES, tables, hops, hidden), _edge_counts(hops)
        table, kind = tables[NODES], self.settings.subgraph_type
        nodes, trees = table.finish()
        if kind == SubgraphType.bidirectional:
            ends, ids = subgraphs.bidirectional(len(nodes), ends, ids)
        counts = (table.nodes_per_hop, edges_per_hop) if kind == SubgraphType.directional else ()
        return Sample(nodes, *ends.unbind(), ids, trees, *counts, edge_index=ends)

    def _typed_sample(self, tables: Any, steps: list[Any], hidden: Any) -> TypedSample:
        out = TypedSample({}, {}, {}, {}, {}, {}, {})
        calls: dict[Any, Any] = {name: table.finish for name, table in tables.items()}
        work = {name: sum(table.nodes_per_hop) // 3 for name, table in tables.items()}
        for kind in self.graphs:
            hops = [step.get(kind) for step in steps]
            counts = out.num_sampled_edges[kind] = _edge_counts(hops)
            calls[kind], work[kind] = partial(self._edges, kind, tables, hops, hidden), sum(counts)
        induced = self.settings.subgraph_type == SubgraphType.induced  # Its types share tables.
        found = share_out(calls, None if induced or self.backend.speculative else work)
        for kind in self.graphs:
            out.edge_index[kind], out.edge[kind] = found[kind]
            out.row[kind], out.col[kind] = out.edge_index[kind].unbind()
        for name, table in tables.items():
            out.node[name], out.batch[name] = found[name]
            out.num_sampled_nodes[name] = table.nodes_per_hop
        if not self.grows_trees:
            out.batch = None
        if self.settings.subgraph_type != SubgraphType.directional:
            out.num_sampled_nodes = out.num_sampled_edges = None
        if self.settings.subgraph_type == SubgraphType.bidirectional:
            out = out.to_bidirectional()
            out.edge_index = {}
        return out


def _edge_counts(hops: list[Any]) -> list[int]:
    return [0 if hop is None else len(hop.sources) for hop in hops]
