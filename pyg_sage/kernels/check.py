"""Runs the GPU's kernels and their CPU twins on the same small inputs, and compares the results.

The inputs span several blocks of each kernel. They are small integers, so that TF32 and the order
of additions change nothing, and they leave torch's generators alone.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from types import ModuleType
from typing import Literal

import numpy as np
import torch
from torch import Tensor

Group = Literal["aggregate", "epilogue", "fold", "sampling"]

_KEY = 2**61 + 12345
_TOLERANCE = 1e-4


class _Side:
    """One device's kernels, and random inputs that are the same on both sides."""

    def __init__(self, folder: str, device: torch.device) -> None:
        self.folder, self.device, self.rng = folder, device, np.random.default_rng(0)

    def kernels(self, name: str) -> ModuleType:
        return import_module(f"pyg_sage.kernels.{self.folder}.{name}")

    def ids(self, count: int, *shape: int) -> Tensor:
        return torch.from_numpy(self.rng.integers(count, size=shape)).to(self.device)

    def values(self, *shape: int) -> Tensor:
        return self.ids(9, *shape).float() - 4

    def graph(self, nodes: int) -> tuple[Tensor, Tensor]:
        """Sorted rows of 0 to 20 neighbours, some of them repeated."""
        degree = np.arange(nodes) * 5 % 21
        src = np.concatenate([np.sort(self.rng.integers(nodes, size=count)) for count in degree])
        ptr = np.concatenate([[0], degree.cumsum()])
        return torch.tensor(ptr, device=self.device), torch.tensor(src, device=self.device).int()


def _aggregate(side: _Side) -> Iterator[tuple[str, Tensor]]:
    kernels, (ptr, src), x = side.kernels("aggregate"), side.graph(5), side.values(5, 131)
    edges = ptr, src, side.values(len(src)), side.values(5)
    yield "gather", kernels.gather_sum(edges, x, 131, x.dtype, appended=x)
    yield "scatter", kernels.scatter_sum(edges, side.values(5, 262), x.shape, True)


def _epilogue(side: _Side) -> Iterator[tuple[str, Tensor]]:
    kernels, steps = side.kernels("epilogue"), side.kernels("epilogue").Steps(True, True, 0.5, _KEY)
    inputs = tuple(side.values(*shape) for shape in ((37, 5), (47, 5), (37, 47), (37,), (3, 47)))
    out, saved = kernels.forward(inputs, steps, True)
    yield "forward", out
    gradients = kernels.backward(side.values(37, 47), saved, inputs, steps, (False, False, True))
    yield "backward", torch.cat(gradients[2:])


def _fold(side: _Side) -> Iterator[tuple[str, Tensor]]:
    """The CPU has no such kernels, so torch operations stand in."""
    shapes = (47, 33), (47,), (47, 47 + 70), (47,), (47,), (47, 33 + 70), (3, 47)
    q, q_bias, w, w_bias, bias, grad, grad_biases = (side.values(*shape) for shape in shapes)
    (ptr, src), x = side.graph(5), side.values(5, 131)
    if side.folder == "cuda":
        folded = side.kernels("fold").forward(q, q_bias, w, w_bias, bias)
        gradients = side.kernels("fold").backward(q, q_bias, w, grad, grad_biases)[:3]
        means = side.kernels("aggregate").gather_beside((ptr, src, None), x, x, True, x.dtype)
    else:
        n, to_q, to_bias = w[:, :47], grad[:, :33], grad_biases[1]
        scale = 1 / ptr.diff().clamp(1).float()
        folded = torch.cat([n @ q, w[:, 47:]], 1), torch.stack([w_bias, n @ q_bias, bias])
        grad_w = torch.cat([to_q @ q.T + to_bias.outer(q_bias), grad[:, 33:]], 1)
        gradients = n.T @ to_q, n.T @ to_bias, grad_w
        summed = side.kernels("aggregate").gather_sum((ptr, src, None, scale), x, 131, x.dtype)
        means = torch.cat([summed, x], 1), scale, ptr.diff().sign()
    for name, parts in ("fold", folded), ("unfold", gradients), ("the mean", means):
        yield name, torch.cat([part.flatten() for part in parts])


def _sampling(side: _Side) -> Iterator[tuple[str, Tensor]]:
    (ptr, src), seeds, kind = side.graph(300), side.ids(300, 90), ("node", "to", "node")
    yield "uniforms", side.kernels("random").uniforms(_KEY, seeds, 3, 20)
    yield "find", side.kernels("search").find(ptr, src, src[:600].long(), side.ids(60, 600))
    edges = side.kernels("neighbors").Edges(ptr, src, None)
    for repeats in False, True:
        tables = side.kernels("relabel").RowTables({"node": 300})
        tables.start({"node": seeds}, repeats)
        hop = edges.draw(tables["node"].frontier, 10, repeats, _KEY, 0, None)
        ends, ids = edges.join([tables.add({kind: hop})[kind]])
        yield "draw", ids
        yield "relabel", torch.cat([ends.flatten(), tables["node"].finish()[0]])


_CASES: dict[Group, Callable[[_Side], Iterator[tuple[str, Tensor]]]] = {
    "aggregate": _aggregate,
    "epilogue": _epilogue,
    "fold": _fold,
    "sampling": _sampling,
}


def compare(group: Group, device: torch.device) -> None:
    """Raises RuntimeError if a kernel of this group gives another result than the CPU's."""
    sides = _Side("cuda", device), _Side("cpu", torch.device("cpu"))
    with torch.autocast("cpu", enabled=False), torch.autocast(device.type, enabled=False):
        for (name, found), (_, expected) in zip(*map(_CASES[group], sides), strict=True):
            found, limit = found.cpu(), _TOLERANCE if expected.dtype == torch.float32 else 0
            if found.shape != expected.shape or not found.allclose(expected, limit, limit):
                raise RuntimeError(f"{name} gave a wrong result")
