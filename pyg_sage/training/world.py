"""The processes that train together under `torchrun`; a world of one otherwise."""

import atexit
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import cast

import torch
import torch.distributed as dist
from torch import Tensor

_EXCHANGE_VALUES = 1 << 24


@dataclass(frozen=True)
class World:
    """This process's rank and device. It is also the `partition` of `SAGENet.inference`."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def join(cls, device_name: str) -> "World":
        """Picks the device and, under `torchrun`, joins the group: NCCL on CUDA, else gloo."""
        if device_name == "auto":
            device_name = "cuda" if torch.cuda.is_available() else "cpu"
        try:
            device = torch.device(device_name)
            if device.type == "cuda" and device.index is None:
                index = os.environ.get("LOCAL_RANK") or torch.cuda.current_device()
                device = torch.device("cuda", int(index))
            torch.empty(0, device=device)
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).splitlines()[0][:120]
            raise ValueError(f"cannot use the device {device_name!r}: {cause}") from error
        if device.type == "cuda":
            torch.cuda.set_device(device)
        if int(os.environ.get("WORLD_SIZE", 1)) > 1 and not dist.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
            dist.init_process_group(backend, timeout=timedelta(hours=2))
            atexit.register(lambda: dist.destroy_process_group() if dist.is_initialized() else None)
        if dist.is_available() and dist.is_initialized():
            return cls(device, dist.get_rank(), dist.get_world_size())
        return cls(device)

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    def rows(self, num_rows: int, rank: int | None = None) -> slice:
        """A rank's part of `num_rows`, this process's by default."""
        rank = self.rank if rank is None else rank
        return slice(num_rows * rank // self.size, num_rows * (rank + 1) // self.size)

    def exchange(self, out: Tensor) -> None:
        """Gives every rank the rows of `out` that each other one computed.

        With GPUs, the rows travel between those, so ranks need not keep `out` in the same place.
        """
        step = max(1, _EXCHANGE_VALUES // out.size(1))
        for rank in range(self.size if self.size > 1 else 0):
            for rows in filter(len, out[self.rows(len(out), rank)].split(step)):
                staged = rows.to(self.device) if self.device.type == "cuda" else rows
                dist.broadcast(staged, rank)
                if staged is not rows and rank != self.rank:
                    rows.copy_(staged)

    def broadcast[T](self, value: T) -> T:
        """The main process's `value`, on every rank."""
        values = [value]
        if self.size > 1:
            dist.broadcast_object_list(values, 0)
        return values[0]

    def on_main[T](self, work: Callable[[], T]) -> T:
        """Does the work in the main process. Every rank gets its result, or raises its error."""
        result = failure = None
        try:
            result = work() if self.is_main else None
        except (OSError, ValueError) as error:
            failure = error
        result, failure = self.broadcast((result, failure))
        if failure is not None:
            raise failure
        return cast(T, result)

    def gather(self, rows: Tensor) -> Tensor:
        """Every rank's `rows`, whose numbers may differ, one after another."""
        if self.size == 1:
            return rows
        counts = torch.zeros(self.size, dtype=torch.long)
        counts[self.rank] = len(rows)
        dist.all_reduce(counts)
        out = rows.new_empty(int(counts.sum()), *rows.shape[1:])
        for rank, part in enumerate(out.split(counts.tolist())):
            dist.broadcast(part.copy_(rows) if rank == self.rank else part, rank)
        return out

    def average(self, tensor: Tensor) -> Tensor:
        """Replaces `tensor` by its mean over the ranks."""
        if self.size > 1:
            dist.all_reduce(tensor)
            tensor /= self.size
        return tensor
