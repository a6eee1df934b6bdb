"""The times of a graph's nodes and edges, as int64 ticks that compare as the times do."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_sage.graph import Graph
from pyg_sage.graph.attributes import level_of
from pyg_sage.graph.typed import EDGES, NODES, EdgeType, NodeType, naming, stores_of

ALWAYS = -(2**63)  #: The tick of whatever has no time.
_LARGEST = 2.0**63 - 1024  # The largest float64 that is an int64 too.


class Times:
    """Reads `time_attr` from the node and edge types that have it. All of it is on the CPU."""

    def __init__(
        self,
        data: Data | HeteroData,
        name: str,
        counts: dict[NodeType, int],
        graphs: dict[EdgeType, Graph],
    ) -> None:
        found: dict[Any, Tensor] = {}
        for kind, store in stores_of(data):
            if name in store:
                if kind == EDGES and not _on_edges(data, name, graphs[EDGES]):
                    kind = NODES
                count = counts[kind] if kind in counts else graphs[kind].num_edges
                with naming(kind):
                    found[kind] = check_times(store[name], count, f"time_attr {name!r}")
        if not found:
            raise ValueError(f"time_attr is {name!r}, but no nodes or edges have such an attribute")
        floating = {time.is_floating_point() for time in found.values() if len(time)}
        if len(floating) > 1:
            raise ValueError(f"time_attr {name!r} holds integers for some types, floats for others")
        self.floating = True in floating
        ticks = {kind: self.ticks(time) for kind, time in found.items()}
        self.of_nodes = {kind: time for kind, time in ticks.items() if kind in counts}
        self.of_edges = {kind: time for kind, time in ticks.items() if kind in graphs}  #: By id.

    def ticks(self, time: Tensor) -> Tensor:
        """Checked times, of the graph or of seeds, on the graph's scale."""
        if self.floating:  # A float's bits ascend with it, once those of negative ones are flipped.
            bits = (time.double() + 0.0).view(torch.int64)  # Adding turns -0.0 into 0.0.
            return torch.where(bits < 0, bits ^ (2**63 - 1), bits)
        if time.is_floating_point():
            time = time.double().floor().clamp(-_LARGEST, _LARGEST)
        return time.long()

    def of_seeds(self, kind: NodeType, seeds: Tensor, given: Tensor | None) -> Tensor:
        """The ticks of the seeds' checked `input_time`, or else of their own times."""
        if given is not None:
            return self.ticks(given)
        if kind not in self.of_nodes:
            raise ValueError("the seeds have no time_attr of their own: pass input_time")
        return self.of_nodes[kind][seeds.cpu()]

    def covers(self, edge_type: EdgeType) -> bool:
        """Whether these edges have times, their own or their sources'."""
        return edge_type in self.of_edges or edge_type[0] in self.of_nodes

    def along(self, edge_type: EdgeType, graph: Graph) -> Tensor:
        """In the graph's order, when each edge and its source both exist."""
        own, of_sources = self.of_edges.get(edge_type), self.of_nodes.get(edge_type[0])
        found = [] if own is None else [graph.arrange(own)]
        found += [] if of_sources is None else [of_sources.index_select(0, graph.src)]
        return torch.maximum(*found) if len(found) == 2 else found[0]


def check_times(time: Any, count: int, name: str) -> Tensor:
    """`time` as a flat CPU tensor. It must hold `count` numbers, none of them NaN."""
    try:
        time = time if isinstance(time, Tensor) else np.asarray(time)  # Torch would take float32.
        time = torch.as_tensor(time, device="cpu").detach()
    except (TypeError, ValueError, RuntimeError):
        raise ValueError(f"{name} must hold numbers, such as seconds since 1970") from None
    if time.shape not in ((count,), (count, 1)):
        raise ValueError(f"{name} must have shape [{count}], not {list(time.shape)}")
    if time.is_floating_point() and time.isnan().any():
        raise ValueError(f"entry {int(time.isnan().nonzero()[0, 0])} of {name} is NaN")
    return time.reshape(-1)


def _on_edges(data: Data, name: str, graph: Graph) -> bool:
    kind = level_of(data, name, graph.num_dst, graph.num_edges).kind
    if kind not in ("node", "edge"):
        raise ValueError(
            f"time_attr {name!r} must have an entry for each of the {graph.num_dst} nodes or each "
            f"of the {graph.num_edges} edges"
        )
    return kind == "edge"
