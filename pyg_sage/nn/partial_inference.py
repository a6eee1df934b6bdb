"""Exact inference for a fixed set of nodes, which computes only the rows that they depend on."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.graph.attributes import Level, select
from pyg_sage.graph.block import Block
from pyg_sage.kernels.devices import free_bytes
from pyg_sage.nn.conv import can_bypass
from pyg_sage.nn.inference import Inflow, Pass, Placement, layer_rows
from pyg_sage.nn.presummed import PresummedLayer
from pyg_sage.nn.stack import evaluating

_MOST = 0.5  # A layer that reads more of the edges than this is computed whole, with no copy.
_ROOM_AN_EDGE = 100  # Bytes. Cutting takes about 25 at its peak, and training needs the rest.


class _Layer(NamedTuple):
    block: Block | None  #: Its sources are the rows of the layer before. None if it is presummed.
    own: Tensor | None  #: Its destinations among those rows; None for all.


def reads_few_edges(graph: Graph, nodes: Tensor) -> bool:
    """Whether the edges into these nodes are worth cutting out, and there is room to."""
    device, most = graph.ptr.device, _MOST * graph.num_edges
    if device.type == "cuda":
        most = min(most, free_bytes(device) / _ROOM_AN_EDGE)
    return int(graph.ptr.diff()[nodes.to(device)].sum()) <= most


class PartialInference:
    """Each layer's rows and edges, found once and used for many sets of weights."""

    def __init__(self, whole: Block, nodes: Tensor, num_layers: int, presummed: bool) -> None:
        """If `presummed`, the input is to be that of `presum`."""
        self.layers = [_Layer(whole, None)] * num_layers
        if presummed:
            self.layers[0] = _Layer(None, None)
        rows = nodes.to(whole.graph.ptr.device)
        for index in reversed(range(num_layers)):
            if presummed and index == 0:
                self.layers[0] = _Layer(None, rows)
                break
            block = whole.into(rows)
            is_read = torch.zeros(whole.graph.num_dst, dtype=torch.bool, device=rows.device)
            is_read[rows] = is_read[block.graph.src] = True
            read = is_read.nonzero()[:, 0]
            is_free = presummed and index == 1  # The layer before has no edges to copy.
            if index == 0 or not (is_free or reads_few_edges(whole.graph, read)):
                self.layers[index] = _Layer(block, rows)
                break
            place = is_read.cumsum(0, dtype=torch.int32) - 1
            graph = Graph(block.graph.ptr, place[block.graph.src], len(read))
            self.layers[index] = _Layer(Block(graph, block.weight), place[rows].long())
            rows = read

    def __call__(self, net: Any, x: Tensor, placement: Placement) -> Tensor:
        """The nodes' rows of `net.inference`, from all the graph's input rows."""
        keep = placement.home(x)
        with evaluating(net):
            for index, (conv, (block, own)) in enumerate(zip(net.convs, self.layers, strict=True)):
                if block is None:
                    layer: Pass = _PresummedPass(net, x, keep)
                    sources, rows = [], (torch.arange(len(x)) if own is None else own)[:, None]
                else:
                    inflow = Inflow(conv, x, x.size(1), block, can_bypass(conv))
                    compute = partial(layer_rows, net, index)
                    layer = Pass([inflow], conv, conv.out_channels, compute, keep)
                    sources, rows = [x], x if own is None else select(x, own, Level("node"))
                if net.head is not None and index == len(self.layers) - 1:
                    layer.end_with(net.head)
                x = layer.run(sources, rows, placement)
        return x


class _PresummedPass(Pass):
    """Runs on a column of node ids, whose rows each chunk looks up for itself."""

    def __init__(self, net: Any, table: Tensor, keep: torch.device) -> None:
        conv, self.table = net.convs[0], table
        fused = PresummedLayer(conv)

        def compute(x: Tensor, _: Any) -> Tensor:
            return net._layer(0, x, x, None, None, None, fused=fused)

        super().__init__([], conv, conv.out_channels, compute, keep)

    def _chunk_limits(self, sources: list[Tensor], x: Tensor, *others: Any) -> tuple[int, int]:
        return super()._chunk_limits(sources, self.table[: len(x)], *others)

    def _input(self, x: Tensor, rows: slice) -> Tensor:
        return select(self.table, x[rows, 0], Level("node")).to(self.device)
