"""What the training loop needs of a task, and what node and link tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.block import Block
from pyg_sage.training import placement
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.world import World

Part = Literal["valid", "test"]

_SHUFFLE_UP_TO = 20  # An epoch that visits less than one item in this many draws them instead.


class Task(ABC):
    """One model's batches, loss and scores on one graph."""

    def __init__(self, model: Model, data: CompressedData, metric: Metric, world: World) -> None:
        self.model, self.settings, self.metric, self.world = model, model.settings, metric, world
        self.given = data
        self.data, self.note = placement.place(
            model.inputs(data), model.net, world.device, links=model.shape.num_classes is None
        )
        self.draws_by_weight = "edge_weight" in self.data and self.settings.edge_weight == "draw"
        # Drawing with replacement makes the plain mean of a sample estimate the weighted mean.
        self.loader_options: dict[str, Any] = {"num_neighbors": list(self.settings.fanouts)} | (
            {"weight_attr": "edge_weight", "replace": True} if self.draws_by_weight else {}
        )
        graph = self.data.adjacency
        mass = (
            Block(graph).row_sums(self.data.edge_weight)
            if self.draws_by_weight
            else graph.ptr.diff()
        )
        self.mass = mass.to(world.device)  #: What a node's sample stands for in a sum.
        self.progress = 0.0  #: The share of the epochs that lie behind; the loop sets it.

    @abstractmethod
    def num_steps(self) -> int:
        """The steps of one epoch."""

    @abstractmethod
    def batches(self, order: torch.Generator) -> Iterator[Data]:
        """This process's part of each step of an epoch. `order` is the same in every process."""

    @abstractmethod
    def loss(self, net: torch.nn.Module, batch: Data) -> Tensor:
        """The loss of one batch."""

    @abstractmethod
    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        """The scores, by name, of the whole graph's output; empty where nothing is held out."""

    @abstractmethod
    def identity(self) -> list[Tensor | None]:
        """The labels or pairs, by which a checkpoint knows its data."""

    def learn_from(self, out: Tensor) -> None:  # noqa: B027
        """Sees the whole graph's output after each validation."""

    def forward(self, net: torch.nn.Module, batch: Data) -> Tensor:
        """The seeds' outputs, weighted so that they estimate what inference computes."""
        weight = None if self.draws_by_weight else batch.get("edge_weight")
        if self.settings.aggr == "sum":  # A sample's sum stands for all the neighbours'.
            dst = batch.edge_index[1]
            drawn = torch.zeros_like(batch.n_id).index_add_(0, dst, torch.ones_like(dst))
            factor = (self.mass[batch.n_id] / drawn)[dst]
            weight = factor if weight is None else weight * factor
        counts = batch.num_sampled_nodes, batch.num_sampled_edges
        return net(batch.x, batch.edge_index, weight, *counts).float()

    def deal(
        self, count: int, batch_size: int, order: torch.Generator
    ) -> Iterator[tuple[Tensor, float]]:
        """Shuffles `range(count)` into steps of even size, and splits each among the processes.

        Yields this process's items and the weight of their mean loss. A process that is left
        without any borrows one at weight 0, so that all take the same number of steps.
        """
        steps = self.settings.steps(count, batch_size)
        if steps * batch_size * _SHUFFLE_UP_TO < count:
            items = torch.randint(count, (steps * batch_size,), generator=order)
        else:
            items = torch.randperm(count, generator=order)[: steps * batch_size]
        for step in items.tensor_split(steps):
            mine = step[self.world.rows(len(step))]
            yield mine if len(mine) else step[:1], len(mine) * self.world.size / len(step)
