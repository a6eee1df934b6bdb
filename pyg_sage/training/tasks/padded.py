"""A node task's steps in fixed shapes, so that a CUDA graph can hold sampler and step together."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, Self

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.kernels.cpu.random import new_key
from pyg_sage.kernels.devices import free_bytes, runs_triton
from pyg_sage.nn import SAGENet
from pyg_sage.nn._fused.autograd import kernels_for
from pyg_sage.nn.conv import can_bypass
from pyg_sage.sampling.padded import PaddedSampler

# Padding is computed too. Past these limits that could take longer than the launches it saves.
_MAX_VALUES = 1 << 26  # In one layer's input or output.
_MAX_PRODUCTS = 1 << 35  # Multiply-adds in a forward pass.
_BYTES_A_VALUE = 64  # A step holds 8 float32 matrices of the largest size, in two pools.


class PaddedBatches:
    """Splits a batch into a request, which the host makes, and the GPU's work on it."""

    def __init__(self, task: Any, x: Tensor, fanouts: tuple[int, ...]) -> None:
        settings, self.task, self.x = task.settings, task, x
        direct = (
            x is task.data.x
            and x.dtype == torch.float32
            and settings.q_act == "none"
            and not (settings.input_dropout or settings.label_inputs)
        )
        self.sampler = PaddedSampler(task.data.adjacency, fanouts, direct)
        self.y = task.labels.y.to(x.device)

    @classmethod
    def of(cls, task: Any, x: Tensor, fanouts: tuple[int, ...]) -> Self | None:
        """None unless padding leaves the `NodeTask`'s results as they are, and pays.

        `x` has every node's row of a batch's input.
        """
        is_bounded = fanouts[0] > 0 and 0 not in fanouts[:-1] and -1 not in fanouts
        if not (is_bounded and _allows_padding(task)):
            return None
        batches = cls(task, x, fanouts)
        return batches if batches._is_small() else None

    def _is_small(self) -> bool:
        task, x = self.task, self.x
        rows = self.sampler.bounds(min(task.batch_size, task.num_items))[0][::-1]
        widths = [x.size(1), *(conv.out_channels for conv in task.model.net.convs)]
        layers = list(zip(rows[-len(widths) + 1 :], pairwise(widths), strict=True))
        values = max(rows[0] * widths[0] // 2, *(count * max(pair) for count, pair in layers))
        products = sum(2 * count * a * b for count, (a, b) in layers)
        fits = not x.is_cuda or values * _BYTES_A_VALUE <= free_bytes(x.device)
        return fits and values <= _MAX_VALUES and products <= _MAX_PRODUCTS

    def requests(self, order: torch.Generator) -> Iterator[Tensor]:
        """For each step of an epoch, the seeds and then the key of their draws."""
        task = self.task
        for items, _ in task.shard_batches(task.num_items, order):
            yield torch.cat([task.labels.train[items], items.new_tensor([new_key()])])

    def batch(self, request: Tensor) -> Data:
        """What the task's `forward` and `loss` take, from a request on the graph's device."""
        seeds = request[:-1]
        nodes, blocks = self.sampler.sample(seeds, request[-1:])
        return Data(
            x=self.x.index_select(0, nodes),
            y=self.y.index_select(0, seeds),
            n_id=nodes,
            blocks=blocks,
            sources=self.x if self.sampler.direct else None,
            num_labelled=len(seeds),
            loss_weight=1.0,
        )


def _allows_padding(task: Any) -> bool:
    """Whether each row's result depends on row pointers alone, and each step runs the same code."""
    settings, model, data = task.settings, task.model, task.data
    return (
        task.loader.node_sampler.backend.speculative
        and task.world.size == 1
        and settings.aggr == "mean"
        and (
            settings.norm != "batch"
            or (task.num_items >= 2 * task.num_steps() and task.batch_size > 1)
        )
        and "edge_weight" not in data
        and data.x.layout == torch.strided
        and task.pseudo_labels is None
        and not settings.state_dropout
        and model.encoder is None
        and type(model.net) is SAGENet
        and all(map(can_bypass, model.net.convs))
        and kernels_for(data.x, "aggregate") is not None
        and not torch.are_deterministic_algorithms_enabled()
        and runs_triton(data.x.device, "padding")
    )
