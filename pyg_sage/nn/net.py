"""The GraphSAGE network."""

from copy import deepcopy
from itertools import pairwise
from typing import Any, Literal, Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn import Aggregation
from torch_geometric.nn.dense.linear import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_sage.graph.block import edge_list, trim, trimmed_rows
from pyg_sage.nn.conv import Activation, WeightedSAGEConv, can_bypass, fused_layer
from pyg_sage.nn.edge_features import block_of, check_presence, keyword_only_edge_attr
from pyg_sage.nn.inference import Partition, Placement, infer, is_weighted
from pyg_sage.nn.stack import Dropout, Stack, check_hops, evaluating, track_weights

HopCounts = Optional[list[int]]  # noqa: UP045 (`to_hetero` fails on `|` with torch 2.7)


class SAGENet(Stack):
    """A stack of `WeightedSAGEConv` layers with dropout between them, and a linear head.

    Args:
        in_channels: The input width, or -1 to take it from the first call.
        hidden_channels: The layers' width.
        num_layers: The number of conv layers, from 1.
        out_channels: The number of outputs. Without it the network returns the embeddings.
        dropout: The dropout rate between layers and before the head.
        head: Whether a linear head gives the outputs. Without one the last conv does, and its
            unit-length rows cap how confident a classifier can be.
        input_dropout: The dropout rate of the input features.
        norm: "layer" (per node) or "batch", after each conv that feeds another layer.
        residual: Whether each such conv after the first adds its input to its output.
        act: The convs' activation.
        last_act: Whether the last conv has the activation too.
        edge_dim: The width of the edge features, which every conv takes, or -1.
        project: If False, the convs have no Q and no W, and only the last one normalises.
        aggr, q_act, normalize, bias, root_scale, aggr_kwargs, flow, node_dim, decomposed_layers:
            As in `WeightedSAGEConv`.

    Example:
        >>> model = SAGENet(16, 32, num_layers=2, out_channels=7, dropout=0.5)
        >>> data = Data(x=torch.randn(4, 16), edge_index=torch.tensor([[0, 1, 2], [1, 2, 1]]))
        >>> model(data.x, data.edge_index).shape
        torch.Size([4, 7])
    """

    _trained_weighted: dict[bool, None]

    def __init__(
        self,
        in_channels: int,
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
        edge_dim: int | None = None,
        project: bool = True,
        root_scale: float = 1.0,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        between = dropout, input_dropout, norm, residual
        super().__init__(hidden_channels, num_layers, out_channels, head, *between)
        self.in_channels, self.edge_dim = in_channels, edge_dim
        widths = [in_channels, *map(self._width, range(num_layers))]
        acts = [act] * (num_layers - 1) + [act if last_act else None]
        options: dict[str, Any] = dict(aggr=aggr, q_act=q_act, normalize=normalize, bias=bias)
        options |= dict(aggr_kwargs=aggr_kwargs, flow=flow, node_dim=node_dim, edge_dim=edge_dim)
        options |= dict(decomposed_layers=decomposed_layers, project=project, root_scale=root_scale)
        self.convs = torch.nn.ModuleList(
            # Copies, so that layers do not share a learnable activation or aggregation.
            WeightedSAGEConv(*pair, act=deepcopy(layer_act), **deepcopy(options))
            for pair, layer_act in zip(pairwise(widths), acts, strict=True)
        )
        for conv in () if project else self.convs[:-1]:
            conv.normalize = False  # type: ignore[assignment]
        self.norms = torch.nn.ModuleList(map(self._new_norm, range(num_layers)))
        has_head = self.num_inner == num_layers
        self.head = Linear(hidden_channels, self.out_channels) if has_head else None
        track_weights(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"edge_dim": None} | state)
        if "dropout" in state:  # Pickled by a version that kept the rates as numbers.
            for name in "dropout", "input_dropout":
                setattr(self, name, Dropout(state[name]).train(self.training))
            track_weights(self)

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        self._trained_weighted.clear()
        for module in (*self.convs, *self.norms, self.head):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[union-attr, operator]

    @keyword_only_edge_attr
    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        num_sampled_nodes_per_hop: HopCounts = None,
        num_sampled_edges_per_hop: HopCounts = None,
        edge_attr: OptTensor = None,
    ) -> Tensor:
        """Applies the network to a graph, or to a sampled batch.

        Args:
            x: [N, in], dense or sparse.
            edge_index: [2, E], or a sparse destination × source matrix of the weights.
            edge_weight: [E] or [E, 1].
            num_sampled_nodes_per_hop: `batch.num_sampled_nodes`. Each layer then computes only
                the rows that the seeds need, and batch norm sees only those.
            num_sampled_edges_per_hop: `batch.num_sampled_edges`. It spares a GPU a wait.
            edge_attr: [E, edge_dim], or [E] for a width of 1. Keyword-only.

        Returns:
            [N, out] or, with hop counts, [seeds, out].
        """
        nodes, edges = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
        rows: list[int] | None = None
        symbolic = False
        if not torch.jit.is_scripting():
            symbolic = isinstance(x, torch.fx.Proxy)  # As under `to_hetero`.
            x = x if symbolic else self._prepare(x, edge_index, edge_weight)
            if not symbolic and nodes is None and edges is not None:
                raise ValueError("num_sampled_edges_per_hop needs num_sampled_nodes_per_hop too")
            if not symbolic and x.dim() == 2 and all(map(can_bypass, self.convs)):
                return self._fused(x, edge_index, edge_weight, edge_attr, nodes, edges)
        if self.edge_dim is None and edge_attr is not None:
            edge_weight = _weights_alone(edge_weight, edge_attr)
        if not symbolic and nodes is not None and self.norms[0].training:
            rows = self._rows(x, edge_index, nodes, edges)
        x = self.input_dropout(x)
        for i in range(self.num_layers):
            if rows is None:
                x = self._layer(i, x, None, edge_index, edge_weight, edge_attr)
            else:  # Hooks and explainers see all edges, so the rows that are cut come back as 0.
                out = self._layer(i, x, None, edge_index, edge_weight, edge_attr, rows[i])
                x = F.pad(out, [0, 0, 0, x.size(-2) - rows[i]])
        x = _seed_rows(x, nodes, self.num_layers)
        return x if self.head is None else self.head(x)

    def _layer(
        self,
        index: int,
        x: Tensor,
        x_dst: OptTensor,
        edges: Adj,
        edge_weight: OptTensor,
        edge_attr: OptTensor,
        rows: int | None = None,
        fused: Any = None,
    ) -> Tensor:
        """One layer, for training and for inference: the conv, the norm, the residual and dropout.

        `x_dst` defaults to `x`. `rows` keeps that many of the conv's first rows. With `fused`, the
        conv's `FusedLayer`, `x` is what that has sent, and `edges` is a `Block`.
        """
        out = own = x if x_dst is None else x_dst
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms)):  # noqa: B905 (TorchScript)
            if i == index:  # TorchScript cannot index modules.
                if not torch.jit.is_scripting() and fused is not None:
                    rate = self._fused_rate(index, norm)
                    if rate is not None:
                        return fused.receive(x, own, edges, rate)
                    out = fused.receive(x, own, edges)
                    rows = out.size(0) if out.size(0) < own.size(0) else None
                elif self.edge_dim is not None and x_dst is None:
                    out = conv(x, edges, edge_weight, edge_attr=edge_attr)
                elif self.edge_dim is not None:
                    out = conv((x, x_dst), edges, edge_weight, edge_attr=edge_attr)
                elif x_dst is None:
                    out = conv(x, edges, edge_weight)
                else:
                    out = conv((x, x_dst), edges, edge_weight)
                if rows is not None:
                    out = out.narrow(-2, 0, rows)
                out = norm(out)
        if self._adds_input(index):
            out = out + (own if rows is None else own.narrow(-2, 0, rows))
        return self.dropout(out) if index < self.num_inner else out

    def _prepare(self, x: Tensor, edges: Any, edge_weight: OptTensor) -> Tensor:
        """Notes how the network is trained; see `_widen` for the result."""
        x = self._widen(x)
        if self.training and torch.is_grad_enabled():
            self._trained_weighted[edge_weight is not None or is_weighted(edges)] = None
        return x

    def _fused(
        self,
        x: Tensor,
        edges: Any,
        weight: OptTensor,
        attr: OptTensor,
        nodes: Any,
        counts: Any,
        first: Any = None,
    ) -> Tensor:
        """`first` takes the place of the first conv's `FusedLayer`."""
        whole = block_of(edges, weight, attr, x.size(0), x.size(0))
        blocks = [whole] * self.num_layers
        if nodes is not None:
            check_hops(nodes, self.num_layers, x.size(0))
            blocks = trim(whole, self.num_layers, nodes, counts)
        x = self.input_dropout(x)
        for i, (conv, block) in enumerate(zip(self.convs, blocks, strict=True)):
            fused = first if first and i == 0 else fused_layer(conv, x, x, block)
            x = self._layer(i, fused.send(x), x, block, None, None, fused=fused)
        return x if self.head is None else self.head(x)

    def _rows(
        self, x: Tensor, edges: Adj, nodes: list[int], counts: list[int] | None
    ) -> list[int] | None:
        """The rows that each layer has on the fused path, from which a norm takes its moments."""
        if torch.compiler.is_compiling() and str(self.norm) != "batch":  # It may be None.
            return None
        check_hops(nodes, self.num_layers, x.size(-2))
        pairs = edge_list(edges, None)[0]
        pairs = pairs if self.convs[0].flow == "source_to_target" else pairs.flip(0)
        return trimmed_rows(pairs, x.size(-2), self.num_layers, nodes, counts)

    def inference(
        self,
        data: Data,
        edge_weight: Tensor | Literal["auto"] | None = "auto",
        *,
        edge_attr: Tensor | None = None,
        chunk_size: int | None = None,
        embeddings: bool = False,
        device: torch.device | str | None = None,
        partition: Partition | None = None,
    ) -> Tensor:
        """Every node's output from all its neighbours, layer by layer, as in eval mode.

        Memory holds one layer's input, messages and output, and one chunk of work.

        Args:
            data: The graph, with `x` and its edges as `edge_index`, `adj_t` or a store's.
            edge_weight: [E], or None for no weights. "auto" takes `data.edge_weight` if this
                network was trained with weights, and raises ValueError where it cannot tell.
            edge_attr: [E, edge_dim]; by default `data.edge_attr`, if the network has `edge_dim`.
            chunk_size: The most nodes to compute at once; the result does not depend on it.
            embeddings: Whether to stop before the head.
            device: Where the layers' outputs are kept, `data.x`'s device by default. The work is
                done on the model's device.
            partition: Splits each layer's nodes among several processes.

        Returns:
            [N, out], with no gradient.

        Example:
            >>> data = Data(x=torch.randn(4, 16), edge_index=torch.tensor([[0, 1], [1, 2]]))
            >>> SAGENet(16, 32, 2, 7).inference(data, embeddings=True).shape
            torch.Size([4, 32])
        """
        with evaluating(self):
            placement = Placement(chunk_size, device, partition)
            return infer(self, data, edge_weight, edge_attr, embeddings, placement)


@torch.fx.wrap
def _weights_alone(edge_weight: OptTensor, edge_attr: OptTensor) -> OptTensor:
    """Refuses features. `to_hetero` would drop a check whose result nothing uses."""
    check_presence(False, edge_attr is not None)
    return edge_weight


@torch.fx.wrap
def _seed_rows(x: Tensor, nodes_per_hop: list[int] | None, num_layers: int) -> Tensor:
    if nodes_per_hop is None:
        return x
    check_hops(nodes_per_hop, num_layers, x.size(-2))
    return x.narrow(-2, 0, nodes_per_hop[0])
