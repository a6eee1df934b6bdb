"""Edge features: their checks, and a block that carries them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn.dense.linear import Linear, is_uninitialized_parameter
from torch_geometric.utils import is_torch_sparse_tensor

from pyg_sage.graph.block import Block


def keyword_only_edge_attr[F: Callable[..., Any]](function: F) -> F:
    """Does what `*` before the last argument would. TorchScript cannot parse that sign."""
    code, defaults = function.__code__, function.__defaults__ or ()
    function.__code__ = code.replace(co_argcount=code.co_argcount - 1, co_kwonlyargcount=1)
    function.__defaults__, function.__kwdefaults__ = defaults[:-1], {"edge_attr": defaults[-1]}
    return function


def check_presence(has_edge_dim: bool, has_edge_attr: bool) -> None:
    if has_edge_attr and not has_edge_dim:
        raise ValueError("edge_attr needs a model that was built with edge_dim")
    if has_edge_dim and not has_edge_attr:
        raise ValueError("a model that was built with edge_dim needs edge_attr, given by keyword")


def edge_rows(edge_attr: Tensor, num_edges: int) -> Tensor:
    """Features shaped [E, channels] or [E], as a matrix."""
    if edge_attr.dim() not in [1, 2] or edge_attr.size(0) != num_edges:
        raise ValueError(
            f"edge_attr must hold one row for each of the {num_edges} edges, "
            f"but its shape is {list(edge_attr.shape)}"
        )
    return edge_attr if edge_attr.dim() == 2 else edge_attr.unsqueeze(1)


def check_edge_attr(edge_attr: Any, edges: Any) -> None:
    """Raises ValueError unless the features are dense, and the edges have an evident order."""
    if not isinstance(edge_attr, Tensor) or edge_attr.layout != torch.strided:
        found = edge_attr.layout if isinstance(edge_attr, Tensor) else type(edge_attr).__name__
        raise ValueError(f"edge_attr must be a dense tensor, not {found}")
    if is_torch_sparse_tensor(edges) and not (
        edges.is_coalesced() if edges.is_sparse else edges.layout == torch.sparse_csr
    ):
        raise ValueError("edge_attr follows a matrix's entries by row: use CSR or coalesced COO")


def materialize_edges(conv: Any, edge_attr: Tensor | None) -> None:
    """Gives a lazy E its shape, or checks the shape that it has."""
    check_presence(conv.E is not None, edge_attr is not None)
    if edge_attr is None or type(conv.E) is not Linear:
        return
    width, weight = edge_attr.size(-1) if edge_attr.dim() > 1 else 1, conv.E.weight
    if is_uninitialized_parameter(weight):
        conv.E.initialize_parameters(conv.E, (torch.empty(0, width),))
    elif weight.size(1) != width:
        raise ValueError(f"edge_attr has {width} columns, but edge_dim is {weight.size(1)}")


@dataclass(eq=False, kw_only=True)
class FeaturedBlock(Block):
    """A `Block` with a row of features for each edge."""

    attr: Tensor  #: In the graph's order.

    def part(self, rows: slice, edges: slice, num_src: int) -> Block:
        return with_features(super().part(rows, edges, num_src), self.attr[edges])


def block_of(
    edges: Any, edge_weight: Tensor | None, edge_attr: Tensor | None, num_src: int, num_dst: int
) -> Block:
    """`Block.of`, with the edges' features if there are any."""
    block = Block.of(edges, edge_weight, num_src, num_dst)
    if edge_attr is None:
        return block
    check_edge_attr(edge_attr, edges)
    graph = block.graph
    if edge_attr.device != graph.src.device:
        raise ValueError(f"edge_attr is on {edge_attr.device}, but the edges on {graph.src.device}")
    return with_features(block, graph.arrange(edge_rows(edge_attr, graph.num_edges)))


def with_features(block: Block, attr: Tensor | None) -> Block:
    if attr is None:
        return block
    return FeaturedBlock(block.graph, block.weight, block.whole, block.sampled, attr=attr)


def features_of(block: Block) -> Tensor | None:
    return block.attr if isinstance(block, FeaturedBlock) else None
