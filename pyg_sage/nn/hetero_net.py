"""The GraphSAGE network for graphs with node and edge types."""

from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from functools import cache
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import ModuleList
from torch_geometric.data import HeteroData
from torch_geometric.nn import Aggregation
from torch_geometric.nn.dense.linear import Linear, is_uninitialized_parameter
from torch_geometric.typing import Adj, EdgeType, NodeType

from pyg_sage._compat import is_eager
from pyg_sage.graph.block import Block, edge_list, first_rows, reach
from pyg_sage.graph.sparse import take_rows
from pyg_sage.graph.typed import naming
from pyg_sage.nn.conv import (
    Activation,
    WeightedSAGEConv,
    check_block,
    materialize,
    materialize_linear,
)
from pyg_sage.nn.edge_features import block_of, check_presence, materialize_edges
from pyg_sage.nn.hetero_inference import infer_types
from pyg_sage.nn.hetero_layer import NodeUpdate, can_fuse_update, fused_update
from pyg_sage.nn.hetero_types import ModulesByType, Relation, by_type, checked_metadata, for_each
from pyg_sage.nn.inference import Partition, Placement, is_weighted
from pyg_sage.nn.stack import Stack, check_hops, evaluating

Features = dict[NodeType, Tensor]
Rows = dict[NodeType, int]  #: How many of each type's first nodes.
_Edges = dict[EdgeType, tuple[Any, Tensor | None, Tensor | None]]  # With weights and features.


class HeteroSAGENet(Stack):
    """`SAGENet` for a `HeteroData`: each layer has a `WeightedSAGEConv` for each relation.

    The relations r into a node's type are summed before the activation, so that a single relation
    gives `SAGENet` exactly. A type that no relation enters has `W x_i` in place of the sum::

        z_i = act(Σ_r W_r [n_i^r ‖ x_i]) + bias
        out = z_i / ‖z_i‖₂

    Args:
        metadata: The node types and the edge types, as `data.metadata()` gives them.
        in_channels: The input width, or one for each node type; -1 takes it from the first call.
        hidden_channels: The layers' width.
        num_layers: The number of layers, from 1.
        out_channels: The number of outputs, from a linear head for each node type. Without it
            the network returns the embeddings.
        edge_dim: The width of the edge features: one for all relations, or one for each relation
            that has any. -1 takes it from the first call.
        dropout, head, input_dropout, norm, residual, act, last_act: As in `SAGENet`.
        project: If False, the convs have no Q and no W: a layer adds `root_scale` times a node's
            input to the sum of its relations' aggregates. All types then need one width.
        aggr, q_act, normalize, bias, aggr_kwargs: As in `WeightedSAGEConv`.

    Example:
        >>> data = HeteroData(user={"x": torch.randn(3, 8)}, item={"x": torch.randn(4, 5)})
        >>> data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 2], [3, 3, 0]])
        >>> model = HeteroSAGENet(data.metadata(), -1, 32, num_layers=2, out_channels=7)
        >>> model(data.x_dict, data.edge_index_dict)["item"].shape
        torch.Size([4, 7])
    """

    def __init__(
        self,
        metadata: tuple[Sequence[NodeType], Sequence[EdgeType]],
        in_channels: int | Mapping[NodeType, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        head: bool = True,
        *,
        input_dropout: float = 0.0,
        norm: str | None = None,
        residual: bool = False,
        act: Activation = "relu",
        last_act: bool = True,
        aggr: str | list[str] | Aggregation = "mean",
        q_act: Activation = None,
        normalize: bool = True,
        bias: bool = True,
        edge_dim: int | Mapping[EdgeType, int] | None = None,
        project: bool = True,
        root_scale: float = 1.0,
        aggr_kwargs: dict[str, Any] | None = None,
    ) -> None:
        between = dropout, input_dropout, norm, residual
        super().__init__(hidden_channels, num_layers, out_channels, head, *between)
        self.node_types, self.edge_types = nodes, edges = checked_metadata(metadata)
        self.in_channels, self.edge_dim = in_channels, edge_dim
        self.incoming = {kind: [edge for edge in edges if edge[2] == kind] for kind in nodes}
        widths, edge_dims = (
            for_each(in_channels, nodes, "in_channels"),
            for_each(edge_dim, edges, "edge_dim"),
        )
        for kind, width in widths.items():
            if width is None or (width < 1 and width != -1):
                raise ValueError(f"in_channels needs a width or -1 for {kind!r}, not {width}")
        self._is_lazy = -1 in (*widths.values(), *edge_dims.values())
        self.relations: Any = ModuleList(Relation(edge_dims[kind]) for kind in edges)

        options: dict[str, Any] = dict(aggr=aggr, q_act=q_act, aggr_kwargs=aggr_kwargs)
        options |= dict(act=None, normalize=False, bias=False)  # Those follow the sum.
        self.convs: Any = ModuleList()
        self.updates: Any = ModuleList()
        self.norms: Any = ModuleList()
        for i in range(num_layers):
            width, layer_act = self._width(i), act if last_act or i + 1 < num_layers else None
            convs, updates = ModulesByType(), ModulesByType()
            for edge in edges:
                own = deepcopy(options)
                own.update(edge_dim=edge_dims[edge], project=project)
                if root_scale != 1 or not project:  # The relations share the node's own term.
                    own["root_scale"] = root_scale / len(self.incoming[edge[2]])
                convs[edge] = WeightedSAGEConv((widths[edge[0]], widths[edge[2]]), width, **own)
            for kind in nodes:
                root = None if self.incoming[kind] else widths[kind]
                updates[kind] = NodeUpdate(root, width, deepcopy(layer_act), normalize, bias)
            self.convs.append(convs)
            self.updates.append(updates)
            self.norms.append(ModulesByType({kind: self._new_norm(i) for kind in nodes}))
            widths = dict.fromkeys(nodes, width)
        self.head = None
        if self.num_inner == num_layers:
            heads = {kind: Linear(hidden_channels, self.out_channels) for kind in nodes}
            self.head = ModulesByType(heads)

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        groups: Any = (*self.convs, *self.updates, *self.norms, self.head or {})
        for module in (*self.relations, *(part for group in groups for part in group.values())):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def forward(
        self,
        x_dict: Mapping[NodeType, Tensor],
        edge_index_dict: Mapping[EdgeType, Adj],
        edge_weight: Mapping[EdgeType, Tensor] | None = None,
        num_sampled_nodes_per_hop: Mapping[NodeType, list[int]] | None = None,
        num_sampled_edges_per_hop: Mapping[EdgeType, list[int]] | None = None,
        *,
        edge_attr: Mapping[EdgeType, Tensor] | None = None,
        node_types: Collection[NodeType] | None = None,
    ) -> Features:
        """Applies the network to a graph, or to a sampled batch.

        Args:
            x_dict: [N, in] for every node type, dense or sparse.
            edge_index_dict: [2, E] or a sparse destination × source matrix, by relation. A
                relation that is left out has no edges.
            edge_weight: [E], for the relations that have weights.
            num_sampled_nodes_per_hop: `batch.num_sampled_nodes_dict`. Each layer then computes
                only the rows that the seeds need.
            num_sampled_edges_per_hop: `batch.num_sampled_edges_dict`. It spares a GPU a wait.
            edge_attr: [E, edge_dim], for the relations that have an `edge_dim`.
            node_types: The types to return, all by default. Only what they need is computed.

        Returns:
            By node type, [N, out] or, with hop counts, [seeds, out].
        """
        xs = self._features(x_dict)
        edges = self._edges(edge_index_dict, edge_weight, edge_attr, xs)
        nodes, counts = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        wanted = self._wanted(node_types)
        if nodes is not None:
            nodes = by_type(nodes, self.node_types, "num_sampled_nodes_per_hop")
            counts = by_type(counts, self.edge_types, "num_sampled_edges_per_hop")
        elif counts is not None:
            raise ValueError("num_sampled_edges_per_hop needs num_sampled_nodes_per_hop too")
        rows = dict.fromkeys(xs, 0) | {k: self._seeds(k, xs[k], nodes) for k in wanted}
        if self._is_lazy:
            self._materialize(xs, {kind: attr for kind, (_, _, attr) in edges.items()})
        if self._can_fuse(rows):
            xs = self._fused(xs, edges, rows, nodes, counts)
        else:
            xs = self._plain(xs, edges, rows, nodes is not None)
        return {kind: self.head[kind](xs[kind]) if self.head else xs[kind] for kind in wanted}

    def _features(self, x_dict: Any) -> Features:
        given, xs = by_type(x_dict, self.node_types, "x_dict"), {}
        for kind in self.node_types:
            x = given.get(kind)
            if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
                raise ValueError(f"x_dict needs a floating-point [nodes, channels] {kind!r} matrix")
            xs[kind] = self._widen(x)
        return xs

    def _edges(
        self, edge_index_dict: Any, edge_weight: Any, edge_attr: Any, xs: Features
    ) -> _Edges:
        """Every relation's edges, weights and features. Notes how the network is trained."""
        given = by_type(edge_index_dict, self.edge_types, "edge_index_dict")
        weights = by_type(edge_weight, self.edge_types, "edge_weight")
        attrs = by_type(edge_attr, self.edge_types, "edge_attr")
        found, trains = {}, self.training and torch.is_grad_enabled()
        for kind, relation in zip(self.edge_types, self.relations, strict=True):
            edges, weight, attr = given.get(kind), weights.get(kind), attrs.get(kind)
            if edges is None:
                edges, attr = self._no_edges(kind, attr, xs[kind[2]].device)
            elif trains:
                relation._trained_weighted[weight is not None or is_weighted(edges)] = None
            if (relation.edge_dim is None) != (attr is None):
                with naming(kind):
                    check_presence(relation.edge_dim is not None, attr is not None)
            found[kind] = edges, weight, attr
        return found

    def _no_edges(self, kind: EdgeType, attr: Any, device: torch.device) -> tuple[Tensor, Any]:
        """The `edge_index` and the features of a relation that was left out."""
        part: Any = getattr(self.convs[0][kind], "E", None)
        if attr is None and type(part) is Linear and not is_uninitialized_parameter(part.weight):
            attr = torch.empty(0, part.weight.size(1), device=device)
        return torch.empty(2, 0, dtype=torch.long, device=device), attr

    def _wanted(self, node_types: Any) -> list[NodeType]:
        if node_types is None:
            return self.node_types
        names = [node_types] if isinstance(node_types, str) else node_types
        return list(by_type(dict.fromkeys(names), self.node_types, "node_types"))

    def _seeds(self, kind: NodeType, x: Tensor, nodes: Any) -> int:
        if nodes is None:
            return x.size(0)
        if kind not in nodes:
            return 0
        check_hops(nodes[kind], self.num_layers, x.size(0))
        return int(nodes[kind][0])

    def _materialize(self, xs: Features, attrs: Mapping[EdgeType, Tensor | None]) -> None:
        """Shapes every lazy weight, whether this call needs it or not."""
        for edge in self.edge_types:
            with naming(edge):
                for i, convs in enumerate(self.convs):
                    if isinstance(conv := convs[edge], WeightedSAGEConv):
                        materialize_edges(conv, attrs[edge])
                        if i == 0:
                            materialize(conv, xs[edge[0]].size(1), xs[edge[2]].size(1))
        for kind, x in xs.items():
            with naming(kind):
                materialize_linear(self.updates[0][kind].root, 0, x.size(1))
        self._is_lazy = False

    def _needed_rows(self, wanted: Rows, sources: Callable[[EdgeType, int], int]) -> list[Rows]:
        """The rows of each layer's input and, last, those `wanted` of the output.

        `sources` says how many first sources a relation reads for that many first destinations.
        """
        layers = [wanted]
        for _ in range(self.num_layers):
            rows = dict(layers[0])
            for edge in self.edge_types:
                if destinations := layers[0][edge[2]]:
                    rows[edge[0]] = max(rows[edge[0]], sources(edge, destinations))
            layers.insert(0, rows)
        return layers

    def _can_fuse(self, wanted: Rows) -> bool:
        """Looks only at the parts that these rows can depend on."""
        if not is_eager():
            return False
        needed = self._needed_rows(wanted, lambda edge, rows: 1)
        return all(
            can_fuse_update(updates[kind], [convs[edge] for edge in self.incoming[kind]])
            for convs, updates, rows in zip(self.convs, self.updates, needed[1:], strict=True)
            for kind in rows
            if rows[kind]
        )

    def _fused(self, xs: Features, edges: _Edges, seeds: Rows, nodes: Any, counts: Any) -> Features:
        blocks = {}
        for edge, parts in edges.items():
            with naming(edge):
                blocks[edge] = block_of(*parts, xs[edge[0]].size(0), xs[edge[2]].size(0))

        @cache
        def part(edge: EdgeType, rows: int) -> Block:
            if nodes is None:  # Without seeds, a type is needed whole or not at all.
                return blocks[edge]
            per_hop = nodes.get(edge[0], []), nodes.get(edge[2], []), counts.get(edge)
            return first_rows(blocks[edge], rows, per_hop)

        rows = self._needed_rows(seeds, lambda edge, rows: part(edge, rows).sources_read)
        xs = {kind: self.input_dropout(x) if rows[0][kind] else x for kind, x in xs.items()}
        for i, (convs, wanted) in enumerate(zip(self.convs, rows[1:], strict=True)):
            new = {}
            for kind, x in xs.items():
                if wanted[kind] == 0:
                    new[kind] = torch.empty(0, self._width(i), dtype=x.dtype, device=x.device)
                    continue
                inputs = []
                for edge in self.incoming[kind]:
                    conv, block = convs[edge], part(edge, wanted[kind])
                    with naming(edge):
                        check_block(conv, xs[edge[0]], x, block)
                    inputs.append((conv, xs[edge[0]], block))
                new[kind] = self._fused_layer(i, kind, x, wanted[kind], inputs, fused_update)
            xs = new
        return xs

    def _plain(self, xs: Features, edges: _Edges, seeds: Rows, is_batch: bool) -> Features:
        """Calls the convs, on all their edges. Rows that nothing needs come back as 0."""

        def sources(edge: EdgeType, rows: int) -> int:
            if is_batch and self.norm == "batch":  # Its moments depend on the rows.
                return int(reach(edge_list(edges[edge][0], None)[0], rows))
            return xs[edge[0]].size(0)

        rows = self._needed_rows(seeds, sources)
        xs = {kind: self.input_dropout(x) if rows[0][kind] else x for kind, x in xs.items()}
        for i, wanted in enumerate(rows[1:]):
            new = {}
            for kind, x in xs.items():
                if wanted[kind] == 0:
                    new[kind] = torch.zeros(len(x), self._width(i), dtype=x.dtype, device=x.device)
                    continue
                inputs = [(xs[edge[0]], *edges[edge]) for edge in self.incoming[kind]]
                out = self._plain_layer(i, kind, x, wanted[kind], inputs)
                new[kind] = F.pad(out, [0, 0, 0, x.size(0) - wanted[kind]])
            xs = new
        return {kind: x[: seeds[kind]] for kind, x in xs.items()}

    def _fused_layer(
        self,
        index: int,
        kind: NodeType,
        x: Tensor,
        rows: int,
        inputs: Any,
        compute: Callable[..., Tensor],
    ) -> Tensor:
        """One layer for the first `rows` nodes of a type, by `fused_update` or `receive_all`."""
        rate = self._fused_rate(index, self.norms[index][kind])
        with naming(kind):
            out = compute(self.updates[index][kind], x, rows, inputs, rate or 0.0)
        return self._between(index, kind, x, out) if rate is None else out

    def _plain_layer(self, index: int, kind: NodeType, x: Tensor, rows: int, inputs: Any) -> Tensor:
        """The same, from the sources, edges, weights and features of each incoming relation."""
        terms = []
        for edge, (x_src, edges, weight, attr) in zip(self.incoming[kind], inputs, strict=True):
            features = {} if attr is None else {"edge_attr": attr}
            terms.append(self.convs[index][edge]((x_src, x), edges, weight, **features))
        return self._between(index, kind, x, self.updates[index][kind](x, terms)[:rows])

    def _between(self, index: int, kind: NodeType, x: Tensor, out: Tensor) -> Tensor:
        out = self.norms[index][kind](out)
        if self._adds_input(index):
            out = out + take_rows(x, 0, out.size(0))
        return self.dropout(out) if index < self.num_inner else out

    def inference(
        self,
        data: HeteroData,
        edge_weight: Mapping[EdgeType, Tensor] | Literal["auto"] | None = "auto",
        *,
        edge_attr: Mapping[EdgeType, Tensor] | None = None,
        node_types: Collection[NodeType] | None = None,
        chunk_size: int | None = None,
        embeddings: bool = False,
        device: torch.device | str | None = None,
        partition: Partition | None = None,
    ) -> Features:
        """Every node's output from all its neighbours, layer by layer, as in eval mode.

        Args:
            data: The graph, with `x` for every node type, and edges as `edge_index`, `adj_t` or a
                store's.
            edge_weight: [E] for the relations that have weights, or None for none. "auto" decides
                for each relation as `SAGENet.inference` does.
            edge_attr: By default `data`'s, for the relations that have an `edge_dim`.
            node_types: The types to return, all by default. Only what they need is computed.
            chunk_size, embeddings, device, partition: As in `SAGENet.inference`.

        Returns:
            By node type, [N, out], with no gradient.

        Example:
            >>> data = HeteroData(user={"x": torch.randn(3, 8)}, item={"x": torch.randn(4, 5)})
            >>> data["user", "buys", "item"].edge_index = torch.tensor([[0, 1, 2], [3, 3, 0]])
            >>> model = HeteroSAGENet(data.metadata(), {"user": 8, "item": 5}, 32, 2, 7)
            >>> model.inference(data, node_types=["item"])["item"].shape
            torch.Size([4, 7])
        """
        with evaluating(self):
            placement, wanted = Placement(chunk_size, device, partition), self._wanted(node_types)
            return infer_types(self, data, edge_weight, edge_attr, wanted, embeddings, placement)
