"""Classes, several labels or numbers on nodes."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.nn import SAGENet
from pyg_sage.nn.decoders import Decoder
from pyg_sage.nn.inference import Placement
from pyg_sage.nn.partial_inference import PartialInference, reads_few_edges
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training import placement
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.pipeline import encoded
from pyg_sage.training.settings import PSEUDO_LABEL_SETTINGS, changed
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.pseudo_labels import PseudoLabels
from pyg_sage.training.tasks.task import Encode, Part, Task
from pyg_sage.training.world import World

_LABEL_INPUT_STEPS = 4  # A step hides its own seeds' labels, so it may take a quarter at most.
_PARTIAL_FROM = 3  # Validations. Fewer would not make up for the test's inference of its own.


class NodeTask(Task):
    """The target's loss on the training nodes and, optionally, a consistency loss on the others."""

    presummed: Tensor | None = None  #: The first layer's input, if its sums are taken once.

    def __init__(
        self,
        model: Model,
        data: Any,
        labels: Labels,
        metrics: tuple[Metric, ...],
        world: World,
        seen: Labels,
    ) -> None:
        """`seen` has the labels of the nodes of `data`, which are the first of all `labels`."""
        super().__init__(model, data, metrics, world)
        settings, self.labels, self.loader = self.settings, labels, self.new_loader()
        hops = getattr(model.net, "hops", len(settings.fanouts))
        if hops != len(settings.fanouts):
            self.notes.append(f"The network's depth is {hops}: give as many fanouts.")
        self.num_items, self.batch_size = len(labels.train), settings.batch_size
        if settings.label_inputs:
            self.batch_size = min(self.batch_size, math.ceil(self.num_items / _LABEL_INPUT_STEPS))
        self.criterion = labels.target.criterion(settings, labels.y[labels.train].to(world.device))
        if settings.state_dropout and not (settings.positions or settings.label_inputs):
            self.notes.append("state_dropout has no effect without positions or label_inputs.")
        self.pseudo_labels = None
        if settings.consistency and len(seen.train) == len(seen.y):
            self.notes.append("consistency has no effect: training sees no unlabelled node.")
        elif settings.consistency:
            self.pseudo_labels = PseudoLabels(settings, seen, self.smoothed_over(), world)
            if settings.epochs == 1:
                self.notes.append("consistency has no effect: it starts in the second epoch.")
        else:
            idle = changed(settings, PSEUDO_LABEL_SETTINGS)
            self.notes += [f"{name} has no effect while consistency is 0." for name in idle]

    def new_loader(self) -> NeighborLoader:
        return NeighborLoader(self.data, **self.loader_options)

    def whole_block(self) -> Block:
        count = self.data.num_nodes
        return Block.of(self.data.adjacency, self.data.get("edge_weight"), count, count)

    def infer_parts_alone(self) -> None:
        """Where it pays, validation computes only what it needs, and the test comes last."""
        settings, labels, presummed = self.settings, self.labels, self.presummed is not None
        if self.pseudo_labels or self.model.shape.own_network:  # These need the whole graph.
            return
        if not presummed and math.ceil(settings.epochs / settings.eval_every) < _PARTIAL_FROM:
            return

        def inference_of(nodes: Tensor) -> Any:
            if not reads_few_edges(self.data.adjacency, nodes):
                return self.data
            return PartialInference(self.whole_block(), nodes, len(settings.fanouts), presummed)

        if (valid := inference_of(labels.valid)) is not self.data:
            self.valid_data = valid
            self.test_data = inference_of(labels.test) if len(labels.test) else None

    def infer(self, data: Any) -> Tensor:
        if not isinstance(data, PartialInference):
            return super().infer(data)
        net, x = self.model.net, self.presummed
        x = encoded(self.model.encoder, self.data).x if x is None else x
        return data(net, x, Placement(None, placement.outputs_home(net, x), self.world))

    def smoothed_over(self) -> Graph:
        return self.data.adjacency

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        for items, weight in self.shard_batches(self.num_items, order):
            seeds = self.labels.train[items]
            if self.pseudo_labels and "pseudo_labels" in self.state:
                seeds = torch.cat([seeds, self.pseudo_labels.draw()])
            batch = self.sample(seeds, weight)
            batch.num_labelled, device = len(items), batch.n_id.device
            batch.y = self.labels.y[seeds[: len(items)]].to(device, non_blocking=True)
            batch.seeds = seeds.to(device, non_blocking=True)
            yield batch

    def forward(self, net: SAGENet, batch: Data, encode: Encode = None) -> Tensor:
        self.model.preprocessor.hide(batch.x, batch.n_id, batch.n_id[: batch.get("num_labelled")])
        return super().forward(net, batch, encode)

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        count = batch.num_labelled
        loss = self.criterion(out[:count], batch.y) * batch.loss_weight
        if self.pseudo_labels and "pseudo_labels" in self.state:
            wanted = self.state["pseudo_labels"][batch.seeds[count:]]
            loss = loss + self.pseudo_labels.loss(out[count:], wanted, self.epoch)
        return loss

    def after_epoch(self, infer: Callable[[], Tensor]) -> None:
        if self.pseudo_labels and self.pseudo_labels.due(self.epoch):
            self.state["pseudo_labels"] = self.pseudo_labels.of(infer())

    def _nodes(self, part: Part) -> Tensor:
        return self.labels.valid if part == "valid" else self.labels.test

    def rows(self, out: Tensor, part: Part) -> Tensor:
        if isinstance(self.valid_data if part == "valid" else self.test_data, PartialInference):
            return out
        return out[self._nodes(part).to(out.device)]

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        """Validation also calibrates the model, so that the scores are those of what it serves."""
        labels, calibration = self.labels, self.model.calibration
        out, y = self.rows(out, part).cpu(), labels.y[self._nodes(part)]
        if len(y) == 0:
            return {}
        if calibration is None:
            return {m.name: float(m.score(labels.target.scored(out), y)) for m in self.metrics}
        if part == "valid":
            weighted = self.settings.class_weight != "none"
            calibration.fit(out, y, labels.y[labels.train], self.metric, weighted)
        out = calibration(out)
        return {metric.name: calibration.score(metric, out, y) for metric in self.metrics}
