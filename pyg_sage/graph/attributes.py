"""Takes a `Data` apart into its edges, their attributes and everything else."""

from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph.csr import Graph

_STRUCTURE = ("edge_index", "adj_t", "adjacency", "num_nodes")


def take_apart(data: Data) -> tuple[Graph, dict[str, Tensor], dict[str, Any]]:
    """The graph, the edge attributes in the input's order, and the other attributes.

    An edge attribute has one row an edge and, where there are as many nodes as edges, "edge" in its
    name, which is PyG's rule. The values of an `adj_t` become `edge_weight`.
    """
    if not isinstance(data, Data):
        raise ValueError(f"data must be a homogeneous Data, not {type(data).__name__}")
    graph = Graph.of(data)
    others = {key: value for key, value in data.items() if key not in _STRUCTURE}
    on_edges = {
        key: others.pop(key)
        for key, value in list(others.items())
        if isinstance(value, Tensor)
        and value.shape[:1] == (graph.num_edges,)
        and (graph.num_edges != graph.num_dst or "edge" in key)
    }
    for key in "edge_weight", "edge_attr":
        if key in others:
            raise ValueError(
                f"{key} must be a tensor with a row for each of {graph.num_edges} edges"
            )
    if "adj_t" in data and "edge_index" not in data:
        values = Graph.from_adjacency(data.adj_t)[1]
        if values is not None:
            on_edges.setdefault("edge_weight", values)
    return graph, on_edges, others
