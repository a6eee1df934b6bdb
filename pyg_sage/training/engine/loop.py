"""The one training loop: epochs, weight averaging, early stopping and checkpoints."""

import copy
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel
from tqdm import tqdm

from pyg_sage.training import placement
from pyg_sage.training.engine.checkpoint import Checkpoint, Groups
from pyg_sage.training.engine.precision import precision
from pyg_sage.training.model.graphs import checksum
from pyg_sage.training.model.model import Model
from pyg_sage.training.settings import Execution
from pyg_sage.training.tasks.task import Task

_WARM_UP = 0.05  # The share of the steps over which a cosine schedule rises.


@dataclass
class Record:
    """How a run went. `valid` and `test` hold each score, by name, of the best validation epoch."""

    seed: int
    stopped_on: str  #: The name of the validation score that chose the epoch.
    valid: dict[str, float] = field(default_factory=dict)
    test: dict[str, float] = field(default_factory=dict)
    best_epoch: int = 0
    epochs: int = 0
    steps: int = 0
    finished: bool = False
    #: For each validation: its epoch, the training loss and the validation score.
    history: list[dict[str, float]] = field(default_factory=list)
    seconds: dict[str, float] = field(default_factory=dict)


def fit(task: Task, seed: int, execution: Execution, name: str) -> tuple[Model, Record]:
    """Trains the task's model, and returns it with the weights of its best validation epoch."""
    return _Loop(task, seed, execution, name).run()


def _seed(*parts: int) -> int:
    return int(np.random.SeedSequence(parts).generate_state(1)[0])


class _Loop:
    """Each epoch seeds its own random numbers, so a checkpoint needs no generator's state."""

    def __init__(self, task: Task, seed: int, execution: Execution, name: str) -> None:
        self.task, self.settings, self.world, self.name = task, task.settings, task.world, name
        self.execution, self.record = execution, Record(seed, task.metric.name)
        self.scored = task.model.net.to(self.world.device)
        self.net = copy.deepcopy(self.scored) if self.settings.averaging else self.scored
        self.optimizer = torch.optim.Adam(
            self.net.parameters(),
            self.settings.lr,
            weight_decay=self.settings.weight_decay,
            fused=self.world.device.type in ("cpu", "cuda"),
        )
        self.best: dict[str, Tensor] = {}
        self.checkpoint = None
        if execution.checkpoint is not None:
            path = Path(execution.checkpoint, f"{name.replace(' ', '-')}.safetensors")
            self.checkpoint = Checkpoint(path, self._owner())
        elif execution.resume:
            raise ValueError("resume needs a checkpoint folder")

    def run(self) -> tuple[Model, Record]:
        settings, task = self.settings, self.task
        if self.checkpoint is not None:
            flags = self.execution.resume, self.execution.restart
            self._restore(
                self.world.broadcast(self.checkpoint.start(*flags) if self.world.is_main else None)
            )
        record = self.record
        trained: torch.nn.Module = self.net
        if self.world.size > 1:
            trained = DistributedDataParallel(self.net, broadcast_buffers=False)
        with tqdm(
            desc=self.name,
            total=settings.epochs * task.num_steps(),
            initial=record.steps,
            unit="step",
            leave=False,
            file=sys.stderr,
            mininterval=0.1 if sys.stderr.isatty() else 10,
            disable=not (self.execution.progress and self.world.is_main),
        ) as bar:
            while not record.finished:
                with self._timed("training"):
                    loss = self._train_epoch(trained, bar)
                if record.epochs % settings.eval_every == 0 or record.epochs == settings.epochs:
                    self._validate(loss)
                    bar.set_postfix(record.history[-1], refresh=False)
                    self._save()
        self.scored.load_state_dict(self.best)
        self.scored.zero_grad()
        return task.model.eval(), record

    def _train_epoch(self, trained: torch.nn.Module, bar: tqdm) -> float:
        task, record, world = self.task, self.record, self.world
        torch.manual_seed(_seed(record.seed, record.epochs, world.rank + 1))
        order = torch.Generator().manual_seed(_seed(record.seed, record.epochs, 0))
        task.progress = record.epochs / self.settings.epochs
        total, first = torch.zeros((), device=world.device), record.steps
        trained.train()
        for batch in placement.feed(task.batches(order), world.device):
            with precision(self.settings.precision, world.device):
                loss = task.loss(trained, batch)
            with precision(self.settings.precision, world.device, backward=True):
                loss.backward()
            self.optimizer.param_groups[0]["lr"] = self._rate()
            self.optimizer.step()
            self.optimizer.zero_grad()
            record.steps += 1
            self._average()
            total += loss.detach()
            bar.update()
        record.epochs += 1
        mean = float(world.average(total)) / (record.steps - first)
        if not math.isfinite(mean):
            raise ValueError(
                f"the loss became {mean} in epoch {record.epochs}: lower lr, or scale the features"
            )
        return mean

    def _rate(self) -> float:
        if self.settings.schedule == "constant":
            return self.settings.lr
        done = min(1, (self.record.steps + 0.5) / (self.settings.epochs * self.task.num_steps()))
        return self.settings.lr * min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)

    @torch.no_grad()
    def _average(self) -> None:
        if self.net is not self.scored:
            decay = min(self.settings.averaging, self.record.steps / (self.record.steps + 9))
            mean, now = tuple(self.scored.parameters()), tuple(self.net.parameters())
            torch._foreach_lerp_(mean, now, 1 - decay)

    def _infer(self) -> Tensor:
        with self._timed("inference"), precision(self.settings.precision, self.world.device):
            return placement.inference(self.scored, self.task.data, world=self.world)

    def _validate(self, loss: float) -> None:
        task, record, settings = self.task, self.record, self.settings
        for scored, own in zip(self.scored.buffers(), self.net.buffers(), strict=True):
            scored.copy_(self.world.average(own) if own.is_floating_point() else own)
        out, name = self._infer(), task.metric.name
        with self._timed("evaluation"):
            valid = self.world.broadcast(task.scores(out, "valid"))
            if not record.valid or valid[name] >= record.valid[name]:  # Of equals, the latest.
                record.valid, record.test = valid, task.scores(out, "test")
                record.best_epoch = record.epochs
                self.best = copy.deepcopy(self.scored.state_dict())
        record.history.append({"epoch": record.epochs, "loss": loss, "valid": valid[name]})
        improved = max(record.history, key=lambda point: point["valid"])["epoch"]
        stalled = 0 < settings.patience <= record.epochs - improved
        record.finished = stalled or record.epochs == settings.epochs
        task.learn_from(out)

    @contextmanager
    def _timed(self, part: str) -> Iterator[None]:
        start, seconds = time.perf_counter(), self.record.seconds
        yield
        if self.world.device.type == "cuda":
            torch.cuda.synchronize(self.world.device)
        seconds[part] = seconds.get(part, 0) + time.perf_counter() - start

    def _owner(self) -> dict[str, Any]:
        task = self.task
        return asdict(self.settings) | {
            "seed": self.record.seed,
            "metric": task.metric.name,
            "number of processes": self.world.size,
            "data": checksum(task.given, task.identity()),
        }

    def _save(self) -> None:
        checkpoint, finished = self.checkpoint, self.record.finished
        if checkpoint is None or not self.world.is_main or not (checkpoint.due or finished):
            return
        groups: Groups = {"best": self.best}
        if not finished:
            groups |= {"net": self.net.state_dict(), "scored": self.scored.state_dict()}
            groups |= {f"adam{i}": v for i, v in self.optimizer.state_dict()["state"].items()}
        checkpoint.save(groups, asdict(self.record))

    def _restore(self, saved: tuple[Groups, dict[str, Any]] | None) -> None:
        if saved is None:
            return
        groups, self.record = saved[0], Record(**saved[1])
        self.best = groups["best"]
        if not self.record.finished:
            self.net.load_state_dict(groups["net"])
            self.scored.load_state_dict(groups["scored"])
            state = {int(k[4:]): v for k, v in groups.items() if k.startswith("adam")}
            self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": state})
            if self.settings.consistency:
                self.task.learn_from(self._infer())
