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

from pyg_sage._compat import is_eager
from pyg_sage.graph.block import Block, edge_list, trim, trimmed_rows
from pyg_sage.graph.sparse import dense_or_csr, to_dense
from pyg_sage.nn._fused.dense import dropout
from pyg_sage.nn._fused.layer import stock_test
from pyg_sage.nn.conv import Activation, WeightedSAGEConv, can_bypass, check_features, fused_layer
from pyg_sage.nn.inference import Partition, infer, is_weighted

HopCounts = Optional[list[int]]  # noqa: UP045 (`to_hetero` fails on `|` with torch 2.7)


class Dropout(torch.nn.Dropout):
    """torch's, but faster on the CPU, and for sparse features too."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript would compile both tests)
            if is_eager():
                return dropout(dense_or_csr(x), self.p)
        return F.dropout(to_dense(x), self.p)


class BatchNorm(torch.nn.BatchNorm1d):
    """torch's, but a single row, which has no variance, gets the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        out = self._normalize(x.flatten(0, -2))  # Channels come last here, and second in torch.
        return out if x.dim() == 2 else out.view_as(x)

    def _normalize(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and x.size(0) != 1:  # TorchScript has no `super`.
            return super().forward(x)
        state = self.running_mean, self.running_var, self.weight, self.bias
        if x.size(0) == 1 or not self.training:
            return F.batch_norm(x, *state, eps=self.eps)
        self.num_batches_tracked.add_(1)  # type: ignore[union-attr]
        return F.batch_norm(x, *state, True, self.momentum, self.eps)  # type: ignore[arg-type]


_NORMS = {None: torch.nn.Identity, "layer": torch.nn.LayerNorm, "batch": BatchNorm}
_is_dropout, _is_identity = stock_test(Dropout), stock_test(torch.nn.Identity)


class SAGENet(torch.nn.Module):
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
        project: If False, the convs have no Q and no W, and only the last one normalises.
        aggr, q_act, normalize, bias, root_scale, aggr_kwargs, flow, node_dim, decomposed_layers:
            As in `WeightedSAGEConv`.

    Example:
        >>> model = SAGENet(16, 32, num_layers=2, out_channels=7, dropout=0.5)
        >>> data = Data(x=torch.randn(4, 16), edge_index=torch.tensor([[0, 1, 2], [1, 2, 1]]))
        >>> model(data.x, data.edge_index).shape
        torch.Size([4, 7])
    """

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
        project: bool = True,
        root_scale: float = 1.0,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if out_channels is not None and out_channels < 1:
            raise ValueError(f"out_channels must be at least 1, or None, not {out_channels}")
        if not (0 <= dropout <= 1 and 0 <= input_dropout <= 1):
            raise ValueError(f"dropout rates run from 0 to 1, not {dropout} and {input_dropout}")
        if norm not in _NORMS:
            raise ValueError(f"norm must be 'layer', 'batch' or None, not {norm!r}")
        if out_channels == 1 and not head:
            raise ValueError(
                "head=False needs out_channels of at least 2: a unit vector of width 1 is always "
                "1 or -1, and cannot learn"
            )
        self.in_channels, self.hidden_channels = in_channels, hidden_channels
        self.num_layers = num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.dropout, self.input_dropout = Dropout(float(dropout)), Dropout(float(input_dropout))
        self.norm, self.residual = norm, residual

        has_head = head and out_channels is not None
        widths = [in_channels] + [hidden_channels] * (num_layers - 1)
        widths.append(hidden_channels if has_head else self.out_channels)
        acts = [act] * (num_layers - 1) + [act if last_act else None]
        options: dict[str, Any] = dict(aggr=aggr, q_act=q_act, normalize=normalize, bias=bias)
        options |= dict(aggr_kwargs=aggr_kwargs, flow=flow, node_dim=node_dim)
        options |= dict(decomposed_layers=decomposed_layers, project=project, root_scale=root_scale)
        self.convs = torch.nn.ModuleList(
            # Copies, so that layers do not share a learnable activation or aggregation.
            WeightedSAGEConv(*pair, act=deepcopy(layer_act), **deepcopy(options))
            for pair, layer_act in zip(pairwise(widths), acts, strict=True)
        )
        for conv in () if project else self.convs[:-1]:
            conv.normalize = False  # type: ignore[assignment]
        #: How many convs feed another layer, and so get a norm, a residual and dropout.
        self.num_inner = num_layers if has_head else num_layers - 1
        self.norms = torch.nn.ModuleList(
            _NORMS[norm if i < self.num_inner else None](hidden_channels) for i in range(num_layers)
        )
        self.head = Linear(hidden_channels, self.out_channels) if has_head else None
        #: Has the key True once a training call had edge weights, and False once one had none.
        self._trained_weighted = dict[bool, None]()
        self.register_state_dict_post_hook(_save_training)
        self.register_load_state_dict_pre_hook(_load_training)

    def reset_parameters(self) -> None:
        """Draws all weights anew."""
        self._trained_weighted.clear()
        for module in (*self.convs, *self.norms, self.head):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[union-attr, operator]

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        num_sampled_nodes_per_hop: HopCounts = None,
        num_sampled_edges_per_hop: HopCounts = None,
    ) -> Tensor:
        """Applies the network to a graph, or to a sampled batch.

        Args:
            x: [N, in], dense or sparse.
            edge_index: [2, E], or a sparse destination × source matrix of the weights.
            edge_weight: [E] or [E, 1].
            num_sampled_nodes_per_hop: `batch.num_sampled_nodes`. Each layer then computes only
                the rows that the seeds need, and batch norm sees only those.
            num_sampled_edges_per_hop: `batch.num_sampled_edges`. It spares a GPU a wait.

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
                return self._fused(x, edge_index, edge_weight, nodes, edges)
        if not symbolic and nodes is not None and self.norms[0].training:
            rows = self._rows(x, edge_index, nodes, edges)
        x = self.input_dropout(x)
        for i in range(self.num_layers):
            if rows is None:
                x = self._layer(i, x, None, edge_index, edge_weight)
            else:  # Hooks and explainers see all edges, so the rows that are cut come back as 0.
                out = self._layer(i, x, None, edge_index, edge_weight, rows[i])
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
        rows: int | None = None,
        fused: Any = None,
    ) -> Tensor:
        """One layer, for training and for inference: the conv, the norm, the residual and dropout.

        `x_dst` defaults to `x`. `rows` keeps that many of the conv's first rows. With `fused`, the
        conv's `FusedLayer`, `x` is what that has sent, and `edges` is a `Block`.
        """
        inner = index < self.num_inner
        adds_input = self.residual and inner and index > 0
        out = own = x if x_dst is None else x_dst
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms)):  # noqa: B905 (TorchScript)
            if i == index:  # TorchScript cannot index modules.
                if not torch.jit.is_scripting() and fused is not None:
                    drop = self.dropout
                    if _is_identity(norm) and _is_dropout(drop) and not adds_input:
                        return fused.receive(x, own, edges, drop.p * (inner and drop.training))
                    out = fused.receive(x, own, edges)
                    rows = out.size(0) if out.size(0) < own.size(0) else None
                elif x_dst is None:
                    out = conv(x, edges, edge_weight)
                else:
                    out = conv((x, x_dst), edges, edge_weight)
                if rows is not None:
                    out = out.narrow(-2, 0, rows)
                out = norm(out)
        if adds_input:
            out = out + (own if rows is None else own.narrow(-2, 0, rows))
        return self.dropout(out) if inner else out

    def _prepare(self, x: Tensor, edges: Any, edge_weight: OptTensor) -> Tensor:
        """Notes how the network is trained; gives 16-bit features the weights' dtype."""
        check_features(x)
        if self.training and torch.is_grad_enabled():
            self._trained_weighted[edge_weight is not None or is_weighted(edges)] = None
        x, narrow = dense_or_csr(x), x.dtype in (torch.float16, torch.bfloat16)
        return x.to(next(self.parameters()).dtype) if narrow else x

    def _fused(
        self, x: Tensor, edges: Any, weight: OptTensor, nodes: list[int] | None, counts: Any
    ) -> Tensor:
        whole = Block.of(edges, weight, x.size(0), x.size(0))
        blocks = [whole] * self.num_layers
        if nodes is not None:
            _check_hops(nodes, self.num_layers, x.size(0))
            blocks = trim(whole, self.num_layers, nodes, counts)
        x = self.input_dropout(x)
        for i, (conv, block) in enumerate(zip(self.convs, blocks, strict=True)):
            fused = fused_layer(conv, x, x, block)
            x = self._layer(i, fused.send(x), x, block, None, fused=fused)
        return x if self.head is None else self.head(x)

    def _rows(
        self, x: Tensor, edges: Adj, nodes: list[int], counts: list[int] | None
    ) -> list[int] | None:
        """The rows that each layer has on the fused path, from which a norm takes its moments."""
        if torch.compiler.is_compiling() and self.norm != "batch":
            return None
        _check_hops(nodes, self.num_layers, x.size(-2))
        pairs = edge_list(edges, None)[0]
        pairs = pairs if self.convs[0].flow == "source_to_target" else pairs.flip(0)
        return trimmed_rows(pairs, x.size(-2), self.num_layers, nodes, counts)

    def inference(
        self,
        data: Data,
        edge_weight: Tensor | Literal["auto"] | None = "auto",
        *,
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
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                return infer(self, data, edge_weight, chunk_size, embeddings, device, partition)
        finally:
            for module, mode in modes.items():
                module.training = mode


def _save_training(net: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """In the state dict's metadata, which `torch.save` keeps and which adds no key."""
    metadata["trained_weighted"] = list(net._trained_weighted)


def _load_training(net: Any, state: Any, prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    """A bare dictionary may hold an earlier epoch of this very network, or any other."""
    unknown = [True, False] if True in net._trained_weighted else []
    net._trained_weighted = dict.fromkeys(metadata.get("trained_weighted", unknown))


def _check_hops(nodes_per_hop: list[int], num_layers: int, num_nodes: int) -> None:
    if len(nodes_per_hop) <= num_layers:
        raise ValueError(
            f"the model has {num_layers} layers, but the batch was sampled with "
            f"{len(nodes_per_hop) - 1} fan-outs: give the loader one fan-out for each layer"
        )
    if nodes_per_hop[0] < 0 or nodes_per_hop[0] > num_nodes:
        raise ValueError(f"the hop counts name {nodes_per_hop[0]} seeds among {num_nodes} nodes")


@torch.fx.wrap
def _seed_rows(x: Tensor, nodes_per_hop: list[int] | None, num_layers: int) -> Tensor:
    if nodes_per_hop is None:
        return x
    _check_hops(nodes_per_hop, num_layers, x.size(-2))
    return x.narrow(-2, 0, nodes_per_hop[0])
