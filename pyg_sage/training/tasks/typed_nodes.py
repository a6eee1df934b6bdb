"""Labels of nodes on a graph with types, times or edge features."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import Graph
from pyg_sage.training.model.typed.flat_ids import flat_edges
from pyg_sage.training.model.typed.graph import on_one_scale
from pyg_sage.training.model.typed.inputs import TypedInputs
from pyg_sage.training.model.typed.node_model import TypedModel, on_device, seed_outputs
from pyg_sage.training.model.typed.seeds import Seeds
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.task import Part

_LOG2_LAGS = -7, -3  # The history that is dropped, as a fraction of the training period.


class TypedNodeTask(NodeTask):
    """Each of its graphs is a pair: the `TypedInputs`, and the `Seeds` that are inferred there."""

    model: TypedModel
    uses_all_weights = False

    def place(self, data: Any) -> tuple[Any, str]:
        on_host = "A typed graph stays in host memory, and its batches are copied."
        return data, "" if self.world.device.type == "cpu" else on_host

    def new_loader(self) -> Any:
        inputs, seeds = self.data
        return inputs.loader(*seeds, exact=False)

    def smoothed_over(self) -> Graph:
        inputs: TypedInputs = self.data[0]
        return flat_edges(inputs.graph, inputs.schema).adjacency

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        if rate := self.settings.history_dropout:
            inputs, (kind, nodes, time) = self.data
            lag = inputs.schema.span * 2 ** torch.empty(len(time)).double().uniform_(*_LOG2_LAGS)
            cut = time - (lag * (torch.rand(len(time)) < rate)).to(time.dtype)
            if (own := inputs.graph.nodes[kind].time) is not None:
                cut = torch.maximum(*on_one_scale([cut, own[nodes]]))
            self.loader = inputs.loader(kind, nodes, cut, exact=False)
        return super().batches(order)

    def feed(self, order: torch.Generator) -> Iterator[Data]:
        return (on_device(batch, self.world.device) for batch in self.batches(order))

    def sample(self, items: Tensor, loss_weight: float) -> Data:
        (inputs, seeds), sample = self.data, self.loader(items)
        batch = inputs.batch(sample, seeds.take(items).time)
        if self.settings.aggr == "sum" and not inputs.timed:
            for kind, factor in self.loader.estimator_weight(sample).items():
                batch.edge_weight[kind] = factor * batch.edge_weight.get(kind, 1)
        batch.loss_weight = loss_weight
        return batch

    def forward(self, net: Any, batch: Data, encode: Any = None) -> Tensor:
        inputs, kind = self.data[0], self.model.node_type
        seeds = batch.ids[kind][: batch.num_labelled]
        for other, x in batch.x.items() if self.model.preprocessor.width else ():
            self.model.preprocessor.hide(x, batch.ids[other] + inputs.start[other], seeds)
        return seed_outputs(net, encode(batch.x, batch.context), batch, kind).float()

    def infer(self, data: tuple[TypedInputs, Seeds]) -> Tensor:
        return self.model.infer(*data, world=self.world)

    def rows(self, out: Tensor, part: Part) -> Tensor:
        """A part with a graph of its own has only its own seeds inferred."""
        own = self.valid_data if part == "valid" else self.test_data
        return super().rows(out, part) if own is None else out
