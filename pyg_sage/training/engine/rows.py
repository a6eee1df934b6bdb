"""Adam and the EMA for a table of id embeddings, at a cost that follows a step's rows."""

import math

import torch
from torch import Tensor
from torch.optim.adam import adam

from pyg_sage.training.world import World


class RowOptimizer:
    """Updates only the rows that a step read, as torch's `SparseAdam` does.

    A row stands still between its updates, so its moving average can be brought up to date
    exactly, whenever it is next needed.
    """

    def __init__(self, table: Tensor, average: Tensor, weight_decay: float, world: World) -> None:
        """`average` is `table` itself where no average is kept."""
        self.table, self.average, self.weight_decay, self.world = (
            table,
            average,
            weight_decay,
            world,
        )
        self.state = {
            "exp_avg": torch.zeros_like(table),
            "exp_avg_sq": torch.zeros_like(table),
            "step": table.new_zeros(()),
        }
        #: The log of the product of all decays so far, and its value at each row's last update.
        self.clock = 0.0
        home = table.device if table.is_cuda else "cpu"  # Not every device has float64.
        self.updated = torch.zeros(len(table), dtype=torch.float64, device=home)

    def read(self, ids: Tensor | None) -> Tensor:
        """Those rows, or all for None, as a tensor that collects their gradient."""
        rows = self.table.detach() if ids is None else self.table.index_select(0, ids)
        return rows.requires_grad_()

    def step(self, ids: Tensor | None, grad: Tensor, lr: float, decay: float) -> None:
        """Applies the mean over the processes of the gradients of what each has `read`."""
        rows = tables = [self.table, self.state["exp_avg"], self.state["exp_avg_sq"]]
        if ids is None:
            grad = self.world.average(grad)
        else:
            ids, place = self.world.gather(ids).unique(return_inverse=True)
            summed = grad.new_zeros(len(ids), grad.size(1))
            grad = summed.index_add_(0, place, self.world.gather(grad), alpha=1 / self.world.size)
            rows = [table.index_select(0, ids) for table in tables]
        self.catch_up(ids)
        adam(
            rows[:1],
            [grad.contiguous()],
            rows[1:2],
            rows[2:],
            [],
            [self.state["step"]],
            fused=grad.device.type in ("cpu", "cuda"),
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr,
            weight_decay=self.weight_decay,
            eps=1e-8,
            maximize=False,
        )
        if ids is not None:
            for table, changed in zip(tables, rows, strict=True):
                table.index_copy_(0, ids, changed)
        self.clock += math.log(decay or 1)

    def catch_up(self, ids: Tensor | None = None) -> None:
        """Brings the average of those rows, or of all, up to date."""
        if self.average is self.table:
            return
        rows = slice(None) if ids is None else ids.to(self.updated.device)
        moved = (1 - (self.clock - self.updated[rows]).exp())[:, None].to(self.table)
        self.updated[rows] = self.clock
        if ids is None:
            self.average.lerp_(self.table, moved)
        else:
            self.average[ids] = self.average[ids].lerp_(self.table[ids], moved)
