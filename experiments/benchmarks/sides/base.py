"""What all sides share: reading a graph, the first weights and the training step."""

import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from experiments.benchmarks.cases import Case, Graph

#: One unit of timed work.
Job = Callable[[], Any]
LEARNING_RATE = 0.003


class Side:
    """A library under test. A method named by `Case.work` does the untimed set-up of a `Job`."""

    #: The packages whose versions are recorded.
    packages: tuple[str, ...] = ("torch",)

    def __init__(self, root: Path) -> None:
        self.root = root
        #: `arrays(graph)(name)` is one of a graph's tensors. One graph is kept at a time.
        self.arrays = lru_cache(1)(lambda graph: cache(lambda name: self.read(graph, name)))

    def read(self, graph: Graph, name: str) -> Tensor:
        return torch.from_numpy(np.load(self.root / graph.folder / f"{name}.npy"))

    def types(self, graph: Graph) -> tuple[dict[str, int], list[Any]]:
        """A typed graph's node counts, with the labelled type first, and its edge types."""
        types = json.loads((self.root / graph.folder / "types.json").read_text())
        return types["nodes"], list(map(tuple, types["edges"]))

    def loader(self, case: Case) -> Iterable[Any]:
        """Batches around the graph's seeds, in order, with features and labels."""
        raise NotImplementedError

    def network(self, case: Case, features: int, classes: int) -> torch.nn.Module:
        raise NotImplementedError

    def predict(self, case: Case, model: torch.nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
        """The outputs and the labels of a batch's seeds."""
        raise NotImplementedError

    def model(self, case: Case) -> Any:
        """The network, with weights that depend only on their names and shapes."""
        arrays, rng = self.arrays(case.graph), np.random.default_rng(0)
        x = arrays(f"x_{next(iter(self.types(case.graph)[0]))}" if case.graph.typed else "x")
        model = self.network(case, x.size(1), int(arrays("y").max()) + 1)
        for _, weight in sorted(model.named_parameters()):
            values = rng.standard_normal(weight.shape, np.float32) / weight.size(-1) ** 0.5
            weight.data.copy_(torch.from_numpy(values) * (1 if weight.dim() == 2 else 0.3))
        return model

    def learner(self, case: Case, model: torch.nn.Module) -> Callable[[Any], Tensor]:
        """Forward, backward and Adam on one batch."""
        optimizer = torch.optim.Adam(model.parameters(), LEARNING_RATE)

        def learn(batch: Any) -> Tensor:
            optimizer.zero_grad()
            out, y = self.predict(case, model, batch)
            F.cross_entropy(out, y).backward()
            optimizer.step()
            return out.detach()

        return learn

    def batch(self, case: Case) -> Job:
        return endless(self.loader(case)).__next__

    def step(self, case: Case) -> Job:
        next_batch, learn = self.batch(case), self.learner(case, self.model(case))
        return lambda: learn(next_batch())

    start = step


def endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader
