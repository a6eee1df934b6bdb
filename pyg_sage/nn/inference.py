"""Exact inference over a whole graph, one layer at a time and one chunk of nodes at a time."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, Graph
from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import dense_or_csr, take_rows
from pyg_sage.kernels.devices import free_bytes
from pyg_sage.kernels.pool import empty
from pyg_sage.nn._fused.layer import FusedLayer

_CPU_CHUNK_VALUES = 1 << 21  # Small enough to stay in cache and in the allocator's free lists.
_DEVICE_CHUNK_VALUES = 1 << 26
_BYTES_A_CHUNK_VALUE = 64  # A chunk holds a dozen float32 matrices of its size at most.
_ROW_MULTIPLE = 4096


class Partition(Protocol):
    """One process's part in an inference that several carry out together."""

    def rows(self, num_rows: int) -> slice:
        """The rows that this process computes."""

    def exchange(self, out: Tensor) -> None:
        """Fills in the other processes' rows of `out`."""


def infer(
    net: Any,
    data: Data,
    edge_weight: Tensor | None,
    chunk_size: int | None,
    embeddings: bool,
    device: torch.device | str | None,
    partition: Partition | None,
) -> Tensor:
    """`SAGENet.inference`, for a network that is in eval mode."""
    x = data.x
    if x is None or x.dim() != 2 or not x.is_floating_point():
        raise ValueError("inference needs data.x, a floating-point [nodes, channels] matrix")
    if chunk_size is not None and chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1, not {chunk_size}")
    if any(conv.flow != "source_to_target" for conv in net.convs):
        raise ValueError("inference needs flow='source_to_target': flip edge_index instead")
    x = dense_or_csr(x)
    whole = _whole_graph(data, edge_weight, x.size(0)).padded_for(net.convs[0].reduce)
    keep = x.device if device is None else torch.device(device)
    widths = [x.size(1)] + [conv.out_channels for conv in net.convs[:-1]]
    layers = [
        _Layer(net, i, (x if i == 0 else torch.empty(0, width)), whole, keep)
        for i, width in enumerate(widths)
    ]
    last = layers[-1]
    if net.head is not None and not embeddings:
        last.head, last.out_width = net.head, net.out_channels
    elif net.head is None and len(layers) > 1 and last.fused is not None and last.fused.can_narrow:
        layers[-2].head, layers[-2].out_width = last.fused.narrow(), 2 * last.out_width
    for layer in layers:
        x = layer.run(x, chunk_size, partition)
    return x


def _whole_graph(data: Data, edge_weight: Tensor | None, nodes: int) -> Block:
    if isinstance(data, CompressedData) or "adj_t" not in data or "edge_index" in data:
        edges = Graph.of(data)
    else:
        edges = data.adj_t
    block = Block.of(edges, edge_weight, nodes, nodes)
    return block.part(slice(0, nodes), slice(0, block.graph.num_edges), nodes)  # Less its edge ids.


class _Layer:
    """One layer's pass. Its input and output lie on `keep`, and the model may be elsewhere."""

    def __init__(
        self, net: Any, index: int, like: Tensor, whole: Block, keep: torch.device
    ) -> None:
        """`like` has the width and layout of the layer's input."""
        self.net, self.index, self.whole, self.keep = net, index, whole, keep
        self.conv = conv = net.convs[index]
        conv.materialize(like.size(1), like.size(1))
        self.device, self.dtype = conv.Q.bias.device, conv.Q.bias.dtype
        hooked = conv._forward_hooks or conv._forward_pre_hooks
        #: None for a conv that is hooked or overridden, which is called on each chunk instead.
        self.fused = None if hooked or not conv.can_fuse() else FusedLayer(conv, like, whole)
        #: What is applied to each chunk before it is stored, and the width that this leaves.
        self.head: Callable[[Tensor], Tensor] | None = None
        self.out_width: int = conv.out_channels
        self.ptr = whole.graph.ptr.cpu()

    def run(self, x: Tensor, chunk_size: int | None, partition: Partition | None) -> Tensor:
        conv, fused, everything = self.conv, self.fused, slice(0, x.size(0))
        budget = _CPU_CHUNK_VALUES if self.device.type == "cpu" else _DEVICE_CHUNK_VALUES
        if self.device.type == "cuda":
            kept = 2 * x.size(0) * conv.out_channels * (self.keep.type == "cuda")
            room = free_bytes(self.device) - kept * self.dtype.itemsize
            budget = max(1 << 16, min(budget, room // _BYTES_A_CHUNK_VALUE))
        width = max(conv.out_channels, x.size(1) if x.layout == torch.strided else 0)
        rows = chunk_size or max(1, budget // width // _ROW_MULTIPLE) * _ROW_MULTIPLE
        # A path that builds each edge's message bounds the edges of a chunk too.
        in_place = self.device.type == "cpu" if conv.reduce == "max" else conv.reduce != "other"
        messages = budget // 64 if self.device.type == "cpu" else 2 * budget // max(width, 32)
        in_place &= fused is not None and self.keep.type == self.device.type
        edges = budget * 8 if in_place else messages

        if fused is None:
            sent = x.to_dense().to(self.keep, self.dtype)
        elif fused.aggregates_first:
            sent = x.to(self.keep, self.dtype).contiguous()
        else:
            runs = self._chunks(everything, rows, self.whole.graph.num_edges)
            sent = self._fill(conv.out_channels, runs, lambda r: fused.send(self._input(x, r)))
        chunks = self._chunks(partition.rows(x.size(0)) if partition else everything, rows, edges)
        out = self._fill(self.out_width, chunks, lambda r: self._receive(x, sent, r))
        if partition is not None:
            partition.exchange(out)
        return out

    def _chunks(self, span: slice, max_rows: int, max_edges: int) -> Iterator[slice]:
        start = span.start
        while start < span.stop:
            reach = int(torch.searchsorted(self.ptr, self.ptr[start] + max_edges, right=True)) - 1
            stop = min(span.stop, start + max_rows, max(reach, start + 1))
            yield slice(start, stop)
            start = stop

    def _fill(
        self, width: int, runs: Iterator[slice], compute: Callable[[slice], Tensor]
    ) -> Tensor:
        out = empty(self.whole.graph.num_dst, width, dtype=self.dtype, device=self.keep)
        for rows in runs:
            out[rows] = compute(rows)
        return out

    def _input(self, x: Tensor, rows: slice) -> Tensor:
        return take_rows(x, rows.start, rows.stop).to(self.device, self.dtype)

    def _receive(self, x: Tensor, sent: Tensor, rows: slice) -> Tensor:
        edges = slice(int(self.ptr[rows.start]), int(self.ptr[rows.stop]))
        block = self.whole.part(rows, edges, len(sent))
        graph, weight = block.graph, block.weight
        if sent.device != self.device or self.fused is None:  # Only the rows that it reads.
            needed, src = graph.src.to(self.device).unique(return_inverse=True)
            sent = sent.index_select(0, needed.to(sent.device)).to(self.device)
            graph = Graph(graph.ptr, src.int(), len(needed))
        weight = None if weight is None else weight.to(self.device)
        x = self._input(x, rows)
        block = Block(graph.to(self.device), weight, block.max_degree)
        if self.fused is None:
            out = self.conv((sent, x), block.graph.edge_index(), weight)
        else:
            out = self.fused.receive(sent, x, block)
        out = self.net.after_conv(self.index, out, x)
        return out if self.head is None else self.head(out)
