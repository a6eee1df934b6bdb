"""Gives the nodes of every type an input of one width."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch_geometric.typing import NodeType

from pyg_sage.nn._fused.dense import dropout, linear
from pyg_sage.nn.conv import Activation, activation
from pyg_sage.nn.encoder import Encoder
from pyg_sage.nn.hetero_types import ModulesByType

_CONTEXT_SCALE = 0.1  # Of its initial weights, so that it does not drown features of length 1.


class TypedEncoder(torch.nn.Module):
    """For each type, a layer over the sum of projected features, context and any id embedding.

    Args:
        channels: The output width.
        widths: By type, the widths of the features, which may be 0, and of the context.
        num_ids: The rows of the one table that all types share; 0 for none.
        id_dropout, input_dropout: As in `Encoder`.
        act: The activation.
    """

    def __init__(
        self,
        channels: int,
        widths: Mapping[NodeType, tuple[int, int]],
        num_ids: int,
        id_dropout: float,
        input_dropout: float,
        act: Activation,
    ) -> None:
        super().__init__()
        self.kinds, self.input_dropout = list(widths), input_dropout
        self.act = activation(act)
        self.ids = Encoder(channels, num_ids, 0, id_dropout)
        self.features = ModulesByType(
            {kind: torch.nn.Linear(w, channels) for kind, (w, _) in widths.items() if w}
        )
        self.context = ModulesByType(
            {kind: torch.nn.Linear(w, channels, bias=False) for kind, (_, w) in widths.items()}
        )
        for layer in self.context.values():
            layer.weight.data *= _CONTEXT_SCALE

    @property
    def table(self) -> Tensor | None:
        return self.ids.table

    def forward(
        self, x: Mapping[NodeType, Tensor], context: Mapping[NodeType, Tensor], ids: Tensor | None
    ) -> dict[NodeType, Tensor]:
        """`ids` has the table's rows for the nodes of all types, one type after another."""
        sizes, out = [len(context[kind]) for kind in self.kinds], {}
        rows = () if ids is None else self.ids(ids[:, :0], ids).split(sizes)
        for i, kind in enumerate(self.kinds):
            z = self.context[kind](context[kind])
            if kind in self.features and sizes[i]:
                weight, bias = self.features[kind].parameters()
                own = dropout(x[kind], self.input_dropout * self.training)
                z = z + linear(own.to(weight.dtype), weight, bias)
            z = z + rows[i] if rows else z
            out[kind] = z if self.act is None else self.act(z)
        return out
