"""Node classification, with one class a node or several labels."""

import math
from collections.abc import Callable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.nn import SAGENet
from pyg_sage.nn.decoders import Decoder
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.features import neighbor_mean
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.targets import Classes
from pyg_sage.training.settings import PSEUDO_LABEL_SETTINGS, changed
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.task import Encode, Part, Task
from pyg_sage.training.world import World

PSEUDO_LABEL_UPDATES = 50  #: At most this many in a run, at even intervals.
_LABEL_INPUT_STEPS = 4  # A step hides its own seeds' labels, so it may take a quarter at most.
_RAMP = 0.25  # The fraction of the epochs over which the consistency loss comes in.
_RESTART = 0.2  # In smoothing, the weight of a node's own prediction.


class NodeTask(Task):
    """The target's loss on the training nodes and, optionally, a consistency loss on the others."""

    def __init__(
        self,
        model: Model,
        data: CompressedData,
        labels: Labels,
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        super().__init__(model, data, metrics, world)
        settings, known = self.settings, labels.known()
        self.labels, self.known = labels, known.to(world.device)
        self.loader = NeighborLoader(self.data, **self.loader_options)
        self.num_items, self.batch_size = len(labels.train), settings.batch_size
        if settings.label_inputs:
            self.batch_size = min(self.batch_size, math.ceil(self.num_items / _LABEL_INPUT_STEPS))
        if not settings.consistency:
            idle = changed(settings, PSEUDO_LABEL_SETTINGS)
            self.notes += [f"{name} has no effect while consistency is 0." for name in idle]
            return
        if not isinstance(labels.target, Classes) or not settings.unlabelled_batch:
            raise ValueError("consistency needs one class a node, and an unlabelled_batch above 0")
        if settings.epochs == 1:
            self.notes.append("consistency has no effect: it starts in the second epoch.")
        self.unlabelled = (known < 0).nonzero()[:, 0]

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        for items, weight in self.shard_batches(self.num_items, order):
            seeds = self.labels.train[items]
            if "pseudo_labels" in self.state:
                seeds = torch.cat([seeds, self._draw_unlabelled()])
            batch = self.sample(seeds, weight)
            batch.num_labelled = len(items)
            yield batch

    def _draw_unlabelled(self) -> Tensor:
        pool, count = self.unlabelled, math.ceil(self.settings.unlabelled_batch / self.world.size)
        return pool if count >= len(pool) else pool[torch.randint(len(pool), (count,))]

    def forward(self, net: SAGENet, batch: Data, encode: Encode = None) -> Tensor:
        if self.settings.label_inputs:
            self._hide_labels(batch)
        return super().forward(net, batch, encode)

    def _hide_labels(self, batch: Data) -> None:
        """Blanks the label columns of every row that is one of the labelled seeds, by global id."""
        seeds = batch.n_id[: batch.num_labelled].sort().values
        nearest = seeds[torch.searchsorted(seeds, batch.n_id).clamp_(max=len(seeds) - 1)]
        hidden, x = nearest == batch.n_id, batch.x
        first = self.model.shape.num_features + self.settings.positions
        if sparse.is_csr(x):
            x.values().masked_fill_(sparse.per_entry(x, hidden) & (x.col_indices() >= first), 0)
        else:
            x[:, first:].masked_fill_(hidden[:, None], 0)

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        count, settings = batch.num_labelled, self.settings
        y = self.known[batch.n_id[:count]]
        loss = self.labels.target.loss(out[:count], y) * batch.loss_weight
        if "pseudo_labels" in self.state:
            pseudo_labels = self.state["pseudo_labels"][batch.n_id[count : batch.batch_size]]
            ramp = min(1.0, self.epoch / settings.epochs / _RAMP)
            loss = loss + settings.consistency * ramp * F.cross_entropy(out[count:], pseudo_labels)
        return loss

    def after_epoch(self, infer: Callable[[], Tensor]) -> None:
        interval = math.ceil(self.settings.epochs / PSEUDO_LABEL_UPDATES)
        if self.settings.consistency and self.epoch % interval == 0:
            self.update_pseudo_labels(infer())

    def update_pseudo_labels(self, out: Tensor) -> None:
        """Smooths the predictions, sharpens them, and blanks those that are unsure."""
        settings, train = self.settings, self.labels.train.to(out.device)
        truth = F.one_hot(self.known.to(out.device)[train], out.size(1)).float()
        belief = start = out.softmax(1).index_copy_(0, train, truth)
        for _ in range(settings.smoothing):
            belief = neighbor_mean(belief, self.data.adjacency).lerp_(start, _RESTART)
        belief = belief / belief.sum(1, keepdim=True)
        sure = belief.amax(1, keepdim=True) >= settings.confidence
        sharp = (belief.log() / settings.sharpening).softmax(1)
        self.state["pseudo_labels"] = (sharp * sure).to(self.world.device)

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        nodes = self.labels.valid if part == "valid" else self.labels.test
        if len(nodes) == 0:
            return {}
        logits, y = out[nodes.to(out.device)].cpu(), self.labels.y[nodes]
        return {metric.name: float(metric.score(logits, y)) for metric in self.metrics}
