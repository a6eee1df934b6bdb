"""The GraphSAGE layer."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Optional

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.nn import MessagePassing, aggr, inits
from torch_geometric.nn.dense.linear import Linear, is_uninitialized_parameter
from torch_geometric.nn.resolver import activation_resolver
from torch_geometric.typing import Adj, OptPairTensor, OptTensor, Size, SparseTensor
from torch_geometric.utils import is_sparse, is_torch_sparse_tensor, scatter

from pyg_sage._compat import has_stock_propagate, is_eager, is_stock_propagate, members
from pyg_sage.graph.block import Block, edge_list, edge_weights
from pyg_sage.graph.sparse import dense_or_csr, is_csr, to_dense
from pyg_sage.nn._fused.dense import finish
from pyg_sage.nn._fused.layer import FusedLayer, stock_test
from pyg_sage.nn._fused.light import AddRoot, LightLayer
from pyg_sage.nn.edge_features import (
    block_of,
    check_edge_attr,
    check_presence,
    edge_rows,
    features_of,
    keyword_only_edge_attr,
    materialize_edges,
)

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
        edge_dim: The width of the edge features a, or -1 to take it from the first call. The
            message is then `q_act(Q x_j + E a_ji)`.
        project: If False, the layer has no Q and no W, as in LightGCN: z_i is
            `act(n_i + root_scale · x_i) + bias`. It takes a mean or a sum, and keeps the width.
        root_scale: That fixed weight of a node's own row.
        aggr_kwargs: The arguments of an aggregation that is given by name.
        flow, node_dim, decomposed_layers: As in `MessagePassing`.

    Example:
        >>> conv = WeightedSAGEConv(16, 32)
        >>> x, edge_index = torch.randn(4, 16), torch.tensor([[0, 1, 2], [1, 2, 1]])
        >>> conv(x, edge_index, torch.tensor([1.0, 0.5, 2.0])).shape
        torch.Size([4, 32])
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
        *,
        edge_dim: int | None = None,
        project: bool = True,
        root_scale: float = 1.0,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
        node_dim: int = -2,
        decomposed_layers: int = 1,
    ) -> None:
        if out_channels < 1:
            raise ValueError(f"out_channels must be at least 1, not {out_channels}")
        if edge_dim not in (None, -1) and (not isinstance(edge_dim, Integral) or edge_dim < 1):
            raise ValueError(f"edge_dim must be a width, -1 or None, not {edge_dim!r}")
        if edge_dim is not None and not project:
            raise ValueError("edge_dim needs project=True: project=False learns no projection")
        if aggr in ("lstm", "gru"):
            sizes = {"in_channels": out_channels, "out_channels": out_channels}
            aggr_kwargs = sizes | (aggr_kwargs or {})
        layout = {"flow": flow, "node_dim": node_dim, "decomposed_layers": decomposed_layers}
        super().__init__(aggr, aggr_kwargs=aggr_kwargs, **layout)
        self.in_channels, self.out_channels, self.normalize = in_channels, out_channels, normalize
        self.act, self.q_act = activation(act), activation(q_act)

        source, root = in_channels if isinstance(in_channels, tuple | list) else (in_channels,) * 2
        self.aggr_channels = self._aggregated_width()
        self.project = project
        if project:
            if root_scale != 1:
                raise ValueError("root_scale needs project=False: otherwise W learns that weight")
            self.Q = linear_layer(source, out_channels)
            self.W = linear_layer(self.aggr_channels + root if root > 0 else -1, out_channels)
        else:
            if {source, root} - {out_channels, -1}:
                raise ValueError(
                    f"project=False keeps the width: {in_channels} is not {out_channels}"
                )
            if self.reduce not in ("mean", "sum") or q_act is not None:
                raise ValueError("project=False takes aggr='mean' or 'sum', and no q_act")
            self.Q, self.W = torch.nn.Identity(), AddRoot(root_scale)
        self.edge_dim = edge_dim
        self.E = None if edge_dim is None else linear_layer(edge_dim, out_channels, bias=False)
        self.bias = torch.nn.Parameter(torch.zeros(out_channels)) if bias else None

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "edge_dim" not in state:  # Pickled by an earlier version.
            state = {"project": True, "edge_dim": None, "E": None} | state
        super().__setstate__(state)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # PyG generates a `propagate` for a class without its own, which hides an inherited one.
        if not is_stock_propagate(cls.propagate, cls, MessagePassing.propagate):
            cls.propagate = cls.propagate

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "aggr_module":  # TorchScript cannot ask for a module's type.
            self.reduce = _REDUCTIONS.get(type(value), "other")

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
        """Draws all weights anew."""
        super().reset_parameters()
        for module in (self.Q, self.W, self.E, self.act, self.q_act):
            inits.reset(module)
        inits.zeros(self.bias)

    @keyword_only_edge_attr
    def forward(
        self,
        x: Tensor | OptPairTensor,
        edge_index: Adj,
        edge_weight: OptTensor = None,
        size: Size = None,
        dropout: float = 0.0,
        edge_attr: OptTensor = None,
    ) -> Tensor:
        """Applies the layer.

        Args:
            x: [N, in], dense or sparse, or a pair of source and destination features.
            edge_index: [2, E], or a sparse destination × source matrix of the weights.
            edge_weight: [E] or [E, 1].
            size: The numbers of sources and destinations, where `x` is `(x_src, None)`.
            dropout: A rate for the output in training mode, applied in the same pass.
            edge_attr: [E, edge_dim], or [E] for a width of 1. Keyword-only.

        Returns:
            [destinations, out].
        """
        if isinstance(x, Tensor):
            x = (x, x)
        if not torch.jit.is_scripting():
            _check_pair(x)
        if not (dropout >= 0 and dropout <= 1):
            raise ValueError(f"dropout must be from 0 to 1, not {dropout}")
        p = dropout if self.training else 0.0
        x_src, x_dst = x
        if x_dst is None:
            x_dst = self._zero_destinations(x_src, edge_index, size)
        if not torch.jit.is_scripting():
            self._check(x_src, x_dst, edge_index, size)
            if x_src.dim() == 2 and can_fuse(self):
                edges = edge_index if self.flow == "source_to_target" else edge_index.flip(0)
                block = block_of(edges, edge_weight, edge_attr, x_src.size(0), x_dst.size(0))
                x_src, x_dst = _one_layout(x_src, x_dst)
                layer = fused_layer(self, x_src, x_dst, block)
                return layer.receive(layer.send(x_src), x_dst, block, p)
            materialize(self, x_src.size(-1), x_dst.size(-1))
            if edge_attr is not None:
                check_edge_attr(edge_attr, edge_index)
                materialize_edges(self, edge_attr)
        check_presence(self.edge_dim is not None, edge_attr is not None)
        pairs, weight = edge_list(edge_index, edge_weight)
        out = self._plain(to_dense(x_src), to_dense(x_dst), pairs, weight, edge_attr)
        return F.dropout(out, p, p > 0)

    def _zero_destinations(self, x_src: Tensor, edge_index: Adj, size: Size) -> Tensor:
        """Zeros, for as many destinations as the size or the edges state."""
        shape = list(x_src.shape)
        if not torch.jit.is_scripting():
            if size is None and isinstance(edge_index, EdgeIndex):
                size = edge_index.sparse_size()
            if is_uninitialized_parameter(self.W.weight):
                materialize(self, shape[-1], shape[-1])
        if isinstance(edge_index, SparseTensor):  # noqa: SIM114 (TorchScript)
            shape[-2] = edge_index.size(0)
        elif is_torch_sparse_tensor(edge_index):
            shape[-2] = edge_index.size(0)
        elif size is not None:
            stated: int | None = size[1] if self.flow == "source_to_target" else size[0]
            shape[-2] = shape[-2] if stated is None else stated
        if self.project:
            shape[-1] = self.W.weight.size(1) - self.aggr_channels
        return torch.zeros(shape, dtype=x_src.dtype, device=x_src.device)

    def _check(self, x_src: Tensor, x_dst: Tensor, edges: Any, size: Size) -> None:
        if self.node_dim % x_src.dim() != x_src.dim() - 2:
            raise ValueError(f"node_dim must name x's last dimension but one, not {self.node_dim}")
        stated = size or (None, None)
        if is_sparse(edges):
            if self.flow != "source_to_target":
                raise ValueError("flow='target_to_source' takes an edge_index, not a matrix")
            stated = edges.size(1), edges.size(0)
        elif isinstance(edges, Tensor) and (edges.is_floating_point() or edges.dtype == torch.bool):
            raise ValueError(f"edge_index must hold integer node ids, not {edges.dtype}")
        elif self.flow != "source_to_target":
            stated = stated[::-1]
        found = x_src.size(-2), x_dst.size(-2)
        if any(a is not None and a != b for a, b in zip(stated, found, strict=True)):
            raise ValueError(
                f"the graph has {stated[0]} source and {stated[1]} destination nodes, but x "
                f"has {found[0]} and {found[1]} rows"
            )

    def _plain(
        self, x_src: Tensor, x_dst: Tensor, edge_index: Tensor, weight: OptTensor, attr: OptTensor
    ) -> Tensor:
        """The formula in torch operations, for scripting, tracing, compiling and explaining."""
        forwards = self.flow == "source_to_target"
        sent = self.Q(x_src)
        if self.E is not None and attr is not None:
            # Each edge becomes a source of its own, so that `message` gets the whole message.
            src, into = edge_index[0 if forwards else 1], edge_index[1 if forwards else 0]
            attr = edge_rows(attr, edge_index.size(1)).to(x_src.dtype)
            sent = sent.index_select(-2, src) + self.E(attr)
            own = torch.arange(src.size(0), device=src.device)
            edge_index = torch.stack([own, into] if forwards else [into, own])
        if self.q_act is not None:
            sent = self.q_act(sent)
        num_src, num_dst = sent.size(-2), x_dst.size(-2)
        if weight is not None:
            weight = edge_weights(weight, edge_index.size(1))
            weight = weight.double() if sent.dtype == torch.float64 else weight.float()
            if self.reduce == "mean":  # The aggregation divides by the degree, so undo that.
                dst = edge_index[1 if forwards else 0]
                total = scatter(weight.abs(), dst, 0, num_dst, "mean")
                weight = weight / total.masked_fill(total == 0, 1.0).index_select(0, dst)
            weight = weight.to(sent.dtype)
        size = (num_src, num_dst) if forwards else (num_dst, num_src)
        # propagate_type: (x: Tensor, edge_weight: OptTensor)
        neighbors = self.propagate(edge_index, x=sent, edge_weight=weight, size=size)
        return self.finish(self.W(torch.cat([neighbors, x_dst], -1)))

    def message(self, x_j: Tensor, edge_weight: OptTensor) -> Tensor:
        """The weighted messages, [E, out]. A subclass may override this, as in PyG."""
        return x_j if edge_weight is None else edge_weight.view(-1, 1) * x_j

    def aggregate(
        self,
        inputs: Tensor,
        index: Tensor,
        ptr: OptTensor = None,
        dim_size: Optional[int] = None,  # noqa: UP045 (PyG copies this into generated code)
    ) -> Tensor:
        """Reduces the messages. 16-bit sums are taken in float32, since a hub's may overflow."""
        widens = self.reduce in ["mean", "sum"] and inputs.dtype in [torch.float16, torch.bfloat16]
        wide = inputs.float() if widens else inputs
        out = self.aggr_module(wide, index, ptr=ptr, dim_size=dim_size, dim=self.node_dim)
        return out.to(inputs.dtype) if widens else out

    def finish(self, z: Tensor) -> Tensor:
        """Everything after W: the activation, the bias and the normalisation."""
        if self.act is not None:
            z = self.act(z)
        return finish(z, self.bias, self.normalize)


_STEPS = {
    name: getattr(WeightedSAGEConv, name) for name in ("message", "aggregate", "update", "finish")
}
_is_linear, _is_reduction = stock_test(Linear), stock_test(*_REDUCTIONS)
_is_conv, _is_fixed = stock_test(WeightedSAGEConv), stock_test(torch.nn.Identity, AddRoot)
_ORDINARY = {torch.nn.Parameter, torch.nn.UninitializedParameter, Tensor}


def is_plain_linear(part: Any, has_bias: bool = True) -> bool:
    """Whether a linear layer's weights may be used without calling it."""
    if not _is_linear(part):
        return False
    weight, bias = members(part, "weight", "bias")
    ordinary = type(weight) in _ORDINARY and not weight.is_meta
    return ordinary and (type(bias) in _ORDINARY if has_bias else bias is None)


def can_fuse(conv: Any) -> bool:
    """Whether nothing watches or changes the steps that the fused layer skips."""
    if not is_eager() or conv.explain or conv.decomposed_layers != 1 or conv.node_dim % 2:
        return False
    for name, stock in _STEPS.items():
        if getattr(getattr(conv, name), "__func__", None) is not stock:
            return False
    q, w = members(conv, "Q", "W")
    if conv.project and not (is_plain_linear(q) and is_plain_linear(w)):
        return False
    if not conv.project and not (_is_fixed(q) and _is_fixed(w) and conv.q_act is None):
        return False
    if conv.E is not None and not is_plain_linear(conv.E, has_bias=False):
        return False
    reduces = conv.reduce == "other" or _is_reduction(conv.aggr_module)
    return reduces and has_stock_propagate(conv, MessagePassing.propagate)


def can_bypass(conv: Any) -> bool:
    """Whether a network may run the conv's fused layer itself, without calling the conv."""
    return can_fuse(conv) and _is_conv(conv) and conv.flow == "source_to_target"


def check_features(x: Tensor) -> None:
    if not isinstance(x, Tensor):
        raise ValueError(f"x must be a tensor, not {type(x).__name__}")
    if x.dim() < 2 or not x.is_floating_point():
        raise ValueError(
            f"x must be a floating-point [nodes, channels] matrix, not {x.dtype} of shape "
            f"{list(x.shape)}"
        )


def _check_pair(x: Any) -> None:
    if not isinstance(x, (tuple, list)) or len(x) != 2:  # torch 2.7 cannot compile `|` here.
        raise ValueError(f"x must be a tensor or a pair of tensors, not {type(x).__name__}")
    check_features(x[0])
    if x[1] is not None and x[1] is not x[0]:
        check_features(x[1])


def _one_layout(x_src: Tensor, x_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Dense or CSR features. The destinations' stay sparse only beside sparse sources."""
    converted = dense_or_csr(x_src)
    if x_dst is x_src:
        return converted, converted
    return converted, dense_or_csr(x_dst) if is_csr(converted) else to_dense(x_dst)


def materialize(conv: Any, src_width: int, dst_width: int) -> None:
    """Gives lazy weights their shapes, or checks the shapes that they have."""
    if not conv.project and (widths := {src_width, dst_width} - {conv.out_channels}):
        raise ValueError(f"x has {widths.pop()} columns, but the layer takes {conv.out_channels}")
    q, w = members(conv, "Q", "W")
    materialize_linear(q, 0, src_width)
    materialize_linear(w, conv.aggr_channels, dst_width)


def materialize_linear(part: Any, own: int, width: int) -> None:
    """The same for a linear layer that takes `own` other columns beside those of x."""
    if type(part) is not Linear:
        return
    weight, _ = members(part, "weight", "bias")
    if type(weight) is torch.nn.UninitializedParameter:
        part.initialize_parameters(part, (torch.empty(0, own + width),))
    elif weight.shape[1] != own + width:
        raise ValueError(f"x has {width} columns, but the layer takes {weight.size(1) - own}")


def check_like(weight: Tensor, x: Tensor) -> None:
    if x.device != weight.device:
        raise ValueError(f"x is on {x.device}, but the layer is on {weight.device}")
    if x.dtype != weight.dtype and not torch.is_autocast_enabled(x.device.type):
        raise ValueError(f"x is {x.dtype}, but the layer's weights are {weight.dtype}")


def fused_layer(conv: Any, x_src: Tensor, x_dst: Tensor, block: Block) -> FusedLayer | LightLayer:
    """The conv's plan for these inputs."""
    check_block(conv, x_src, x_dst, block)
    return FusedLayer(conv, x_src, block, x_dst) if conv.project else LightLayer(conv)


def check_block(conv: Any, x_src: Tensor, x_dst: Tensor, block: Block) -> None:
    """Raises ValueError unless the conv's kernels can read these inputs."""
    materialize(conv, x_src.shape[1], x_dst.shape[1])
    if conv.E is not None or type(block) is not Block:
        materialize_edges(conv, features_of(block))
    like = conv.W.weight
    check_like(like, x_src)
    if x_dst is not x_src:
        check_like(like, x_dst)
    for name, part in ("edge_index", block.graph.src), ("edge_weight", block.weight):
        if part is not None and part.device != like.device:
            raise ValueError(f"{name} is on {part.device}, but x is on {like.device}")


def activation(act: Activation) -> Any:
    if isinstance(act, type) or not (act is None or isinstance(act, str) or callable(act)):
        raise ValueError(f"an activation is a name, a function, an instance or None, not {act!r}")
    return None if act is None else activation_resolver(act)


def linear_layer(in_channels: int, out_channels: int, bias: bool = True) -> Linear:
    # Unit-length inputs have small entries, which random biases would drown.
    return Linear(in_channels, out_channels, bias, "glorot", "zeros")
