"""`WeightedSAGEConv`'s formula, rearranged to do the least work on one block."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage._compat import has_hooks
from pyg_sage.graph.block import Block
from pyg_sage.graph.csr import Graph
from pyg_sage.graph.sparse import is_csr
from pyg_sage.kernels.cpu import epilogue
from pyg_sage.kernels.cpu.matmul import SHORT_RUN, without_autocast
from pyg_sage.nn._fused.autograd import kernels_for
from pyg_sage.nn._fused.dense import dense, dropout, linear
from pyg_sage.nn._fused.gpu import gpu_layer, suits_gpu_layer
from pyg_sage.nn._fused.product import Product, joined_dense
from pyg_sage.nn._fused.small import small_layer
from pyg_sage.nn.aggregate import (
    NeighborSum,
    edge_factors,
    exact_dtype,
    messages,
    neighbor_max,
    neighbor_sum,
)

_GATHER_COST = 20  # Gathering a channel over an edge takes about as long as 20 multiply-adds.
_MAX_SMALL_VALUES = 1 << 19  # A block with fewer would not be spread over threads anyway.


def stock_test(*classes: Any) -> Callable[[Any], bool]:
    """A test for whether a module's call may be skipped: it is one of these, with no changes."""
    forwards = {cls: cls.forward for cls in classes}

    def is_stock(module: Any) -> bool:
        cls = type(module)
        same = cls in forwards and cls.forward is forwards[cls] and "forward" not in vars(module)
        return same and not has_hooks(module)

    return is_stock


_is_relu = stock_test(torch.nn.ReLU)


class FusedLayer:
    """One application of a conv in two stages, `send` and `receive`, each free to run in chunks.

    With no `q_act`, a mean or sum commutes with Q, so Q folds into the neighbour half of W. Then
    whichever is cheaper comes first: the aggregation of raw rows, or their projection. E folds
    likewise, and meets the aggregated edge features.
    """

    def __init__(self, conv: Any, x_src: Tensor, block: Block, x_dst: Tensor | None = None) -> None:
        """With `x_dst`, `receive` will get this very block, and those destinations."""
        self.conv = conv
        graph, width, out = block.graph, x_src.shape[1], conv.out_channels
        self.is_linear = conv.reduce in ("mean", "sum") and conv.q_act is None
        self.folded = self.is_linear and not is_csr(x_src)
        self.edge_matrix = None if conv.E is None else conv.E.weight
        edges, rows = graph.num_edges, graph.num_dst
        raw = width * (rows * out + _GATHER_COST * edges)
        projected = out * (graph.num_src * width + _GATHER_COST * edges)
        # At equal work, projecting first holds less memory for an input that needs its gradient.
        self.aggregates_first = self.folded and raw + x_src.requires_grad <= projected
        at_once = self.aggregates_first and x_dst is not None
        self.is_small = at_once and x_dst is x_src and is_small(conv, x_src, block)
        self.on_gpu = at_once and not self.is_small and suits_gpu_layer(conv, x_src, block)
        if self.is_small or self.on_gpu:
            return
        q, w = conv.Q, conv.W
        self.send_weight, self.send_bias = q.weight, q.bias
        self.w_weight, self.w_bias = w.weight, w.bias
        halves = [conv.aggr_channels, self.w_weight.size(1) - conv.aggr_channels]
        self.neighbor_weight, self.root_weight = self.w_weight.split_with_sizes(halves, 1)
        if self.is_linear and (self.folded or self.edge_matrix is not None):
            with without_autocast(self.w_weight.device.type):
                if self.folded:
                    self.send_weight = self.neighbor_weight.mm(self.send_weight)
                    self.send_bias = self.neighbor_weight.mv(self.send_bias)
                if self.edge_matrix is not None:
                    self.edge_matrix = self.neighbor_weight.mm(self.edge_matrix)

    @property
    def can_narrow(self) -> bool:
        out, width = self.root_weight.shape
        return self.folded and not self.aggregates_first and 2 * out < width

    def narrow(self) -> Callable[[Tensor], Tensor]:
        """Returns both projections of an input row as one map, whose output the layer now takes.

        Inference applies it as the layer before yields each chunk, and never holds the wide rows.
        """
        weight = torch.cat([self.send_weight, self.root_weight])
        bias = torch.cat([self.send_bias, torch.zeros_like(self.send_bias)])
        identity = torch.eye(len(weight), dtype=weight.dtype, device=weight.device)
        self.send_weight, self.root_weight = identity.chunk(2)
        self.send_bias = torch.zeros_like(self.send_bias)
        return lambda x: dense(x, weight, bias)

    def send(self, x_src: Tensor) -> Tensor:
        """What each source sends along its edges, before the edge's features and weight."""
        if self.aggregates_first:
            return x_src
        q_act = self.conv.q_act if self.edge_matrix is None else None
        relu = _is_relu(q_act)
        sent = linear(x_src, self.send_weight, self.send_bias, relu)
        return sent if q_act is None or relu else q_act(sent)

    def receive(self, sent: Tensor, x_dst: Tensor, block: Block, p: float = 0.0) -> Tensor:
        """The block's destinations, the first rows of `x_dst`, after dropout of rate `p`."""
        if self.is_small:
            return finished(
                self.conv, p, small_layer, [(self.conv, sent, block)], sent, (None, None)
            )
        if self.on_gpu:
            return finished(self.conv, p, gpu_layer, self.conv, sent, x_dst, block)
        return finished(self.conv, p, self._general, sent, x_dst, block)

    def _general(self, sent: Tensor, x_dst: Tensor, block: Block, *last_steps: Any) -> Tensor:
        product = Product(block.graph.num_dst)
        self.contribute(product, sent, block)
        if not (self.folded or self.edge_matrix is not None or is_csr(x_dst)):  # W stays whole.
            parts = [*product.parts, x_dst]
            return joined_dense(parts, product.rows, self.w_weight, self.w_bias, *last_steps)
        return product.evaluate(x_dst, self.root_weight, self.w_bias, *last_steps)

    def contribute(self, product: Product, sent: Tensor, block: Any) -> None:
        """Adds the neighbours' term, W's first half times n."""
        conv = self.conv
        weight, scale = edge_factors(block, conv.reduce == "mean", sent.dtype)
        if self.edge_matrix is not None:
            attr, by_edge = block.attr.to(self.edge_matrix.dtype), _by_edge(block)
            if self.is_linear:
                product.multiply(NeighborSum(attr, by_edge, weight, scale), self.edge_matrix)
            else:
                sent, block = messages(sent, None, block) + F.linear(attr, conv.E.weight), by_edge
                sent = sent if conv.q_act is None else conv.q_act(sent)
        if self.aggregates_first:
            product.multiply(NeighborSum(sent, block, weight, scale), self.send_weight)
            # Q's bias came along every edge, so it enters as often as the weights add up to.
            if weight is None:
                degree = block.graph.ptr.diff().to(exact_dtype(sent.dtype))
                product.weight_sums.append(degree if scale is None else degree.sign_())
            else:
                product.weight_sums.append(block.row_sums(weight))
            product.q_biases.append(self.send_bias)
        elif self.folded:
            product.plus(neighbor_sum(sent, block, weight, scale))
        elif conv.reduce in ("mean", "sum"):
            product.multiply(NeighborSum(sent, block, weight, scale), self.neighbor_weight)
        else:
            product.multiply(self._aggregate(sent, block, weight), self.neighbor_weight)

    def _aggregate(self, sent: Tensor, block: Block, weight: Tensor | None) -> Tensor:
        module, graph = self.conv.aggr_module, block.graph
        if self.conv.reduce == "max":
            return neighbor_max(sent, block, weight)
        if (block.whole or block).graph.num_edges == 0:
            return sent.new_zeros(graph.num_dst, self.conv.aggr_channels)
        padding = {"max_num_elements": block.max_degree} if pads(module) else {}
        sent = messages(sent, weight, block)
        return module(sent, graph.dst(), dim_size=graph.num_dst, dim=0, **padding)


def is_small(conv: Any, x_src: Tensor, block: Block) -> bool:
    """Whether `small_layer` can take this conv and block, and should."""
    graph, rows = block.graph, block.graph.num_dst
    values = (graph.num_edges + max(graph.num_src, rows)) * x_src.size(1) + rows * conv.out_channels
    return (
        rows < SHORT_RUN
        and values < _MAX_SMALL_VALUES
        and conv.reduce in ("mean", "sum")
        and conv.q_act is None
        and conv.E is None
        and not is_csr(x_src)
        and kernels_for(x_src, "epilogue") is epilogue
        and (block.weight is None or not block.weight.requires_grad)
    )


def finished(owner: Any, p: float, compute: Callable[..., Tensor], *inputs: Any) -> Tensor:
    """`compute(*inputs)`, then `owner.finish` and dropout: in the same pass, where that can be."""
    act = owner.act
    if act is None or _is_relu(act):
        return compute(*inputs, act is not None, owner.bias, owner.normalize, p)
    return dropout(owner.finish(compute(*inputs, False, None, False, 0.0)), p)


def _by_edge(block: Block) -> Block:
    """The block in which each edge is a source of its own."""
    graph = block.graph
    edges = torch.arange(graph.num_edges, dtype=torch.int32, device=graph.src.device)
    return Block(Graph(graph.ptr, edges, graph.num_edges), block.weight, block.whole)


def pads(aggregation: torch.nn.Module) -> bool:
    """Whether an aggregation, such as an LSTM, pads each node's messages to the largest degree."""
    return "max_num_elements" in inspect.signature(aggregation.forward).parameters
