"""Exact inference over a whole graph, one layer at a time and one chunk of nodes at a time."""

from collections.abc import Callable, Iterator
from numbers import Integral
from typing import Any, Protocol

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor
from torch_geometric.utils import is_sparse

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import dense_or_csr, take_rows
from pyg_sage.kernels.devices import free_bytes
from pyg_sage.kernels.pool import empty
from pyg_sage.nn._fused.layer import FusedLayer, pads
from pyg_sage.nn._fused.light import LightLayer
from pyg_sage.nn.conv import WeightedSAGEConv, can_bypass, materialize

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
    edge_weight: Tensor | str | None,
    chunk_size: int | None,
    embeddings: bool,
    device: torch.device | str | None,
    partition: Partition | None,
) -> Tensor:
    """`SAGENet.inference`, for a network that is in eval mode."""
    if not isinstance(data, Data):
        raise ValueError(f"inference takes the whole graph as a Data, not {type(data).__name__}")
    x = data.x
    if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
        raise ValueError("inference needs data.x, a floating-point [nodes, channels] matrix")
    if chunk_size is not None and not (isinstance(chunk_size, Integral) and chunk_size >= 1):
        raise ValueError(f"chunk_size must be an integer of at least 1, not {chunk_size}")
    if not all(isinstance(conv, WeightedSAGEConv) for conv in net.convs):
        raise ValueError("inference needs every layer to be a WeightedSAGEConv")
    if any(conv.flow != "source_to_target" for conv in net.convs):
        raise ValueError("inference needs flow='source_to_target': flip edge_index instead")
    x = net.input_dropout(dense_or_csr(x))  # For its hooks, or whatever has replaced it.
    whole = _whole_graph(net, data, edge_weight, x.size(0))
    keep = x.device if device is None else torch.device(device)
    widths = [x.size(1)] + [conv.out_channels for conv in net.convs[:-1]]
    layers = [
        _Layer(net, i, (x if i == 0 else torch.empty(0, width)), whole, keep)
        for i, width in enumerate(widths)
    ]
    last = layers[-1]
    if net.head is not None and not embeddings:
        no_rows = torch.zeros(0, last.out_width, dtype=last.dtype, device=last.device)
        last.head, last.out_width = net.head, net.head(no_rows).size(1)  # It may be the user's.
    elif net.head is None and len(layers) > 1 and last.fused is not None and last.fused.can_narrow:
        layers[-2].head, layers[-2].out_width = last.fused.narrow(), 2 * last.out_width
    for layer in layers:
        x = layer.run(x, chunk_size, partition)
    return x


def is_weighted(edges: Any) -> bool:
    """Whether `edges` is a sparse matrix with values, which are its weights."""
    return edges.has_value() if isinstance(edges, SparseTensor) else is_sparse(edges)


def _whole_graph(net: Any, data: Data, edge_weight: Any, nodes: int) -> Block:
    is_matrix = "adj_t" in data and "edge_index" not in data and "adjacency" not in data
    edges = data.adj_t if is_matrix else Graph.of(data)
    if isinstance(edge_weight, str):
        if edge_weight != "auto":
            raise ValueError(f"edge_weight must be a tensor, None or 'auto', not {edge_weight!r}")
        edge_weight = None if is_weighted(edges) else _weights_of_training(net, data)
    block = Block.of(edges, edge_weight, nodes, nodes)
    return Block(Graph(block.graph.ptr, block.graph.src, nodes), block.weight)  # Less its edge ids.


def _weights_of_training(net: Any, data: Data) -> Tensor | None:
    seen, weight = set(net._trained_weighted), data.get("edge_weight")
    if seen == {False} or (not seen and weight is None):
        return None
    if seen == {True} and weight is not None:
        return weight
    cause = "data has edge_weight, and it is not known whether this network was trained with it"
    if weight is None:
        cause = "this network was trained with edge weights, but data has no edge_weight"
    raise ValueError(f"{cause}: pass the weights as edge_weight, or edge_weight=None for none")


class _Layer:
    """One layer's pass. Its input and output lie on `keep`, and the model may be elsewhere."""

    def __init__(
        self, net: Any, index: int, like: Tensor, whole: Block, keep: torch.device
    ) -> None:
        """`like` has the width and layout of the layer's input."""
        self.net, self.index, self.whole, self.keep = net, index, whole, keep
        self.conv = conv = net.convs[index]
        materialize(conv, like.size(1), like.size(1))
        parameter = next(conv.parameters())
        self.device, self.dtype = parameter.device, parameter.dtype
        #: None for a conv that is hooked or overridden, which is called on each chunk instead.
        self.fused: Any = None
        if can_bypass(conv):
            self.fused = FusedLayer(conv, like, whole) if conv.project else LightLayer(conv)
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
        if fused is None and pads(conv.aggr_module):  # Each chunk would pad to its own length.
            rows, edges = x.size(0), self.whole.graph.num_edges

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
        graph = graph.to(self.device)
        part = graph.edge_index() if self.fused is None else Block(graph, weight, self.whole)
        out = self.net._layer(self.index, sent, x, part, weight, fused=self.fused)
        return out if self.head is None else self.head(out)
