"""One layer of a typed network for one node type: the sum over its relations, and what follows."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import inits

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import is_csr, take_rows, to_dense
from pyg_sage.nn._fused.dense import dropout, finish
from pyg_sage.nn._fused.layer import FusedLayer, finished, is_small, stock_test
from pyg_sage.nn._fused.light import light_sum
from pyg_sage.nn._fused.product import Product
from pyg_sage.nn._fused.small import small_layer
from pyg_sage.nn.conv import (
    Activation,
    activation,
    can_bypass,
    check_like,
    is_plain_linear,
    linear_layer,
    materialize_linear,
)
from pyg_sage.nn.inference import Arrival


class NodeUpdate(torch.nn.Module):
    """Sums the convs' outputs, then applies the activation, the bias and the normalisation.

    A node type that no relation enters has a linear layer, `root`, in place of convs.
    """

    def __init__(
        self, root_channels: int | None, channels: int, act: Activation, normalize: bool, bias: bool
    ) -> None:
        super().__init__()
        self.act, self.normalize = activation(act), normalize
        self.root = None if root_channels is None else linear_layer(root_channels, channels)
        self.bias = torch.nn.Parameter(torch.zeros(channels)) if bias else None

    def reset_parameters(self) -> None:
        inits.reset(self.root)
        inits.reset(self.act)
        inits.zeros(self.bias)

    def forward(self, x: Tensor, terms: list[Tensor]) -> Tensor:
        terms = terms if self.root is None else [self.root(to_dense(x)), *terms]
        return self.finish(sum(terms[1:], terms[0]))

    def finish(self, z: Tensor) -> Tensor:
        return finish(z if self.act is None else self.act(z), self.bias, self.normalize)


_is_update = stock_test(NodeUpdate)


def can_fuse_update(update: Any, convs: Sequence[Any]) -> bool:
    """Whether nothing watches or changes `update` or its convs, which are alike and end with W."""
    if not _is_update(update) or not (update.root is None or is_plain_linear(update.root)):
        return False
    bare = all(
        can_bypass(c) and c.act is None and c.bias is None and not c.normalize for c in convs
    )
    return bare and len({conv.project for conv in convs}) <= 1


def fused_update(
    update: Any, x: Tensor, rows: int, inputs: Sequence[tuple[Any, Tensor, Block]], p: float
) -> Tensor:
    """The first `rows` nodes of `x` after `update` and dropout, by one product for all relations.

    `inputs` has each relation's conv, its sources and its edges into those rows.
    """
    if inputs and not inputs[0][0].project:
        return _light_update(update, x, rows, inputs, p)
    active, roots = [], []
    for conv, x_src, block in inputs:
        if block.graph.num_edges or conv.reduce == "other":  # Padding alone may not give 0.
            active.append((conv, x_src, block))
        else:
            roots.append((conv.W.weight[:, conv.aggr_channels :], conv.W.bias))
    if active and not is_csr(x) and all(is_small(*relation) for relation in active):
        return finished(update, p, small_layer, active, x, _total(roots) or (None, None))
    return receive_all(update, x, rows, [_send(*relation) for relation in active], p, roots)


def receive_all(
    update: Any, x: Tensor, rows: int, arrivals: Sequence[Arrival], p: float, roots: Any = ()
) -> Tensor:
    """`fused_update` from what was sent. `roots` has more weights and biases for `x`."""
    if arrivals and not arrivals[0][0].conv.project:
        inputs = [(layer.conv, sent, block) for layer, sent, block in arrivals]
        return _light_update(update, x, rows, inputs, p)
    product, roots = Product(rows), list(roots)
    if update.root is not None:
        materialize_linear(update.root, 0, x.size(1))
        check_like(update.root.weight, x)
        roots.append((update.root.weight, update.root.bias))
    for layer, sent, block in arrivals:
        layer.contribute(product, sent, block)
        roots.append((layer.root_weight, layer.w_bias))
    return finished(update, p, product.evaluate, x, *_total(roots))


def _light_update(update: Any, x: Tensor, rows: int, inputs: Any, p: float) -> Tensor:
    root = to_dense(take_rows(x, 0, rows))
    return dropout(update(root, [light_sum(inputs, root)]), p)


def _send(conv: Any, x_src: Tensor, block: Block) -> Arrival:
    layer = FusedLayer(conv, x_src, block)
    if not layer.aggregates_first and (x_src.is_cpu or not is_csr(x_src)):  # A GPU would wait.
        x_src = take_rows(x_src, 0, block.graph.num_src)
    return layer, layer.send(x_src), block


def _total(roots: Sequence[tuple[Tensor, Tensor]]) -> tuple[Tensor, ...]:
    return tuple(sum(terms[1:], terms[0]) for terms in zip(*roots, strict=True))
