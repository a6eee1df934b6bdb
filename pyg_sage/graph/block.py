"""The edges that one layer reads, compressed, with their weights."""

from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.typing import Adj, SparseTensor
from torch_geometric.utils import is_sparse, is_torch_sparse_tensor

from pyg_sage._compat import assert_async, version
from pyg_sage.graph.csr import Graph, sparse_edges


def edge_weights(edge_weight: Tensor, num_edges: int) -> Tensor:
    """Weights shaped [E] or [E, 1], as a vector."""
    if not isinstance(edge_weight, Tensor):
        raise ValueError("edge_weight must be a tensor or None; hop counts come after it")
    if edge_weight.numel() != num_edges or edge_weight.dim() == 0 or len(edge_weight) != num_edges:
        raise ValueError(
            f"edge_weight must hold one number for each of the {num_edges} edges, "
            f"but its shape is {list(edge_weight.shape)}"
        )
    return edge_weight.reshape(-1)


def sparse_weights(values: Tensor | None, edge_weight: Tensor | None) -> Tensor | None:
    """The weights of a sparse adjacency matrix that has these values."""
    if values is None:
        return edge_weight
    if edge_weight is not None:
        raise ValueError(
            "a sparse matrix's values are its edge weights: do not pass edge_weight too"
        )
    return values


def edge_list(edges: Adj, edge_weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """An `edge_index` or a sparse matrix as a [2, E] tensor and its weights, in TorchScript too."""
    if isinstance(edges, SparseTensor):
        dst, src, values = edges.coo()
        return torch.stack([src, dst]), sparse_weights(values, edge_weight)
    if is_torch_sparse_tensor(edges):
        edge_index, entries = sparse_edges(edges)
        return edge_index, sparse_weights(entries, edge_weight)
    if not torch.jit.is_scripting() and isinstance(edges, EdgeIndex):
        edges = edges.as_tensor()
    return edges.long(), edge_weight


@dataclass(eq=False)
class SampledBlocks:
    """What the sampler knows of a batch's edges. It rides on the batch's `edge_index` tensor.

    The edges are in range, ordered by destination, and split into hops by the counts. Finding that
    out later would make the host wait for a GPU. A copy of the tensor carries nothing.
    """

    nodes_per_hop: list[int]
    edges_per_hop: list[int]
    edge_id: Tensor | None  #: Each edge's id in the graph that was sampled.
    stamp: tuple[Any, ...]
    sources_per_hop: list[int]  #: As `nodes_per_hop`, which counts the destinations' node type.
    _graph: Graph | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # Saved and copied as an inert value of a type that `torch.load(weights_only=True)` allows.
        return OrderedDict, ()

    def size(self) -> tuple[int, int]:
        """The numbers of source and of destination nodes."""
        return sum(self.sources_per_hop), sum(self.nodes_per_hop)

    def graph(self, edge_index: Tensor) -> Graph:
        """The row pointers and int32 sources, made on first use, with no sort and no wait."""
        sources, nodes = self.size()
        if edge_index.is_cpu:  # A NumPy view can change it unseen, and the same pass checks it.
            return Graph.from_edges(edge_index, sources, nodes)
        if self._graph is None:
            with torch.inference_mode(False):  # A later call may save it for a backward pass.
                src, dst = edge_index.unbind()
                bounds = torch.arange(nodes + 1, device=dst.device)
                self._graph = Graph(torch.searchsorted(dst, bounds), src.int(), sources)
        return self._graph


def attach_blocks(
    edge_index: Tensor,
    nodes_per_hop: Sequence[int],
    edges_per_hop: Sequence[int],
    edge_id: Tensor | None = None,
    sources_per_hop: Sequence[int] | None = None,
) -> None:
    """Makes a sampler's int64 `edge_index` carry its `SampledBlocks`."""
    if version(edge_index) is not None:  # Otherwise a change in place would go unnoticed.
        counts, sources = (list(nodes_per_hop), list(edges_per_hop)), sources_per_hop
        vars(edge_index)["sampled_blocks"] = SampledBlocks(
            *counts, edge_id, _stamp(edge_index), list(sources or nodes_per_hop)
        )


def carried_blocks(edge_index: Any) -> SampledBlocks | None:
    """What `attach_blocks` left on this very tensor, unless the tensor has changed since."""
    blocks = getattr(edge_index, "sampled_blocks", None)
    unchanged = isinstance(blocks, SampledBlocks) and blocks.stamp == _stamp(edge_index)
    return blocks if unchanged else None


def _stamp(tensor: Tensor) -> tuple[Any, ...]:
    return id(tensor), version(tensor), tensor.data_ptr(), tensor.shape


@dataclass(eq=False)
class Block:
    """A `Graph` and its weights. Destination i is row i of the layer's destination features."""

    graph: Graph
    weight: Tensor | None = None  #: In the graph's order.
    whole: "Block | None" = None  #: The block that this one is a part of.
    sampled: SampledBlocks | None = None  #: Set on an untouched batch from our sampler.

    @classmethod
    def of(cls, edges: Any, edge_weight: Tensor | None, num_src: int, num_dst: int) -> "Block":
        """From an `edge_index`, a sparse destination × source matrix or a `Graph`.

        A `Block` stays as it is, with its own weights and whatever it has cached.
        """
        if isinstance(edges, Block):
            return edges
        sampled = carried_blocks(edges)
        if sampled is not None and sampled.size() == (num_src, num_dst):
            graph = sampled.graph(edges)
        elif isinstance(edges, Graph):
            graph = edges
        elif is_sparse(edges):
            graph, values = Graph.from_adjacency(edges, wait=False)
            edge_weight = sparse_weights(values, edge_weight)
        else:
            graph = Graph.from_edges(edges, num_src, num_dst, wait=False)
        if (graph.num_src, graph.num_dst) != (num_src, num_dst):
            raise ValueError(
                f"the adjacency matrix is {graph.num_dst} × {graph.num_src} (destinations × "
                f"sources), but there are {num_dst} destination and {num_src} source nodes"
            )
        if edge_weight is not None:
            edge_weight = graph.arrange(edge_weights(edge_weight, graph.num_edges))
        return cls(graph, edge_weight, sampled=sampled)

    def part(self, rows: slice, edges: slice, num_src: int) -> "Block":
        """The destinations in `rows`, whose edges are `edges` and have sources below `num_src`."""
        ptr = self.graph.ptr[rows.start : rows.stop + 1]
        graph = Graph(ptr - edges.start if edges.start else ptr, self.graph.src[edges], num_src)
        return Block(graph, None if self.weight is None else self.weight[edges], self)

    def into(self, rows: Tensor) -> "Block":
        """The block whose destinations are these rows."""
        graph = self.graph
        degree = graph.ptr.diff()[rows]
        ptr = F.pad(degree.cumsum(0), (1, 0))
        edges = (graph.ptr[rows] - ptr[:-1]).repeat_interleave(degree)
        edges += torch.arange(len(edges), device=edges.device)
        weight = None if self.weight is None else self.weight[edges]
        return Block(Graph(ptr, graph.src[edges], graph.num_src), weight)

    @property
    def sources_read(self) -> int:
        """How many first sources a layer needs for this block."""
        return self.graph.num_src if self.graph.num_edges else 0

    @cached_property
    def transposed(self) -> Graph:
        return self.graph.transpose()

    @cached_property
    def max_degree(self) -> int:
        """The length to which sequences are padded, which a part takes from the whole."""
        return self.whole.max_degree if self.whole else int(self.graph.ptr.diff().max())

    def spread(self, values: Tensor) -> Tensor:
        """Repeats one value a destination for each of its edges."""
        return values.repeat_interleave(self.graph.ptr.diff(), output_size=self.graph.num_edges)

    def row_sums(self, values: Tensor) -> Tensor:
        """Sums one value an edge over each destination."""
        if values.requires_grad:  # segment_reduce has no second derivative.
            return values.new_zeros(self.graph.num_dst).index_add(0, self.graph.dst(), values)
        return torch.segment_reduce(values, "sum", offsets=self.graph.ptr, unsafe=True)


def counts_add_up(
    nodes_per_hop: list[int], edges_per_hop: list[int] | None, num_nodes: int, num_edges: int
) -> bool:
    if edges_per_hop is None:
        return False
    return sum(nodes_per_hop) == num_nodes and sum(edges_per_hop) == num_edges


def first_rows(
    block: Block, rows: int, counts: tuple[Any, Any, Any], min_sources: int = 0
) -> Block:
    """The edges into a batch's first destinations, with as many first sources as they read.

    `counts` has the sources, the destinations and the edges by hop. The edges themselves are read,
    so counts that a transform made stale do no harm. On a GPU that would make the host wait, so
    counts that add up are used and asserted instead.
    """
    found = _counted(block, rows, *counts) if block.graph.src.is_cuda else None
    edges, sources = found or _read(block.graph, rows)
    return block.part(slice(0, rows), slice(0, edges), max(sources, min_sources))


def _read(graph: Graph, rows: int) -> tuple[int, int]:
    ptr: Any = graph.ptr
    src: Any = graph.src
    if src.is_cpu:
        ptr, src = ptr.numpy(), src.numpy()  # Less overhead.
    edges = int(ptr[rows]) if graph.num_edges else 0
    return edges, int(src[src[:edges].argmax()]) + 1 if edges else 0


def _counted(
    block: Block, rows: int, sources_per_hop: Any, nodes_per_hop: Any, edges_per_hop: Any
) -> tuple[int, int] | None:
    graph, sampled, counts = block.graph, block.sampled, (nodes_per_hop, edges_per_hop)
    ends, fits = list(accumulate(nodes_per_hop)), sum(sources_per_hop) == graph.num_src
    if not (fits and rows in ends and counts_add_up(*counts, graph.num_dst, graph.num_edges)):
        return None
    hop = ends.index(rows)
    edges, sources = sum(edges_per_hop[: hop + 1]), sum(sources_per_hop[: hop + 2])
    if sampled is None or (sampled.nodes_per_hop, sampled.edges_per_hop) != counts:
        assert_async((graph.ptr[rows] == edges) & (graph.src[:edges] < sources).all())
    return edges, sources if edges else 0


def trim(
    block: Block, num_layers: int, nodes_per_hop: list[int], edges_per_hop: list[int] | None
) -> list[Block]:
    """For each layer, the first rows of a batch with no types: as many as the seeds depend on."""
    blocks, rows = [], int(nodes_per_hop[0])
    for _ in range(num_layers):
        blocks.append(first_rows(block, rows, (nodes_per_hop, nodes_per_hop, edges_per_hop), rows))
        rows = blocks[-1].graph.num_src
    return blocks[::-1]


def reach(edge_index: Tensor, rows: int) -> Tensor:
    """The number of sources that `first_rows` finds, by operations that script and compile."""
    ends = torch.where(edge_index[1] < rows, edge_index[0] + 1, 0)
    return torch.cat([ends, ends.new_zeros([1])]).max()


def trimmed_rows(
    edge_index: Tensor,
    num_nodes: int,
    num_layers: int,
    nodes_per_hop: list[int],
    edges_per_hop: list[int] | None,
) -> list[int]:
    """The numbers of rows that `trim` keeps, by operations that script and compile."""
    fits = counts_add_up(nodes_per_hop, edges_per_hop, num_nodes, edge_index.size(1))
    rows = [nodes_per_hop[0]]
    for hop in range(1, num_layers):
        found = reach(edge_index, rows[0]).clamp(min=rows[0])
        if fits and torch.compiler.is_compiling():  # Reading a tensor would break the graph.
            rows.insert(0, sum(nodes_per_hop[: hop + 1]))
            assert_async(found == rows[0])
        else:
            rows.insert(0, int(found))
    return rows
