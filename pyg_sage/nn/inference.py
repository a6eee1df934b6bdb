"""Exact inference over a whole graph, one layer at a time and one chunk of nodes at a time."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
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
from pyg_sage.nn.edge_features import block_of, features_of, materialize_edges, with_features

_CPU_CHUNK_VALUES = 1 << 21  # Small enough to stay in cache and in the allocator's free lists.
_DEVICE_CHUNK_VALUES = 1 << 26
_BYTES_A_CHUNK_VALUE = 64  # A chunk holds a dozen float32 matrices of its size at most.
_ROW_MULTIPLE = 4096
#: A conv's `FusedLayer` or None, what its sources have sent, and its edges into some rows.
Arrival = tuple[Any, Tensor, Block]


class Partition(Protocol):
    """One process's part in an inference that several carry out together."""

    def rows(self, num_rows: int) -> slice:
        """The rows that this process computes."""

    def exchange(self, out: Tensor) -> None:
        """Fills in the other processes' rows of `out`."""


@dataclass
class Placement:
    """Where an inference keeps its layers' outputs, and how it splits the work."""

    chunk_size: int | None
    device: torch.device | str | None
    partition: Partition | None

    def __post_init__(self) -> None:
        size = self.chunk_size
        if size is not None and not (isinstance(size, Integral) and size >= 1):
            raise ValueError(f"chunk_size must be an integer of at least 1, not {size}")

    def home(self, x: Tensor) -> torch.device:
        return x.device if self.device is None else torch.device(self.device)


def infer(
    net: Any,
    data: Data,
    edge_weight: Tensor | str | None,
    edge_attr: Tensor | None,
    embeddings: bool,
    placement: Placement,
) -> Tensor:
    """`SAGENet.inference`, for a network that is in eval mode."""
    if not isinstance(data, Data):
        raise ValueError(f"inference takes the whole graph as a Data, not {type(data).__name__}")
    x = whole_features(data)
    check_convs(net.convs)
    x = net.input_dropout(x)  # For its hooks, or whatever has replaced it.
    is_matrix = "adj_t" in data and "edge_index" not in data and "adjacency" not in data
    edges = data.adj_t if is_matrix else Graph.of(data)
    whole = whole_graph(net, data, edges, edge_weight, edge_attr, x.size(0), x.size(0))
    del edges  # With its edge ids, which are as large as its sources.
    keep, like, passes = placement.home(x), x, []
    for i, conv in enumerate(net.convs):
        inflow = Inflow(conv, like, like.size(1), whole, can_bypass(conv))
        passes.append(Pass([inflow], conv, conv.out_channels, partial(layer_rows, net, i), keep))
        like = torch.empty(0, conv.out_channels)
    last, fused = passes[-1], passes[-1].inflows[0].fused
    if net.head is not None and not embeddings:
        last.end_with(net.head)
    elif net.head is None and len(passes) > 1 and fused is not None and fused.can_narrow:
        passes[-2].end_with(fused.narrow())
    for layer in passes:
        x = layer.run([x], x, placement)
    return x


def layer_rows(net: Any, index: int, x: Tensor, arrivals: list[Arrival]) -> Tensor:
    ((fused, sent, block),) = arrivals
    edges = block.graph.edge_index() if fused is None else block
    return net._layer(index, sent, x, edges, block.weight, features_of(block), fused=fused)


def whole_features(store: Any) -> Tensor:
    x = getattr(store, "x", None)
    if not isinstance(x, Tensor) or x.dim() != 2 or not x.is_floating_point():
        raise ValueError("inference needs data.x, a floating-point [nodes, channels] matrix")
    return dense_or_csr(x)


def check_convs(convs: Any) -> None:
    if not all(isinstance(conv, WeightedSAGEConv) for conv in convs):
        raise ValueError("inference needs every layer to be a WeightedSAGEConv")
    if any(conv.flow != "source_to_target" for conv in convs):
        raise ValueError("inference needs flow='source_to_target': flip edge_index instead")


def is_weighted(edges: Any) -> bool:
    """Whether `edges` is a sparse matrix with values, which are its weights."""
    return edges.has_value() if isinstance(edges, SparseTensor) else is_sparse(edges)


def whole_graph(
    owner: Any, store: Any, edges: Any, weight: Any, attr: Any, num_src: int, num_dst: int
) -> Block:
    """The edges, with the store's weights and features where the conv or network `owner` asks."""
    if isinstance(weight, str):
        if weight != "auto":
            raise ValueError(f"edge_weight must be a tensor, None or 'auto', not {weight!r}")
        weight = None if is_weighted(edges) else _weights_of_training(owner, store)
    if attr is None and owner.edge_dim is not None and (attr := store.get("edge_attr")) is None:
        raise ValueError("this network was built with edge_dim, but data has no edge_attr")
    block = block_of(edges, weight, attr, num_src, num_dst)
    graph = Graph(block.graph.ptr, block.graph.src, num_src)  # Less its edge ids.
    return with_features(Block(graph, block.weight), features_of(block))


def _weights_of_training(net: Any, data: Any) -> Tensor | None:
    seen, weight = set(net._trained_weighted), data.get("edge_weight")
    if seen == {False} or (not seen and weight is None):
        return None
    if seen == {True} and weight is not None:
        return weight
    cause = "data has edge_weight, and it is not known whether this network was trained with it"
    if weight is None:
        cause = "this network was trained with edge weights, but data has no edge_weight"
    raise ValueError(f"{cause}: pass the weights as edge_weight, or edge_weight=None for none")


class Inflow:
    """One conv's part in a pass."""

    def __init__(self, conv: Any, like: Tensor, dst_width: int, whole: Block, fuses: bool) -> None:
        """`like` has the width and layout of the sources' rows."""
        materialize(conv, like.size(1), dst_width)
        materialize_edges(conv, features_of(whole))
        self.conv, self.whole, self.ptr = conv, whole, whole.graph.ptr.cpu()
        #: None for a conv that is hooked or overridden, which is called on each chunk instead.
        self.fused: Any = None
        if fuses:
            self.fused = FusedLayer(conv, like, whole) if conv.project else LightLayer(conv)

    def builds_messages(self, device: torch.device) -> bool:
        """Whether a chunk holds an edges × channels tensor."""
        conv = self.conv
        if self.fused is None or (conv.E is not None and not self.fused.is_linear):
            return True
        return device.type != "cpu" if conv.reduce == "max" else conv.reduce == "other"

    def arrival(self, sent: Tensor, rows: slice, device: torch.device) -> Arrival:
        edges = slice(int(self.ptr[rows.start]), int(self.ptr[rows.stop]))
        block = self.whole.part(rows, edges, len(sent))
        graph = block.graph
        if sent.device != device or self.fused is None:  # Only the rows that it reads.
            needed, src = graph.src.to(device).unique(return_inverse=True)
            sent = sent.index_select(0, needed.to(sent.device)).to(device)
            graph = Graph(graph.ptr, src.int(), len(needed))
        weight, attr = (
            t if t is None else t.to(device) for t in (block.weight, features_of(block))
        )
        return self.fused, sent, with_features(Block(graph.to(device), weight, self.whole), attr)


class Pass:
    """One layer for one node type. Its input and output lie on `keep`, and the model anywhere."""

    def __init__(
        self,
        inflows: list[Inflow],
        module: torch.nn.Module,
        width: int,
        compute: Callable[[Tensor, list[Arrival]], Tensor],
        keep: torch.device,
    ) -> None:
        """`compute` gives `width` columns for some rows, on the device of `module`."""
        self.inflows, self.width, self.compute, self.keep = inflows, width, compute, keep
        parameter = next(module.parameters())
        self.device, self.dtype = parameter.device, parameter.dtype
        self.head: Callable[[Tensor], Tensor] | None = None
        self.out_width = width

    def end_with(self, head: Callable[[Tensor], Tensor]) -> None:
        """Applies `head`, which may be the user's, to each chunk before it is stored."""
        no_rows = torch.zeros(0, self.width, dtype=self.dtype, device=self.device)
        self.head, self.out_width = head, head(no_rows).size(1)

    def run(self, sources: list[Tensor], x: Tensor, placement: Placement) -> Tensor:
        """The new rows of `x`, given the sources' rows for each inflow."""
        near = self._sources_home(sources)
        rows, edges = self._chunk_limits(sources, x, placement.chunk_size, near)
        sent = [self._send(*pair, rows, near) for pair in zip(self.inflows, sources, strict=True)]
        ptrs = [inflow.ptr for inflow in self.inflows] or [torch.zeros(x.size(0) + 1).long()]
        partition = placement.partition
        span = partition.rows(x.size(0)) if partition else slice(0, x.size(0))
        out = empty(x.size(0), self.out_width, dtype=self.dtype, device=self.keep)
        for chunk in _chunks(sum(ptrs[1:], ptrs[0]), span, rows, edges):
            pairs = zip(self.inflows, sent, strict=True)
            arrivals = [inflow.arrival(one, chunk, self.device) for inflow, one in pairs]
            found = self.compute(self._input(x, chunk), arrivals)
            out[chunk] = found if self.head is None else self.head(found)
        if partition is not None:
            partition.exchange(out)
        return out

    def _sources_home(self, sources: list[Tensor]) -> torch.device:
        """The model's GPU if they fit there, since each chunk would copy many of their rows."""
        if self.device.type != "cuda":
            return self.keep
        size = sum(t.size(0) * max(t.size(1), self.width) for t in sources) * self.dtype.itemsize
        return self.device if 2 * size <= free_bytes(self.device) else self.keep

    def _chunk_limits(
        self, sources: list[Tensor], x: Tensor, size: int | None, near: torch.device
    ) -> tuple[int, int]:
        """The most rows and edges of a chunk."""
        inflows, on_cpu = self.inflows, self.device.type == "cpu"
        if any(inflow.fused is None and pads(inflow.conv.aggr_module) for inflow in inflows):
            # Each chunk would pad to its own length.
            return x.size(0), sum(inflow.whole.graph.num_edges for inflow in inflows)
        budget = _CPU_CHUNK_VALUES if on_cpu else _DEVICE_CHUNK_VALUES
        if self.device.type == "cuda":
            kept = x.size(0) * (self.keep.type == "cuda")
            kept += sum(t.size(0) for t in sources) * (near.type == "cuda")
            room = free_bytes(self.device) - kept * self.width * self.dtype.itemsize
            budget = max(1 << 16, min(budget, room // _BYTES_A_CHUNK_VALUE))
        width = max([self.width] + [t.size(1) for t in (x, *sources) if t.layout == torch.strided])
        values = budget // max(1, len(inflows))  # Each inflow has columns of its own.
        rows = size or max(1, values // width // _ROW_MULTIPLE) * _ROW_MULTIPLE
        moves = self.keep.type != self.device.type
        if moves or any(inflow.builds_messages(self.device) for inflow in inflows):
            return rows, budget // 64 if on_cpu else 2 * budget // max(width, 32)
        return rows, budget * 8

    def _send(self, inflow: Inflow, x: Tensor, max_rows: int, home: torch.device) -> Tensor:
        if inflow.fused is None:
            return x.to_dense().to(home, self.dtype)
        if inflow.fused.aggregates_first:
            return x.to_dense().to(home, self.dtype).contiguous()
        sent = empty(x.size(0), self.width, dtype=self.dtype, device=home)
        for start in range(0, x.size(0), max_rows):
            rows = slice(start, min(start + max_rows, x.size(0)))
            sent[rows] = inflow.fused.send(self._input(x, rows))
        return sent

    def _input(self, x: Tensor, rows: slice) -> Tensor:
        return take_rows(x, rows.start, rows.stop).to(self.device, self.dtype)


def _chunks(ptr: Tensor, span: slice, max_rows: int, max_edges: int) -> Iterator[slice]:
    start = span.start
    while start < span.stop:
        reach = int(torch.searchsorted(ptr, ptr[start] + max_edges, right=True)) - 1
        stop = min(span.stop, start + max_rows, max(reach, start + 1))
        yield slice(start, stop)
        start = stop
