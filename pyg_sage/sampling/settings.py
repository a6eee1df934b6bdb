"""The loaders' arguments that belong to the sampler."""

import operator
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from torch_geometric.sampler import NumNeighbors
from torch_geometric.sampler.base import SubgraphType

from pyg_sage.graph.typed import EDGES, EdgeType

MAX_FANOUT = 2**31 - 1


class SamplerSettings(NamedTuple):
    """With their defaults, in the order of PyG's sampler."""

    num_neighbors: Any
    subgraph_type: Any = SubgraphType.directional
    replace: bool = False
    disjoint: bool = False
    temporal_strategy: str = "uniform"
    time_attr: str | None = None
    weight_attr: str | None = None

    def checked(self) -> "SamplerSettings":
        """The settings in the types that PyG's sampler keeps. Raises ValueError if they clash."""
        kind, fanouts = SubgraphType(self.subgraph_type), self.num_neighbors
        if self.temporal_strategy not in ("uniform", "last"):
            raise ValueError(
                f"temporal_strategy must be 'uniform' or 'last', not {self.temporal_strategy!r}"
            )
        if self.time_attr is None and self.temporal_strategy != "uniform":
            raise ValueError("temporal_strategy needs time_attr")
        if kind == SubgraphType.induced and (self.disjoint or self.time_attr is not None):
            cause = "disjoint=True" if self.disjoint else "time_attr"
            raise ValueError(f"{cause} cannot be combined with subgraph_type='induced'")
        default = None
        if isinstance(fanouts, NumNeighbors):
            fanouts, default = fanouts.values, fanouts.default
        if isinstance(fanouts, Mapping):
            fanouts = {kind: _counts(counts) for kind, counts in fanouts.items()}
        else:
            fanouts = _counts(fanouts)
        return self._replace(
            num_neighbors=NumNeighbors(fanouts, None if default is None else _counts(default)),
            subgraph_type=kind,
            replace=bool(self.replace),
            disjoint=bool(self.disjoint),
        )

    def fanouts(self, edge_types: Collection[EdgeType]) -> dict[EdgeType, list[int]]:
        """Each edge type's fan-outs, from checked settings."""
        values = self.num_neighbors.values
        if isinstance(values, list):
            return dict.fromkeys(edge_types, values)
        if EDGES in edge_types:
            raise ValueError("num_neighbors must be a list, as the graph has no edge types")
        return self.num_neighbors.get_values(list(edge_types))


def _counts(values: Any) -> list[int]:
    problem = f"num_neighbors must list a count for each hop, or -1 for all, not {values!r}"
    try:
        fanouts = [operator.index(value) for value in values]
    except TypeError:
        raise ValueError(problem) from None
    if min(fanouts, default=0) < -1:
        raise ValueError(problem)
    return [min(fanout, MAX_FANOUT) for fanout in fanouts]
