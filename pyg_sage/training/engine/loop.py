"""The one training loop: epochs, the weights' EMA, early stopping and checkpoints."""

import copy
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch_geometric.data import Data
from tqdm import tqdm

from pyg_sage.training.engine.checkpoint import Checkpoint, Groups
from pyg_sage.training.engine.estimate import Estimate
from pyg_sage.training.engine.precision import precision
from pyg_sage.training.engine.rows import RowOptimizer
from pyg_sage.training.model.features import is_finite
from pyg_sage.training.model.model import Model
from pyg_sage.training.report import Epoch, Record
from pyg_sage.training.settings import Callback
from pyg_sage.training.tasks.task import Task

_WARM_UP = 0.05  # The fraction of the steps over which a cosine schedule rises.


class Learner(torch.nn.Module):
    """All that is learnt, as the one module that Adam, the EMA and DDP see."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.net, self.decoder, self.encoder = model.net, model.decoder, model.encoder
        self.calibration = model.calibration

    @property
    def table(self) -> Tensor | None:
        """The id embeddings, which `RowOptimizer` updates."""
        return None if self.encoder is None else self.encoder.table

    def weights(self) -> list[Tensor]:
        """All else that a step changes."""
        return [weight for weight in self.parameters() if weight.requires_grad]

    def forward(self, task: Task, batch: Data, ids: Tensor | None) -> Tensor:
        if ids is not None and "id_mask" in batch:
            ids = ids * batch.id_mask[:, None]
        encode = None if self.encoder is None else partial(self.encoder, ids=ids)
        return task.loss(batch, task.forward(self.net, batch, encode), self.decoder)


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class Loop:
    """Each epoch seeds its own random numbers, so a checkpoint needs no generator's state."""

    def __init__(
        self,
        task: Task,
        record: Record,
        checkpoint: Checkpoint | None,
        on_epoch: Callback | None = None,
        estimate: Estimate | None = None,
    ) -> None:
        self.task, self.settings, self.world = task, task.settings, task.world
        self.record, self.checkpoint, self.on_epoch = record, checkpoint, on_epoch
        self.estimate = estimate
        self.scored = Learner(task.model).to(self.world.device)
        self.trained = copy.deepcopy(self.scored) if self.settings.averaging else self.scored
        self.optimizer = torch.optim.Adam(
            [{"params": self.trained.weights()}],  # There may be none.
            self.settings.lr,
            weight_decay=self.settings.weight_decay,
            fused=self.world.device.type in ("cpu", "cuda"),
        )
        self.rows = None
        if self.trained.table is not None and self.scored.table is not None:
            tables = self.trained.table, self.scored.table
            self.rows = RowOptimizer(*tables, self.settings.weight_decay, self.world)
        self.best: dict[str, Tensor] = {}

    def run(self, name: str, progress: bool) -> Model:
        """Trains the task's model, and returns it with the weights of its best validation epoch."""
        settings, task, record = self.settings, self.task, self.record
        learner: torch.nn.Module = self.trained
        if self.world.size > 1 and self.trained.weights():
            learner = DistributedDataParallel(
                learner, broadcast_buffers=False, find_unused_parameters=not task.uses_all_weights
            )
        with tqdm(
            desc=name,
            total=(record.best_epoch if record.refit else settings.epochs) * task.num_steps(),
            initial=record.steps,
            unit="step",
            leave=False,
            file=sys.stderr,
            mininterval=0.1 if sys.stderr.isatty() else 10,
            disable=not (progress and self.world.is_main),
        ) as bar:
            while not record.finished:
                with self._timed("training"):
                    loss = self._train_epoch(learner, bar)
                self._after_epoch(name, loss, bar)
        self.scored.load_state_dict(self.best)
        self.scored.zero_grad()
        return task.model.eval()

    def _train_epoch(self, learner: torch.nn.Module, bar: tqdm) -> float:
        task, record, world = self.task, self.record, self.world
        torch.manual_seed(_seed(record.seed, record.epochs, world.rank + 1))
        order = torch.Generator().manual_seed(_seed(record.seed, record.epochs, 0))
        total, first = torch.zeros((), device=world.device), record.steps
        learner.train()
        batches = task.feed(order)
        for batch in self.estimate.watch(batches, task, record) if self.estimate else batches:
            total += self._step(learner, batch)
            bar.update()
        task.epoch = record.epochs = record.epochs + 1
        mean = float(world.average(total)) / (record.steps - first)
        if not math.isfinite(mean):
            raise self._diverged(f"the loss became {mean}")
        return mean

    def _step(self, learner: torch.nn.Module, batch: Data) -> Tensor:
        settings, rows, device = self.settings, self.rows, self.world.device
        ids = None if rows is None else rows.read(batch.get("n_id"))
        with precision(settings.precision, device):
            loss = learner(self.task, batch, ids)
        with precision(settings.precision, device, backward=True):
            loss.backward()
        self.optimizer.param_groups[0]["lr"] = lr = self._learning_rate()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.record.steps += 1
        # A young average forgets faster, or it would stay at the initial weights.
        decay = min(settings.averaging, self.record.steps / (self.record.steps + 9))
        if rows is not None and ids is not None and ids.grad is not None:
            rows.step(batch.get("n_id"), ids.grad, lr, decay)
        if decay and (weights := self.trained.weights()):
            get_ema_multi_avg_fn(decay)(self.scored.weights(), weights, None)
        return loss.detach()

    def _diverged(self, symptom: str) -> ValueError:
        advice = "lower lr, or scale the features"
        return ValueError(f"{symptom} in epoch {self.record.epochs}: {advice}")

    def _learning_rate(self) -> float:
        if self.settings.schedule == "constant":
            return self.settings.lr
        done = min(1, (self.record.steps + 0.5) / (self.settings.epochs * self.task.num_steps()))
        return self.settings.lr * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)

    def _after_epoch(self, name: str, loss: float, bar: tqdm) -> None:
        """The task and validation share one inference, and neither decides when the other runs."""
        task, record = self.task, self.record
        infer, epochs = cache(partial(self._infer, task.data)), record.epochs

        def score() -> dict[str, float] | None:
            if record.refit:
                self._settle_average()
                self.best = copy.deepcopy(self.scored.state_dict())
                record.finished = epochs >= record.best_epoch
                return None
            out = infer() if task.valid_data is None else self._infer(task.valid_data)
            valid = self._validate(out, loss)
            bar.set_postfix(record.history[-1], refresh=False)
            return valid

        due = epochs % self.settings.eval_every == 0 or epochs == self.settings.epochs
        valid = score() if due else None
        if self._is_stopped(Epoch(name, epochs, loss, valid, task.model)):
            if not due:
                score()
            due = record.finished = True
        if not record.finished:
            task.after_epoch(infer)
        elif task.test_data is not None:
            self.scored.load_state_dict(self.best)
            out = self._infer(task.test_data, settle=False)
            with self._timed("evaluation"):
                record.test = task.scores(out, "test")
        if due:
            self._save()

    def _is_stopped(self, epoch: Epoch) -> bool:
        """Only a truth value counts, since a callback may end in any call, such as a write."""
        if (callback := self.on_epoch) is None:
            return False
        self._settle_average()
        answer = self.world.on_main(lambda: callback(epoch))
        return isinstance(answer, bool | np.bool_ | Tensor) and bool(answer)

    def _settle_average(self) -> None:
        """Gives the scored network its batch statistics and up-to-date id embeddings."""
        for scored, own in zip(self.scored.net.buffers(), self.trained.net.buffers(), strict=True):
            scored.copy_(self.world.average(own) if own.is_floating_point() else own)
        if self.rows is not None:
            self.rows.catch_up()

    def _infer(self, data: Any, settle: bool = True) -> Tensor:
        if settle:
            self._settle_average()
        with self._timed("inference"), precision(self.settings.precision, self.world.device):
            out = self.task.infer(data)
        if not is_finite(out):
            raise self._diverged("the outputs became NaN or infinite")
        return out

    def _validate(self, out: Tensor, loss: float) -> dict[str, float]:
        task, record, settings = self.task, self.record, self.settings
        name, merit = task.metric.name, task.metric.merit
        with self._timed("evaluation"):
            valid = self.world.broadcast(task.scores(out, "valid"))
            if math.isnan(valid[name]):
                raise ValueError(f"the validation {name} is NaN in epoch {record.epochs}")
            # Of equal scores, the latest is kept.
            if not record.valid or merit(valid[name]) >= merit(record.valid[name]):
                record.valid, record.best_epoch = valid, record.epochs
                if task.test_data is None:
                    record.test = task.scores(out, "test")
                self.best = copy.deepcopy(self.scored.state_dict())
        record.history.append({"epoch": record.epochs, "loss": loss, "valid": valid[name]})
        improved = max(record.history, key=lambda point: merit(point["valid"]))["epoch"]
        stalled = 0 < settings.patience <= record.epochs - improved
        record.finished = stalled or record.epochs == settings.epochs
        return valid

    @contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        start, seconds = time.perf_counter(), self.record.seconds
        yield
        if self.world.device.type == "cuda":
            torch.cuda.synchronize(self.world.device)
        seconds[part] = seconds.get(part, 0) + time.perf_counter() - start

    def _save(self) -> None:
        checkpoint, finished = self.checkpoint, self.record.finished
        if checkpoint is None or not self.world.is_main or not (checkpoint.due or finished):
            return
        groups: Groups = {"best": self.best}
        if not finished:
            groups |= {"net": self.trained.state_dict(), "scored": self.scored.state_dict()}
            groups |= {f"adam{i}": v for i, v in self.optimizer.state_dict()["state"].items()}
            groups |= {"task": self.task.state, "rows": self.rows.state if self.rows else {}}
        checkpoint.save(groups, asdict(self.record) | {"shape": asdict(self.task.model.shape)})

    def restore(self, groups: Groups) -> None:
        """Takes up the tensors that were saved with this loop's record."""
        self.best, self.task.epoch = groups["best"], self.record.epochs
        self.scored.load_state_dict(self.best)
        if self.record.finished:
            return
        self.trained.load_state_dict(groups["net"])
        self.scored.load_state_dict(groups["scored"])
        state = {}
        for i, weight in enumerate(self.trained.weights()):  # Fused Adam trusts the shapes.
            if moments := groups.get(f"adam{i}"):
                state[i] = {key: moments[key].view_as(weight) for key in ("exp_avg", "exp_avg_sq")}
                state[i]["step"] = moments["step"].view(())
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
        for name, tensor in self.rows.state.items() if self.rows else ():
            tensor.copy_(groups["rows"][name])
        self.task.state = {k: v.to(self.world.device) for k, v in groups.get("task", {}).items()}
