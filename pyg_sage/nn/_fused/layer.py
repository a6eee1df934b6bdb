"""`WeightedSAGEConv`'s formula, rearranged to do the least work on one block."""

import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor

from pyg_sage._compat import has_hooks
from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import is_csr, take_rows
from pyg_sage.kernels.cpu import epilogue
from pyg_sage.kernels.cpu.matmul import SHORT_RUN
from pyg_sage.nn._fused.autograd import kernels_for
from pyg_sage.nn._fused.dense import dense, draw_seed, dropout, linear, sparse_product
from pyg_sage.nn._fused.small import SmallLayer
from pyg_sage.nn.aggregate import messages, neighbor_max, neighbor_sum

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
    whichever is cheaper comes first: the aggregation of raw rows, or their projection.
    """

    def __init__(self, conv: Any, x_src: Tensor, block: Block, at_once: bool = False) -> None:
        """With `at_once`, `receive` will get this very block, and `x_src` as its destinations."""
        self.conv, q, w = conv, conv.Q, conv.W
        self.send_weight, self.send_bias = q.weight, q.bias
        self.w_weight, self.w_bias = w.weight, w.bias
        graph, width, out = block.graph, x_src.size(1), conv.out_channels
        self.folded = conv.reduce in ("mean", "sum") and conv.q_act is None and not is_csr(x_src)
        edges, rows = graph.num_edges, graph.num_dst
        raw = width * (rows * out + _GATHER_COST * edges)
        projected = out * (graph.num_src * width + _GATHER_COST * edges)
        # At equal work, projecting first holds less memory for an input that needs its gradient.
        self.aggregates_first = self.folded and raw + x_src.requires_grad <= projected
        self.is_small = (
            at_once
            and self.aggregates_first
            and rows < SHORT_RUN
            and (edges + graph.num_src) * width + rows * out < _MAX_SMALL_VALUES
            and kernels_for(x_src, "epilogue") is epilogue
            and (block.weight is None or not block.weight.requires_grad)
        )
        if self.is_small:
            return
        halves = [conv.aggr_channels, self.w_weight.size(1) - conv.aggr_channels]
        self.neighbor_weight, self.root_weight = self.w_weight.split_with_sizes(halves, 1)
        if self.folded:
            device = self.w_weight.device.type
            narrowed = torch.is_autocast_enabled(device)
            with torch.autocast(device, enabled=False) if narrowed else nullcontext():
                self.send_weight = self.neighbor_weight.mm(self.send_weight)
                self.send_bias = self.neighbor_weight.mv(self.send_bias)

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
        """What each source sends along its edges, before the edge's weight."""
        if self.aggregates_first:
            return x_src
        q_act = self.conv.q_act
        relu = _is_relu(q_act)
        sent = linear(x_src, self.send_weight, self.send_bias, relu)
        return sent if q_act is None or relu else q_act(sent)

    def receive(self, sent: Tensor, x_dst: Tensor, block: Block, p: float = 0.0) -> Tensor:
        """The block's destinations, the first rows of `x_dst`, after dropout of rate `p`."""
        conv, act = self.conv, self.conv.act
        compute = self._small if self.is_small else self._general
        if act is None or _is_relu(act):
            return compute(sent, x_dst, block, act is not None, conv.bias, conv.normalize, p)
        return dropout(conv.finish(compute(sent, x_dst, block, False, None, False, 0.0)), p)

    def _small(self, x: Tensor, _: Tensor, block: Block, *last_steps: Any) -> Tensor:
        relu, bias, normalize, p = last_steps
        steps = epilogue.Steps(relu, normalize, p, draw_seed(x.device) if p else 0)
        bias = torch.zeros_like(self.w_bias) if bias is None else bias
        weights = self.send_weight, self.send_bias, self.w_weight, self.w_bias, bias
        return SmallLayer.apply(block, self.conv.reduce == "mean", steps, x, *weights)

    def _general(self, sent: Tensor, x_dst: Tensor, block: Block, *last_steps: Any) -> Tensor:
        conv, rows = self.conv, block.graph.num_dst
        weight, scale = edge_factors(block, conv.reduce == "mean", sent.dtype)
        terms: dict[str, Any] = {}
        if self.aggregates_first:
            a = neighbor_sum(sent, block, weight, scale, beside=x_dst)
            matrix = torch.cat([self.send_weight, self.root_weight], 1)
            # Q's bias came along every edge, so it enters as often as the weights add up to.
            if weight is None:
                degree = block.graph.ptr.diff().to(_exact(sent.dtype))
                weight_sum = degree if scale is None else degree.sign_()
            else:
                weight_sum = block.row_sums(weight)
            terms = {"weight_sum": weight_sum, "q_bias": self.send_bias}
        elif self.folded:
            a, matrix = take_rows(x_dst, 0, rows), self.root_weight
            terms = {"add": self._aggregate(sent, block, weight, scale)}
        elif is_csr(x_dst):
            a, matrix = self._aggregate(sent, block, weight, scale), self.neighbor_weight
            x_dst = take_rows(x_dst, 0, rows) if x_dst.is_cpu else x_dst  # A GPU would be awaited.
            terms = {"add": take_rows(sparse_product(x_dst, self.root_weight), 0, rows)}
        else:
            a = self._aggregate(sent, block, weight, scale, take_rows(x_dst, 0, rows))
            matrix = self.w_weight
        return dense(a, matrix, self.w_bias, *last_steps, **terms)

    def _aggregate(
        self,
        sent: Tensor,
        block: Block,
        weight: Tensor | None,
        scale: Tensor | None,
        beside: Tensor | None = None,
    ) -> Tensor:
        if self.conv.reduce in ("mean", "sum"):
            return neighbor_sum(sent, block, weight, scale, beside)
        module, graph = self.conv.aggr_module, block.graph
        if self.conv.reduce == "max":
            out = neighbor_max(sent, block, weight)
        elif (block.whole or block).graph.num_edges == 0:
            out = sent.new_zeros(graph.num_dst, self.conv.aggr_channels)
        else:
            padding = {"max_num_elements": block.max_degree} if pads(module) else {}
            sent = messages(sent, weight, block)
            out = module(sent, graph.dst(), dim_size=graph.num_dst, dim=0, **padding)
        return out if beside is None else torch.cat([out.to(beside.dtype), beside], 1)


def _exact(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def edge_factors(block: Block, mean: bool, dtype: torch.dtype) -> tuple[Tensor | None, ...]:
    """The `weight` and the `scale` with which `neighbor_sum` gives the block's sum or mean."""
    if block.weight is None:
        if not mean:
            return None, None
        return None, block.graph.ptr.diff().to(_exact(dtype)).clamp_(min=1).reciprocal_()
    weight = block.weight.to(_exact(dtype))
    if mean:  # A tiny total has no reciprocal.
        total = block.row_sums(weight.abs())
        weight = weight / block.spread(total.masked_fill(total == 0, 1))
    return weight, None


def pads(aggregation: torch.nn.Module) -> bool:
    """Whether an aggregation, such as an LSTM, pads each node's messages to the largest degree."""
    return "max_num_elements" in inspect.signature(aggregation.forward).parameters
