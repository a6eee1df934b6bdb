"""A typed network's node and edge types, and the arguments that are given by type."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch_geometric.nn.module_dict import ModuleDict
from torch_geometric.typing import EdgeType, NodeType

from pyg_sage.nn.stack import track_weights


class ModulesByType(ModuleDict):
    """PyG's, which would refuse a node type named "", "training" or "_modules"."""

    CLASS_ATTRS = frozenset(["", *ModuleDict.CLASS_ATTRS, *dir(ModuleDict())])


class Relation(torch.nn.Module):
    """What all layers share for a relation: whether its edges have features, and had weights."""

    def __init__(self, edge_dim: int | None) -> None:
        super().__init__()
        self.edge_dim = edge_dim
        self._trained_weighted: dict[bool, None]
        track_weights(self)

    def reset_parameters(self) -> None:
        self._trained_weighted.clear()


def checked_metadata(metadata: Any) -> tuple[list[NodeType], list[EdgeType]]:
    """The types as lists, and each edge type as a tuple, which JSON does not keep."""
    is_pair = isinstance(metadata, tuple | list) and len(metadata) == 2
    if not is_pair or isinstance(metadata[0], str) or not metadata[0]:
        raise ValueError("metadata must be data.metadata(): the node types, and the edge types")
    nodes, edges = list(metadata[0]), [tuple(edge) for edge in metadata[1]]
    for edge in edges:
        if len(edge) != 3 or edge[0] not in nodes or edge[2] not in nodes:
            raise ValueError(f"{edge} must be (source, name, destination), with ends in {nodes}")
    if len({*nodes, *edges}) < len(nodes) + len(edges):
        raise ValueError("metadata lists a type twice")
    return nodes, edges


def by_type(values: Any, types: Sequence[Any], name: str) -> Mapping[Any, Any]:
    """`values`, which must be None or a mapping from some of these types."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise ValueError(f"{name} must be a dict by type, not {type(values).__name__}")
    for kind in values:
        if kind not in types:
            raise ValueError(f"{name} has {kind!r}, which is not among the model's {types}")
    return values


def for_each(value: Any, types: Sequence[Any], name: str) -> dict[Any, Any]:
    """One value for all types, or a mapping, as a full dict. A type that is left out gets None."""
    if not isinstance(value, Mapping):
        return dict.fromkeys(types, value)
    return dict.fromkeys(types) | dict(by_type(value, types, name))
