"""The neighbour sampler: checks its settings, and picks the CPU or the GPU to run them."""

import operator
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.sampler import BaseSampler, NodeSamplerInput, NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph import Graph, check_ids
from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.devices import runs_triton
from pyg_sage.sampling.host import HostBackend
from pyg_sage.sampling.sample import Hide, Sample
from pyg_sage.sampling.weights import check_weights

if TYPE_CHECKING:
    from pyg_sage.sampling.device import DeviceBackend

MAX_DEVICE_FANOUT = 128  # The kernel holds a node's draws in registers.
MAX_FANOUT = 2**31 - 1


class NeighborSampler(BaseSampler):
    """Samples in-neighbours in a homogeneous graph. The arguments are the loaders'.

    `sort_rows` prepares it for links, and `on_host` keeps it off the GPU, as workers require.
    """

    def __init__(
        self,
        data: Data,
        num_neighbors: Any,
        replace: bool = False,
        subgraph_type: SubgraphType | str = "directional",
        disjoint: bool = False,
        weight_attr: str | None = None,
        sort_rows: bool = False,
        on_host: bool = False,
    ) -> None:
        self.fanouts = _fanouts(num_neighbors)
        self.subgraph_type = SubgraphType(subgraph_type)
        self.replace, self.disjoint, self.weight_attr = bool(replace), bool(disjoint), weight_attr
        if disjoint and self.subgraph_type == SubgraphType.induced:
            raise ValueError("disjoint=True cannot be combined with subgraph_type='induced'")
        graph = Graph.of(data).sort_rows() if sort_rows else Graph.of(data)
        if graph.num_src != graph.num_dst:
            raise ValueError(
                f"sampling needs one set of nodes, not {graph.num_src} and {graph.num_dst}"
            )
        self.num_nodes, self.num_edges = graph.num_dst, graph.num_edges
        self.data_device = graph.ptr.device
        self.backend: HostBackend | DeviceBackend
        if (
            not (on_host or disjoint or weight_attr is not None)
            and self.subgraph_type == SubgraphType.directional
            and max(self.fanouts, default=MAX_FANOUT) <= MAX_DEVICE_FANOUT
            and graph.num_edges > 0
            and runs_triton(self.data_device)
        ):
            from pyg_sage.sampling import device

            self.backend = device.DeviceBackend(graph, self.replace)
        else:
            graph = graph.to("cpu")
            weight = None if weight_attr is None else _edge_weights(data, weight_attr, graph)
            self.backend = HostBackend(
                graph, weight, self.replace, self.disjoint, self.subgraph_type
            )
        self.device = self.backend.graph.ptr.device  #: Where seeds go in and samples come out.

    @property
    def num_neighbors(self) -> NumNeighbors:
        """The fan-outs, in PyG's form."""
        return NumNeighbors(list(self.fanouts))

    def sample(
        self, seeds: Tensor, key: int, hide: Hide | None = None, merge: bool = False
    ) -> Sample:
        """As `HostBackend.expand`. The seeds must be checked int64 ids on `self.device`."""
        return self.backend.expand(seeds, self.fanouts, key, hide, merge)

    def sample_from_nodes(self, index: NodeSamplerInput, **kwargs: Any) -> Sample:
        """PyG's entry point, for use without our loader."""
        check_ids(index.node, self.num_nodes, "input_nodes")
        out = self.sample(index.node.to(self.device, torch.int64), new_key())
        out.metadata = index.input_id, index.time
        return out

    def sample_from_edges(self, index: Any, neg_sampling: Any = None) -> Sample:
        """Links need `pyg_sage.LinkNeighborLoader`, which knows all the supervision pairs."""
        raise NotImplementedError("use pyg_sage.LinkNeighborLoader to sample around links")


def _edge_weights(data: Data, name: str, graph: Graph) -> Tensor:
    if name not in data:
        raise ValueError(f"weight_attr is {name!r}, but data has no such attribute")
    return graph.arrange(check_weights(data[name], graph.num_edges, f"weight_attr {name!r}"))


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
