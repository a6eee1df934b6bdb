"""`WeightedSAGEConv`'s formula, rearranged to do the least work on one block."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import take_rows
from pyg_sage.nn._fused.dense import dense, dropout
from pyg_sage.nn._fused.sparse import linear, sparse_product
from pyg_sage.nn.aggregate import messages, neighbor_max, neighbor_sum

_GATHER_COST = 20  # Gathering a channel over an edge takes about as long as 20 multiply-adds.


class FusedLayer:
    """One application of a conv in two stages, `send` and `receive`, each free to run in chunks.

    With no `q_act`, a mean or sum commutes with Q, so Q folds into the neighbour half of W. Then
    whichever is cheaper comes first: the aggregation of raw rows, or their projection.
    """

    def __init__(self, conv: Any, x_src: Tensor, block: Block) -> None:
        self.conv = conv
        split = conv.W.weight.size(1) - conv.root_channels
        self.neighbor_weight, self.root_weight = conv.W.weight.split([split, conv.root_channels], 1)
        self.send_weight, self.send_bias = conv.Q.weight, conv.Q.bias
        graph, width, out = block.graph, x_src.size(1), conv.out_channels
        self.folded = (
            conv.reduce in ("mean", "sum") and conv.q_act is None and x_src.layout == torch.strided
        )
        raw = width * (graph.num_dst * out + _GATHER_COST * graph.num_edges)
        projected = out * (graph.num_src * width + _GATHER_COST * graph.num_edges)
        # At equal work, projecting first holds less memory for an input that needs its gradient.
        self.aggregates_first = self.folded and raw + x_src.requires_grad <= projected
        if self.folded:
            with torch.autocast(self.send_weight.device.type, enabled=False):
                self.send_weight = self.neighbor_weight @ self.send_weight
                self.send_bias = self.neighbor_weight @ self.send_bias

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
        relu = type(q_act) is torch.nn.ReLU
        sent = linear(x_src, self.send_weight, self.send_bias, relu)
        return sent if q_act is None or relu else q_act(sent)

    def receive(self, sent: Tensor, x_dst: Tensor, block: Block, p: float = 0.0) -> Tensor:
        """The block's destinations, the first rows of `x_dst`, after dropout of rate `p`."""
        conv = self.conv
        exact = torch.float64 if sent.dtype == torch.float64 else torch.float32
        weight = None if block.weight is None else block.weight.to(exact)
        scale = None
        if conv.reduce == "mean" and weight is None:
            scale = block.graph.ptr.diff().clamp_(min=1).to(exact).reciprocal_()
        elif conv.reduce == "mean" and weight is not None:  # A tiny total has no reciprocal.
            total = block.row_sums(weight.abs())
            weight = weight / block.spread(total.masked_fill(total == 0, 1))
        terms: dict[str, Any] = {}
        if self.aggregates_first and x_dst.layout == torch.strided:
            a = neighbor_sum(sent, block, weight, scale, beside=x_dst)
            matrix = torch.cat([self.send_weight, self.root_weight], 1)
            # Q's bias came along every edge, so it enters as often as the weights add up to.
            total = block.graph.ptr.diff().to(exact) if weight is None else block.row_sums(weight)
            terms = {"share": total if scale is None else total * scale, "shared": self.send_bias}
        else:
            rows = block.graph.num_dst
            if x_dst.is_cpu or x_dst.layout == torch.strided:  # Cutting CSR would wait for a GPU.
                x_dst = take_rows(x_dst, 0, rows)
            if self.folded:
                a, matrix = x_dst, self.root_weight
                terms = {"add": self._aggregate(sent, block, weight, scale)}
            elif x_dst.layout == torch.sparse_csr:
                a, matrix = self._aggregate(sent, block, weight, scale), self.neighbor_weight
                terms = {"add": take_rows(sparse_product(x_dst, self.root_weight), 0, rows)}
            else:
                a, matrix = self._aggregate(sent, block, weight, scale, x_dst), conv.W.weight
        if conv.act is None or type(conv.act) is torch.nn.ReLU:
            last = {"relu": conv.act is not None, "bias": conv.bias, "normalize": conv.normalize}
            return dense(a, matrix, conv.W.bias, **terms, **last, p=p)
        return dropout(conv.finish(dense(a, matrix, conv.W.bias, **terms)), p)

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
        if self.conv.reduce == "max":
            out = neighbor_max(sent, block, weight)
        elif block.graph.num_edges == 0 and not block.max_degree:
            out = sent.new_zeros(block.graph.num_dst, self.conv.aggr_channels)
        else:
            module, graph, padding = self.conv.aggr_module, block.graph, {}
            if "max_num_elements" in inspect.signature(module.forward).parameters:
                padding = {"max_num_elements": block.max_degree}
            sent = messages(sent, weight, block)
            out = module(sent, graph.dst(), dim_size=graph.num_dst, dim=0, **padding)
        return out if beside is None else torch.cat([out.to(beside.dtype), beside], 1)
