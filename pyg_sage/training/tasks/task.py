"""What the training loop needs of a task, and what node and link tasks share."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Literal

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.nn.conv import can_bypass
from pyg_sage.nn.decoders import Decoder
from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader
from pyg_sage.training import placement
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.pipeline import encoded
from pyg_sage.training.settings import Settings
from pyg_sage.training.world import World

Part = Literal["valid", "test"]
Encode = Callable[[Tensor], Tensor] | None

_SHUFFLE_UP_TO = 20  # An epoch that visits less than one item in this many draws them instead.


def steps_an_epoch(settings: Settings, count: int, batch_size: int) -> int:
    return min(math.ceil(count / batch_size), settings.max_steps or count)


class Task(ABC):
    """One model's batches, loss and scores on one graph."""

    loader: NeighborLoader | LinkNeighborLoader
    num_items: int  #: The training nodes or pairs.
    batch_size: int
    #: If set, validation is scored from the output on this graph, and not on that of training.
    valid_data: Any = None
    #: If set, the test is scored once, at the end, from the output on this graph.
    test_data: Any = None
    uses_all_weights = True  #: Whether every step gives every weight a gradient.

    def __init__(self, model: Model, data: Any, metrics: tuple[Metric, ...], world: World) -> None:
        """`data` is the network's input. The first of the `metrics` chooses the epoch."""
        self.model, self.settings, self.world = model, model.settings, world
        self.metrics, self.metric = metrics, metrics[0]
        self.data, self.placement = self.place(data)
        self.notes: list[str] = []
        if self.settings.residual and model.net.num_inner < 2:
            self.notes.append("residual has no effect on a network with so few layers.")
        if self.settings.norm != "none" and model.net.num_inner < 1:
            self.notes.append("norm has no effect on a single layer without a head.")
        self.draws_by_weight = self.settings.edge_weight == "draw"
        if self.draws_by_weight and "edge_weight" not in self.data:
            raise ValueError("edge_weight='draw' needs data.edge_weight, or diffusion")
        # Drawing with replacement makes the plain mean of a sample estimate the weighted mean.
        self.loader_options: dict[str, Any] = {"num_neighbors": list(self.settings.fanouts)} | (
            {"weight_attr": "edge_weight", "replace": True} if self.draws_by_weight else {}
        )
        self.state: dict[str, Tensor] = {}  #: What a checkpoint must keep beside the weights.
        self.epoch = 0  #: The epochs that lie behind; the loop sets it.

    def place(self, data: Any) -> tuple[Any, str]:
        """The graph where it is best kept, and a line that says where that is."""
        links = self.model.decoder is not None
        reserved = placement.training_bytes(data, self.settings, self.model.encoder, links)
        return placement.place(data, self.model.net, self.world.device, reserved)

    def feed(self, order: torch.Generator) -> Iterator[Data]:
        """An epoch's batches, on the model's device."""
        return placement.feed(self.batches(order), self.world.device)

    def infer(self, data: Any) -> Tensor:
        """The output on one of this task's graphs."""
        inputs = encoded(self.model.encoder, data)
        return placement.inference(self.model.net, inputs, world=self.world)

    @abstractmethod
    def batches(self, order: torch.Generator) -> Iterator[Data]:
        """This process's part of each step of an epoch. `order` is the same in every process."""

    @abstractmethod
    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        """The loss of one batch, given its seeds' outputs."""

    @abstractmethod
    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        """The scores, by name, of the whole graph's output; empty where nothing is held out."""

    def after_epoch(self, infer: Callable[[], Tensor]) -> None:  # noqa: B027
        """Runs between epochs, and may ask for the whole graph's output."""

    def num_steps(self) -> int:
        return steps_an_epoch(self.settings, self.num_items, self.batch_size)

    def sample(self, items: Tensor, loss_weight: float) -> Data:
        """The items' batch, its edges weighted so that it estimates what inference computes."""
        batch = self.loader(items)
        weight = None if self.draws_by_weight else batch.get("edge_weight")
        if self.settings.aggr == "sum":
            factor = self.loader.estimator_weight(batch)
            weight = factor if weight is None else weight * factor
        batch.edge_weight, batch.loss_weight = weight, loss_weight
        return batch

    def forward(self, net: Any, batch: Data, encode: Encode = None) -> Tensor:
        """The seeds' outputs, or every node's if the batch is the whole graph."""
        counts = batch.get("num_sampled_nodes"), batch.get("num_sampled_edges")
        x = batch.x if encode is None else encode(batch.x)
        edges = batch.edge_index
        if "block" in batch and all(map(can_bypass, net.convs)):
            edges = batch.block
        return net(x, edges, batch.get("edge_weight"), *counts).float()

    def shuffled(self, count: int, visited: int, order: torch.Generator) -> Tensor:
        """Up to `visited` of `range(count)`, in an epoch's order."""
        if visited * _SHUFFLE_UP_TO < count:
            return torch.randint(count, (visited,), generator=order)
        return torch.randperm(count, generator=order)[:visited]

    def shard_batches(self, count: int, order: torch.Generator) -> Iterator[tuple[Tensor, float]]:
        """Shuffles `range(count)` into steps of even size, and splits each among the processes.

        Yields this process's items and the weight of their mean loss. A process that is left
        without any borrows one at weight 0, so that all take the same number of steps.
        """
        steps = steps_an_epoch(self.settings, count, self.batch_size)
        for step in self.shuffled(count, steps * self.batch_size, order).tensor_split(steps):
            mine = step[self.world.rows(len(step))]
            yield mine if len(mine) else step[:1], len(mine) * self.world.size / len(step)
