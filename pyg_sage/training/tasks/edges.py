"""Classes or numbers on pairs. Each epoch predicts some training pairs from the others."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.nn.decoders import Decoder
from pyg_sage.nn.ranking import EmbeddingScorer
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training import placement
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.tasks.pair_labels import PairLabels
from pyg_sage.training.tasks.task import Part, Task
from pyg_sage.training.world import World


class EdgeTask(Task):
    """Validation is predicted from the training pairs, and the test from those and validation's."""

    def __init__(
        self,
        model: Model,
        labels: PairLabels,
        graph_given: Callable[[Tensor], CompressedData],
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        """`graph_given` returns the graph as it may be seen when those pairs' labels are known."""
        self.model, self.labels, self.graph_given = model, labels, graph_given
        super().__init__(model, self._inputs(labels.train), metrics, world)
        known = torch.cat([labels.train, labels.valid])
        model.preprocessor.summaries = summaries = self._summaries(known)
        self.test_data = self.place(model.preprocessor(graph_given(known), summaries=summaries))[0]
        self.criterion = labels.target.criterion(self.settings, labels.y[labels.train])
        self.num_items, self.batch_size = labels.fold_size, self.settings.batch_size

    def _summaries(self, known: Tensor) -> Tensor | None:
        shape = self.model.shape
        return self.labels.summaries(known, shape.num_nodes) if shape.num_summaries else None

    def _inputs(self, known: Tensor) -> CompressedData:
        return self.model.preprocessor(self.graph_given(known), summaries=self._summaries(known))

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        known, asked = self.labels.fold(order)
        data = placement.place(self._inputs(known), self.model.net, self.world.device)[0]
        self.loader = NeighborLoader(data, **self.loader_options)
        for items, weight in self.shard_batches(self.num_items, order):
            chosen = asked[items % len(asked)]  # Folds differ in size, and epochs must not.
            seeds, ends = self.labels.pairs[:, chosen].unique(return_inverse=True)
            batch = self.sample(seeds, weight)
            device = batch.n_id.device
            batch.ends, batch.y = ends.to(device), self.labels.y[chosen].to(device)
            yield batch

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        assert decoder is not None
        src, dst = out.index_select(0, batch.ends.flatten()).chunk(2)
        return self.criterion(decoder(src, dst).float(), batch.y) * batch.loss_weight

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        labels, decoder = self.labels, self.model.decoder
        asked = labels.valid if part == "valid" else labels.test
        if len(asked) == 0 or decoder is None:
            return {}
        src, dst = labels.pairs[:, asked]
        found = EmbeddingScorer(decoder, out.to(self.world.device)).pairs(src, dst[:, None])
        found = labels.target.scored(found[:, 0].cpu())
        return {metric.name: float(metric.score(found, labels.y[asked])) for metric in self.metrics}
