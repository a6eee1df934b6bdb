"""One layer of a typed network for one node type: the sum over its relations, and what follows."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch_geometric.nn import inits

from pyg_sage.graph.sparse import to_dense
from pyg_sage.nn._fused.dense import finish
from pyg_sage.nn._fused.layer import finished, stock_test
from pyg_sage.nn._fused.product import Product
from pyg_sage.nn.conv import (
    Activation,
    activation,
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


def can_fuse_updates(updates: Iterable[Any], convs: Iterable[Any]) -> bool:
    """Whether a layer's updates are as they were built, and its convs still end with W."""
    if not all(_is_update(u) and (u.root is None or is_plain_linear(u.root)) for u in updates):
        return False
    return all(c.project and c.act is None and c.bias is None and not c.normalize for c in convs)


def fused_update(
    update: Any, x: Tensor, rows: int, arrivals: Sequence[Arrival], idle: Sequence[Any], p: float
) -> Tensor:
    """The first `rows` nodes of `x` after `update` and dropout, by one product for all relations.

    `idle` lists the convs that have no edge into those rows, and so add only their root term.
    """
    product = Product(rows)
    roots = [(conv.W.weight[:, conv.aggr_channels :], conv.W.bias) for conv in idle]
    if update.root is not None:
        materialize_linear(update.root, 0, x.size(1))
        roots.append((update.root.weight, update.root.bias))
    for layer, sent, block in arrivals:
        layer.contribute(product, sent, block)
        roots.append((layer.root_weight, layer.w_bias))
    weight, bias = (sum(terms[1:], terms[0]) for terms in zip(*roots, strict=True))
    check_like(weight, x)
    return finished(update, p, product.evaluate, x, weight, bias)
