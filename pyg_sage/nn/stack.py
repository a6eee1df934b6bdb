"""What the networks share: their settings, and the parts that stand between their layers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage._compat import is_eager
from pyg_sage.graph.sparse import dense_or_csr, to_dense
from pyg_sage.nn._fused.dense import dropout
from pyg_sage.nn._fused.layer import stock_test
from pyg_sage.nn.conv import check_features


class Dropout(torch.nn.Dropout):
    """torch's, but faster on the CPU, and for sparse features too."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or self.p == 0:
            return x
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript would compile both tests)
            if is_eager():
                return dropout(dense_or_csr(x), self.p)
        return F.dropout(to_dense(x), self.p)


class BatchNorm(torch.nn.BatchNorm1d):
    """torch's, but a single row, which has no variance, gets the running statistics."""

    def forward(self, x: Tensor) -> Tensor:
        out = self._normalize(x.flatten(0, -2))  # Channels come last here, and second in torch.
        return out if x.dim() == 2 else out.view_as(x)

    def _normalize(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and x.size(0) != 1:  # TorchScript has no `super`.
            return super().forward(x)
        state = self.running_mean, self.running_var, self.weight, self.bias
        if x.size(0) == 1 or not self.training:
            return F.batch_norm(x, *state, eps=self.eps)
        self.num_batches_tracked.add_(1)  # type: ignore[union-attr]
        return F.batch_norm(x, *state, True, self.momentum, self.eps)  # type: ignore[arg-type]


_NORMS = {None: torch.nn.Identity, "layer": torch.nn.LayerNorm, "batch": BatchNorm}
_is_dropout, _is_identity = stock_test(Dropout), stock_test(torch.nn.Identity)


class Stack(torch.nn.Module):
    """A network's settings, checked, and what follows from them for each layer."""

    def __init__(
        self,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None,
        head: bool,
        dropout: float,
        input_dropout: float,
        norm: str | None,
        residual: bool,
    ) -> None:
        super().__init__()
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if out_channels is not None and out_channels < 1:
            raise ValueError(f"out_channels must be at least 1, or None, not {out_channels}")
        if not (0 <= dropout <= 1 and 0 <= input_dropout <= 1):
            raise ValueError(f"dropout rates run from 0 to 1, not {dropout} and {input_dropout}")
        if norm not in _NORMS:
            raise ValueError(f"norm must be 'layer', 'batch' or None, not {norm!r}")
        if out_channels == 1 and not head:
            raise ValueError(
                "head=False needs out_channels of at least 2: a unit vector of width 1 is always "
                "1 or -1, and cannot learn"
            )
        self.hidden_channels, self.num_layers = hidden_channels, num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.dropout, self.input_dropout = Dropout(float(dropout)), Dropout(float(input_dropout))
        self.norm, self.residual = norm, residual
        #: How many layers feed another or the head, and so get a norm, a residual and dropout.
        self.num_inner = num_layers if head and out_channels is not None else num_layers - 1

    def _width(self, index: int) -> int:
        return self.hidden_channels if index < self.num_inner else self.out_channels

    def _new_norm(self, index: int) -> torch.nn.Module:
        return _NORMS[self.norm if index < self.num_inner else None](self.hidden_channels)

    def _adds_input(self, index: int) -> bool:
        return self.residual and index > 0 and index < self.num_inner

    def _fused_rate(self, index: int, norm: Any) -> float | None:
        """The rate of a layer's dropout, or None unless the conv's last pass may apply it."""
        drop = self.dropout
        if _is_identity(norm) and _is_dropout(drop) and not self._adds_input(index):
            return drop.p * (index < self.num_inner and drop.training)
        return None

    def _widen(self, x: Tensor) -> Tensor:
        """Checked features, dense or CSR; 16-bit ones get the weights' dtype."""
        check_features(x)
        x, narrow = dense_or_csr(x), x.dtype in (torch.float16, torch.bfloat16)
        return x.to(next(self.parameters()).dtype) if narrow else x


@contextmanager
def evaluating(net: torch.nn.Module) -> Iterator[None]:
    """Eval mode without gradients. Each module then gets its own mode back."""
    modes = {module: module.training for module in net.modules()}
    net.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def track_weights(module: Any) -> None:
    """Gives a module `_trained_weighted`, which travels with its state dict.

    It is to get the key True once a training call had edge weights, and False once one had none.
    """
    module._trained_weighted = dict[bool, None]()
    module.register_state_dict_post_hook(_save_training)
    module.register_load_state_dict_pre_hook(_load_training)


def _save_training(net: Any, state: Any, prefix: str, metadata: dict[str, Any]) -> None:
    """In the state dict's metadata, which `torch.save` keeps and which adds no key."""
    metadata["trained_weighted"] = list(net._trained_weighted)


def _load_training(net: Any, state: Any, prefix: str, metadata: dict[str, Any], *_: Any) -> None:
    """A bare dictionary may hold an earlier epoch of this very network, or any other."""
    unknown = [True, False] if True in net._trained_weighted else []
    net._trained_weighted = dict.fromkeys(metadata.get("trained_weighted", unknown))


def check_hops(nodes_per_hop: list[int], num_layers: int, num_nodes: int) -> None:
    if len(nodes_per_hop) <= num_layers:
        raise ValueError(
            f"the model has {num_layers} layers, but the batch was sampled with "
            f"{len(nodes_per_hop) - 1} fan-outs: give the loader one fan-out for each layer"
        )
    if nodes_per_hop[0] < 0 or nodes_per_hop[0] > num_nodes:
        raise ValueError(f"the hop counts name {nodes_per_hop[0]} seeds among {num_nodes} nodes")
