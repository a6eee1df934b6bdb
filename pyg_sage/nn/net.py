"""The GraphSAGE network."""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.nn.dense.linear import Linear
from torch_geometric.typing import Adj, OptTensor

from pyg_sage.graph.block import Block, trim
from pyg_sage.graph.sparse import dense_or_csr, to_dense
from pyg_sage.nn._fused.dense import dropout
from pyg_sage.nn.conv import Activation, WeightedSAGEConv
from pyg_sage.nn.inference import Partition, infer

_NORMS: dict[str | None, Callable[[int], torch.nn.Module]] = {
    None: torch.nn.Identity,
    "layer": torch.nn.LayerNorm,
    "batch": torch.nn.BatchNorm1d,
}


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
        **conv_kwargs: Further arguments of `WeightedSAGEConv`, such as `aggr` or `q_act`.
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
        **conv_kwargs: Any,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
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
        self.dropout, self.input_dropout = float(dropout), float(input_dropout)
        self.norm, self.residual = norm, residual

        has_head = head and out_channels is not None
        widths = [in_channels] + [hidden_channels] * (num_layers - 1)
        widths.append(hidden_channels if has_head else self.out_channels)
        acts = [act] * (num_layers - 1) + [act if last_act else None]
        self.convs = torch.nn.ModuleList(
            # Copies, so that layers do not partition a learnable activation or aggregation.
            WeightedSAGEConv(*pair, act=deepcopy(layer_act), **deepcopy(conv_kwargs))
            for pair, layer_act in zip(pairwise(widths), acts, strict=True)
        )
        #: How many convs feed another layer, and so get a norm, a residual and dropout.
        self.num_inner = num_layers if has_head else num_layers - 1
        self.norms = torch.nn.ModuleList(
            _NORMS[norm if i < self.num_inner else None](hidden_channels) for i in range(num_layers)
        )
        self.head = Linear(hidden_channels, self.out_channels) if has_head else None

    def reset_parameters(self) -> None:
        for module in (*self.convs, *self.norms, self.head):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()  # type: ignore[union-attr, operator]

    def forward(
        self,
        x: Tensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        num_sampled_nodes_per_hop: list[int] | None = None,
        num_sampled_edges_per_hop: list[int] | None = None,
    ) -> Tensor:
        """One row for each node or, given a batch's hop counts, for each of its seeds.

        With the counts, each layer computes only the rows that the seeds need.
        """
        if num_sampled_nodes_per_hop is not None:
            _check_hops(self.num_layers, len(num_sampled_nodes_per_hop) - 1)
        if not torch.jit.is_scripting():
            x = self._widen(x)
            if self._can_fuse(x):
                counts = num_sampled_nodes_per_hop, num_sampled_edges_per_hop
                return self._fused(x, edge_index, edge_weight, *counts)
        if self.training and self.input_dropout > 0:
            x = F.dropout(to_dense(x), self.input_dropout)
        for i, (conv, norm) in enumerate(zip(self.convs, self.norms)):  # noqa: B905 (TorchScript)
            out = norm(conv(x, edge_index, edge_weight))
            if i < self.num_inner:
                out = F.dropout(self._add_input(i, out, x), self.dropout, self.training)
            x = out
        if num_sampled_nodes_per_hop is not None:
            x = x[: num_sampled_nodes_per_hop[0]]
        return x if self.head is None else self.head(x)

    def _add_input(self, layer: int, out: Tensor, x: Tensor) -> Tensor:
        if self.residual and 0 < layer < self.num_inner:
            return out + (x if x.size(0) == out.size(0) else x[: out.size(0)])
        return out

    @torch.jit.unused
    def _can_fuse(self, x: Tensor) -> bool:
        return x.dim() == 2 and all(
            conv.can_fuse() and conv.flow == "source_to_target" for conv in self._convs()
        )

    @torch.jit.unused
    def _convs(self) -> list[Any]:
        return list(self.convs)

    @torch.jit.unused
    def _fused(
        self,
        x: Tensor,
        edge_index: Any,
        edge_weight: OptTensor,
        nodes_per_hop: list[int] | None,
        edges_per_hop: list[int] | None,
    ) -> Tensor:
        whole = Block.of(edge_index, edge_weight, x.size(0), x.size(0))
        whole = whole.padded_for(self._convs()[0].reduce)
        blocks = [whole] * self.num_layers
        if nodes_per_hop is not None:
            blocks = trim(whole, self.num_layers, nodes_per_hop, edges_per_hop)
        x = dropout(x, self.input_dropout if self.training else 0.0)
        for i, (conv, block) in enumerate(zip(self.convs, blocks, strict=True)):
            p = self.dropout if self.training and i < self.num_inner else 0.0
            if self.norm is None and not self.residual:
                x = conv(x, block, dropout=p)
            else:
                x = dropout(self.after_conv(i, conv(x, block), x), p)
        return x if self.head is None else self.head(x)

    @torch.jit.unused
    def _widen(self, x: Tensor) -> Tensor:
        """Features stored in 16 bits, in the weights' dtype; sparse ones as CSR."""
        if not isinstance(x, Tensor):
            raise ValueError(f"x must be a tensor, not {type(x).__name__}")
        x, narrow = dense_or_csr(x), x.dtype in (torch.float16, torch.bfloat16)
        return x.to(self._convs()[0].Q.bias.dtype) if narrow else x

    @torch.jit.unused
    def after_conv(self, layer: int, out: Tensor, x: Tensor) -> Tensor:
        """The norm and residual of a conv's output `out`, whose input was `x`."""
        norm = self.norms[layer]
        if isinstance(norm, torch.nn.BatchNorm1d) and len(out) == 1:  # One row has no variance.
            moments = norm.running_mean, norm.running_var
            out = F.batch_norm(out, *moments, norm.weight, norm.bias, eps=norm.eps)
        else:
            out = norm(out)
        return self._add_input(layer, out, x)

    @torch.jit.unused
    def inference(
        self,
        data: Data,
        edge_weight: OptTensor = None,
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
            edge_weight: One weight an edge. `data.edge_weight` is not used unless passed here.
            chunk_size: The most nodes to compute at once; the result does not depend on it.
            embeddings: Whether to stop before the head.
            device: Where the layers' outputs are kept, `data.x`'s device by default. The work is
                done on the model's device.
            partition: Splits each layer's nodes among several processes.
        """
        modes = {module: module.training for module in self.modules()}
        self.eval()
        try:
            with torch.no_grad():
                return infer(self, data, edge_weight, chunk_size, embeddings, device, partition)
        finally:
            for module, mode in modes.items():
                module.training = mode


def _check_hops(num_layers: int, hops: int) -> None:
    if hops < num_layers:
        raise ValueError(
            f"the model has {num_layers} layers, but the batch was sampled with {hops} fan-outs: "
            "give the loader one fan-out for each layer"
        )
