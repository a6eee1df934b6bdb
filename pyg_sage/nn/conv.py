"""The GraphSAGE layer."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr, inits
from torch_geometric.nn.dense.linear import Linear, is_uninitialized_parameter
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size, SparseTensor
from torch_geometric.utils import is_sparse, is_torch_sparse_tensor, scatter

from pyg_sage.graph.block import Block, edge_weights, sparse_weights
from pyg_sage.graph.csr import sparse_edges
from pyg_sage.graph.sparse import dense_or_csr, to_dense
from pyg_sage.nn._fused.autograd import is_eager
from pyg_sage.nn._fused.dense import l2_normalize
from pyg_sage.nn._fused.layer import FusedLayer

Activation = str | Callable[[Tensor], Tensor] | None

_REDUCTIONS = {aggr.MeanAggregation: "mean", aggr.SumAggregation: "sum", aggr.MaxAggregation: "max"}


class WeightedSAGEConv(MessagePassing):
    """GraphSAGE with a projection of the neighbours, edge weights and L2 normalisation.

    For node i with in-neighbours j and edge weights w (1 when absent)::

        n_i = Σ_j w_ji · q_act(Q x_j) / Σ_j |w_ji|     0 when the denominator is 0
        z_i = act(W [n_i ‖ x_i]) + bias
        out = z_i / ‖z_i‖₂                              a zero row is divided by 1

    Args:
        in_channels: The input width, -1 to take it from the first call, or a (source,
            destination) pair for bipartite graphs.
        out_channels: The output width.
        aggr: "mean" as above, "sum" without the denominator, "max" for the largest weighted
            message, or any other PyG aggregation, which gets the weighted messages.
        act: The activation, as a name, a callable or None.
        q_act: The activation of each message. "relu" gives PinSAGE's layer or, with "max", the
            paper's pooling aggregator.
        normalize: Whether to divide each row by its length.
        bias: Whether to add the last bias. Q and W always have their own.
        **kwargs: Arguments of `MessagePassing`.

    Shapes:
        x is [N, in], dense or sparse CSR, or a pair of source and destination features.
        edge_index is [2, E] or a sparse destination × source matrix whose values are the weights.
        edge_weight is [E] or [E, 1]. The output is [destinations, out].
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str | list[str] | aggr.Aggregation = "mean",
        act: Activation = "relu",
        q_act: Activation = None,
        normalize: bool = True,
        bias: bool = True,
        **kwargs: Any,
    ) -> None:
        if out_channels < 1:
            raise ValueError(f"out_channels must be at least 1, not {out_channels}")
        if aggr in ("lstm", "gru"):
            sizes = {"in_channels": out_channels, "out_channels": out_channels}
            kwargs["aggr_kwargs"] = sizes | (kwargs.get("aggr_kwargs") or {})
        super().__init__(aggr, **kwargs)
        self.in_channels, self.out_channels, self.normalize = in_channels, out_channels, normalize
        self.reduce = _REDUCTIONS.get(type(self.aggr_module), "other")
        self.act = None if act is None else activation_resolver(act)
        self.q_act = None if q_act is None else activation_resolver(q_act)

        source, root = in_channels if isinstance(in_channels, tuple | list) else (in_channels,) * 2
        self.aggr_channels = self._aggregated_width()
        self.Q = _linear(source, out_channels)
        self.W = _linear(self.aggr_channels + root if root > 0 else -1, out_channels)
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def _aggregated_width(self) -> int:
        if self.reduce != "other":
            return self.out_channels
        module, training = self.aggr_module, self.aggr_module.training
        with torch.no_grad():
            probe = torch.ones(2, self.out_channels)
            width = module.eval()(probe, torch.zeros(2, dtype=torch.long), dim_size=1).size(-1)
        module.train(training)
        return width

    def reset_parameters(self) -> None:
        super().reset_parameters()
        for module in (self.Q, self.W, self.act, self.q_act):
            inits.reset(module)
        inits.zeros(self.bias)

    @property
    def root_channels(self) -> int:
        """The width of the destinations' features."""
        return self.W.weight.size(1) - self.aggr_channels

    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """Applies the layer. `dropout` is applied to the output in training, in the same pass."""
        if isinstance(x, Tensor):
            x = (x, x)
        if dropout < 0 or dropout > 1:
            raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
        p = dropout if self.training else 0.0
        if not torch.jit.is_scripting():
            size = self._prepare(x[0], x[1], edge_index, size)
            if x[0].dim() == 2 and self.can_fuse():
                return self._fused(x[0], x[1], edge_index, edge_weight, size, p)

        if isinstance(edge_index, SparseTensor):
            dst, src, values = edge_index.coo()
            edges, edge_weight = torch.stack([src, dst]), sparse_weights(values, edge_weight)
            size = (edge_index.size(1), edge_index.size(0))
        elif is_torch_sparse_tensor(edge_index):
            edges, entries = sparse_edges(edge_index)
            edge_weight = sparse_weights(entries, edge_weight)
            size = (edge_index.size(1), edge_index.size(0))
        else:
            edges = edge_index
        return F.dropout(self._plain(x[0], x[1], edges, edge_weight, size), p, p > 0)

    def _plain(
        self, x_src: Tensor, x_dst: OptTensor, edge_index: Tensor, weight: OptTensor, size: Size
    ) -> Tensor:
        """The formula in torch operations, for scripting, tracing, compiling and explaining."""
        if not torch.jit.is_scripting() and isinstance(edge_index, EdgeIndex):
            edge_index = edge_index.as_tensor()
        x_src = to_dense(x_src)
        forwards = self.flow == "source_to_target"
        sent = self.Q(x_src)
        if self.q_act is not None:
            sent = self.q_act(sent)
        if x_dst is None:
            shape = list(x_src.shape)
            if size is not None:
                stated: int | None = size[1] if forwards else size[0]
                shape[-2] = shape[-2] if stated is None else stated
            shape[-1] = self.W.weight.size(1) - self.aggr_channels
            x_dst = x_src.new_zeros(shape)
        x_dst = to_dense(x_dst)
        num_src, num_dst = x_src.size(-2), x_dst.size(-2)
        if weight is not None:
            weight = edge_weights(weight, edge_index.size(1))
            weight = weight.double() if sent.dtype == torch.float64 else weight.float()
            if self.reduce == "mean":  # The aggregation divides by the degree, so undo that.
                dst = edge_index[1 if forwards else 0].long()
                total = scatter(weight.abs(), dst, 0, num_dst, "mean")
                weight = weight / total.masked_fill(total == 0, 1.0).index_select(0, dst)
            weight = weight.to(sent.dtype)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        neighbors = self.propagate(
            edge_index.long(),
            x=sent,
            edge_weight=weight,
            size=(num_src, num_dst) if forwards else (num_dst, num_src),
        )
        return self.finish(self.W(torch.cat([neighbors, x_dst], -1)))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def finish(self, z: Tensor) -> Tensor:
        """Everything after W: the activation, the bias and the normalisation."""
        if self.act is not None:
            z = self.act(z)
        if self.bias is not None:
            z = z + self.bias
        return l2_normalize(z) if self.normalize else z

    @torch.jit.unused
    def can_fuse(self) -> bool:
        """Whether nothing watches or overrides the steps that the fused layer skips."""
        if not is_eager() or self.explain or self.W.weight.is_meta:
            return False
        watchers = [
            getattr(self, f"_{step}_forward_{kind}")
            for step in ("propagate", "message", "aggregate")
            for kind in ("hooks", "pre_hooks")
        ]
        for part in (self.Q, self.W):
            watchers += [type(part) is not Linear, part._forward_hooks, part._forward_pre_hooks]
        return not any(watchers) and all(
            getattr(type(self), step) is getattr(WeightedSAGEConv, step)
            for step in ("forward", "message", "aggregate", "update", "finish")
        )

    @torch.jit.unused
    def materialize(self, source_channels: int, root_channels: int) -> None:
        """Gives lazy weights their shapes, or checks the shapes that they have."""
        for part, own, width in (
            (self.Q, 0, source_channels),
            (self.W, self.aggr_channels, root_channels),
        ):
            if hasattr(part, "_hook"):
                part.initialize_parameters(part, (torch.empty(0, own + width),))
            if type(part) is Linear and part.weight.size(1) != own + width:
                expected = part.weight.size(1) - own
                raise ValueError(f"x has {width} columns, but the layer takes {expected}")

    @torch.jit.unused
    def _prepare(self, x_src: Tensor, x_dst: OptTensor, edge_index: Any, size: Size) -> Size:
        """Checks the features; returns the size, taken from an `EdgeIndex` if need be."""
        if x_src.dim() < 2 or not x_src.is_floating_point():
            raise ValueError(
                f"x must be a floating-point [nodes, channels] matrix, not {x_src.dtype} of shape "
                f"{list(x_src.shape)}"
            )
        if x_dst is not None:
            self.materialize(x_src.size(-1), x_dst.size(-1))
        else:
            lazy = is_uninitialized_parameter(self.W.weight)
            self.materialize(x_src.size(-1), x_src.size(-1) if lazy else self.root_channels)
        if (
            type(edge_index) is Tensor
            and not is_sparse(edge_index)
            and edge_index.is_floating_point()
        ):
            raise ValueError(f"edge_index must hold integer node ids, not {edge_index.dtype}")
        if size is None and x_dst is None and isinstance(edge_index, EdgeIndex):
            known = edge_index.sparse_size()
            return None if known == (None, None) else known
        return size

    @torch.jit.unused
    def _fused(
        self, x_src: Tensor, x_dst: OptTensor, edges: Any, weight: OptTensor, size: Size, p: float
    ) -> Tensor:
        if isinstance(edges, Block):
            block = edges
        else:
            if self.flow == "target_to_source":
                if is_sparse(edges):
                    raise ValueError("flow='target_to_source' takes an edge_index, not a matrix")
                edges, size = edges.flip(0), size and size[::-1]
            stated = size or (None, None)
            if is_sparse(edges):
                stated = (edges.size(1), edges.size(0))
            num_dst = x_src.size(0) if stated[1] is None else stated[1]
            found = x_src.size(0), num_dst if x_dst is None else x_dst.size(0)
            if any(a is not None and a != b for a, b in zip(stated, found, strict=True)):
                raise ValueError(
                    f"the graph has {stated[0]} source and {stated[1]} destination nodes, but x "
                    f"has {found[0]} and {found[1]} rows"
                )
            block = Block.of(edges, weight, *found)
        if x_dst is None:
            shape = block.graph.num_dst, self.root_channels
            x_dst = torch.zeros(shape, dtype=x_src.dtype, device=x_src.device)
        if block.graph.num_src > x_src.size(0) or block.graph.num_dst > x_dst.size(0):
            raise ValueError("x has fewer rows than the graph has nodes")
        same = x_dst is x_src
        x_src = self._features(x_src)
        x_dst = x_src if same else self._features(x_dst)
        for name, part in ("edge_index", block.graph.src), ("edge_weight", block.weight):
            if part is not None and part.device != x_src.device:
                raise ValueError(f"{name} is on {part.device}, but x is on {x_src.device}")
        if x_src.layout != x_dst.layout:
            x_src, x_dst = x_src.to_dense(), x_dst.to_dense()
        layer = FusedLayer(self, x_src, block)
        return layer.receive(layer.send(x_src), x_dst, block, p)

    @torch.jit.unused
    def _features(self, x: Tensor) -> Tensor:
        dtype, device = self.W.weight.dtype, self.W.weight.device
        if x.device != device:
            raise ValueError(f"x is on {x.device}, but the layer is on {device}")
        if x.dtype != dtype and not torch.is_autocast_enabled(device.type):
            raise ValueError(f"x is {x.dtype}, but the layer's weights are {dtype}")
        return dense_or_csr(x)


def _linear(in_channels: int, out_channels: int) -> Linear:
    # Unit-length inputs have small entries, which random biases would drown.
    return Linear(in_channels, out_channels, weight_initializer="glorot", bias_initializer="zeros")
