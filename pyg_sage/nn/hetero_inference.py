"""Exact inference over a whole typed graph: one pass for each layer and node type."""

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData
from torch_geometric.typing import EdgeType, NodeType

from pyg_sage.graph.block import Block
from pyg_sage.graph.typed import has_edges, naming
from pyg_sage.nn.edge_features import features_of
from pyg_sage.nn.hetero_layer import receive_all
from pyg_sage.nn.hetero_types import by_type, for_each
from pyg_sage.nn.inference import (
    Arrival,
    Inflow,
    Pass,
    Placement,
    check_convs,
    whole_features,
    whole_graph,
)


def infer_types(
    net: Any,
    data: HeteroData,
    edge_weight: Any,
    edge_attr: Any,
    wanted: list[NodeType],
    embeddings: bool,
    placement: Placement,
) -> dict[NodeType, Tensor]:
    """`HeteroSAGENet.inference`, for a network that is in eval mode."""
    if not isinstance(data, HeteroData):
        raise ValueError(f"inference takes the graph as a HeteroData, not {type(data).__name__}")
    check_convs([conv for convs in net.convs for conv in convs.values()])
    stores, xs = by_type(dict(data.node_items()), net.node_types, "data"), {}
    for kind in net.node_types:
        with naming(kind):
            xs[kind] = net.input_dropout(whole_features(stores.get(kind)))
    blocks = _whole_blocks(net, data, edge_weight, edge_attr, xs)
    net._materialize(xs, {edge: features_of(block) for edge, block in blocks.items()})
    sizes = {kind: x.size(0) * (kind in wanted) for kind, x in xs.items()}
    rows = net._needed_rows(sizes, lambda edge, rows: blocks[edge].sources_read)
    fuses, homes = net._can_fuse(sizes), {kind: placement.home(x) for kind, x in xs.items()}
    for i in range(net.num_layers):
        new, last = {}, i + 1 == net.num_layers
        for kind, x in xs.items():
            if rows[i + 1][kind] == 0:
                x = torch.empty(0, x.size(1))
            edges, convs = net.incoming[kind] if len(x) else [], net.convs[i]
            inflows = [Inflow(convs[e], xs[e[0]], x.size(1), blocks[e], fuses) for e in edges]
            compute = partial(_fused if fuses else _plain, net, i, kind)
            layer = Pass(inflows, net, net._width(i), compute, homes[kind])
            if last and kind in wanted and net.head and not embeddings:
                layer.end_with(net.head[kind])
            new[kind] = layer.run([xs[edge[0]] for edge in edges], x, placement)
        xs = new
    return {kind: xs[kind] for kind in wanted}


def _whole_blocks(
    net: Any, data: HeteroData, edge_weight: Any, edge_attr: Any, xs: dict[NodeType, Tensor]
) -> dict[EdgeType, Block]:
    listed = {edge: store for edge, store in data.edge_items() if has_edges(store)}
    stores = by_type(listed, net.edge_types, "data")
    if not isinstance(edge_weight, str):
        edge_weight = by_type(edge_weight, net.edge_types, "edge_weight")
    weights = for_each(edge_weight, net.edge_types, "edge_weight")
    attrs, blocks = by_type(edge_attr, net.edge_types, "edge_attr"), {}
    for edge, relation in zip(net.edge_types, net.relations, strict=True):
        store, weight, attr = stores.get(edge, {}), weights[edge], attrs.get(edge)
        names = [name for name in ("edge_index", "adj_t", "adjacency") if name in store]
        if names:
            edges = store[names[0]]
        else:
            edges, attr = net._no_edges(edge, attr, xs[edge[2]].device)
            weight = None if isinstance(weight, str) else weight
        with naming(edge):
            sizes = xs[edge[0]].size(0), xs[edge[2]].size(0)
            blocks[edge] = whole_graph(relation, store, edges, weight, attr, *sizes)
    return blocks


def _fused(net: Any, index: int, kind: NodeType, x: Tensor, arrivals: list[Arrival]) -> Tensor:
    return net._fused_layer(index, kind, x, x.size(0), arrivals, receive_all)


def _plain(net: Any, index: int, kind: NodeType, x: Tensor, arrivals: list[Arrival]) -> Tensor:
    inputs = [
        (sent, block.graph.edge_index(), block.weight, features_of(block))
        for _, sent, block in arrivals
    ]
    return net._plain_layer(index, kind, x, x.size(0), inputs)
