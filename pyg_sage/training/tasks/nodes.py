"""Node classification, with one class a node or several labels."""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.block import Block
from pyg_sage.nn.aggregate import neighbor_sum
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import new_model
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.tasks.task import Part, Task
from pyg_sage.training.world import World

_LABEL_INPUT_STEPS = 4  # A step hides its own seeds' labels, so it may take a quarter at most.
_RAMP = 0.25  # The share of the epochs over which the consistency loss comes in.


class NodeTask(Task):
    """Cross-entropy on the training nodes and, optionally, a consistency loss on the others."""

    def __init__(
        self, data: CompressedData, labels: Labels, settings: Settings, metric: Metric, world: World
    ) -> None:
        if settings.consistency and labels.multilabel:
            raise ValueError("consistency needs one class a node")
        for part, nodes in ("validation", labels.valid), ("test", labels.test):
            if metric.name == "roc_auc" and len(labels.y[nodes].unique(dim=0)) == 1:
                raise ValueError(f"ROC-AUC needs two classes, but the {part} nodes have one")
        known = labels.known()
        model = new_model(settings, data, labels.num_classes, labels.multilabel, known)
        super().__init__(model, data, metric, world)
        self.labels, self.known = labels, known.to(world.device)
        self.loader = NeighborLoader(self.data, **self.loader_options)
        self.batch_size = settings.batch_size
        if settings.label_inputs:
            self.batch_size = min(self.batch_size, -(-len(labels.train) // _LABEL_INPUT_STEPS))
        self.unlabelled = (known < 0).nonzero()[:, 0] if settings.consistency else labels.train[:0]
        self.targets: Tensor | None = None

    def num_steps(self) -> int:
        return self.settings.steps(len(self.labels.train), self.batch_size)

    def identity(self) -> list[Tensor | None]:
        labels = self.labels
        return [labels.train, labels.valid, labels.test, labels.y]

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        for items, share in self.deal(len(self.labels.train), self.batch_size, order):
            seeds = self.labels.train[items]
            if self.targets is not None:
                seeds = torch.cat([seeds, self._draw_unlabelled()])
            batch = self.loader(seeds)
            batch.num_labelled, batch.share = len(items), share
            yield batch

    def _draw_unlabelled(self) -> Tensor:
        pool, count = self.unlabelled, -(-self.settings.unlabelled_batch // self.world.size)
        return pool if count >= len(pool) else pool[torch.randint(len(pool), (count,))]

    def loss(self, net: torch.nn.Module, batch: Data) -> Tensor:
        count, settings = batch.num_labelled, self.settings
        seeds = batch.n_id[:count]
        if settings.label_inputs:
            self._hide_labels(batch, seeds)
        out, y = self.forward(net, batch), self.known[seeds]
        if self.labels.multilabel:
            return F.binary_cross_entropy_with_logits(out, y) * batch.share
        loss = F.cross_entropy(out[:count], y) * batch.share
        if self.targets is not None:
            targets = self.targets[batch.n_id[count : batch.batch_size]]
            weight = settings.consistency * min(1.0, self.progress / _RAMP)
            loss = loss + weight * F.cross_entropy(out[count:], targets)
        return loss

    def _hide_labels(self, batch: Data, seeds: Tensor) -> None:
        """Blanks the label columns of every row that is one of the seeds, by global id."""
        ranked = seeds.sort().values
        hidden = ranked[torch.searchsorted(ranked, batch.n_id).clamp_(max=len(seeds) - 1)]
        hidden, x = hidden == batch.n_id, batch.x
        first = x.size(1) - self.labels.num_classes
        if x.layout == torch.strided:
            x[:, first:].masked_fill_(hidden[:, None], 0)
        else:
            hidden = hidden.repeat_interleave(x.crow_indices().diff(), output_size=len(x.values()))
            x.values().masked_fill_(hidden & (x.col_indices() >= first), 0)

    def learn_from(self, out: Tensor) -> None:
        settings = self.settings
        if not settings.consistency or not settings.unlabelled_batch:
            return
        train, graph = self.labels.train.to(out.device), self.data.adjacency
        truth = F.one_hot(self.known.to(out.device)[train], out.size(1)).float()
        start = out.softmax(1).index_copy_(0, train, truth)
        belief, scale = start, graph.ptr.diff().clamp(min=1).float().reciprocal()
        for _ in range(settings.smoothing):
            belief = neighbor_sum(belief, Block(graph), None, scale).lerp_(start, 0.2)
        belief = belief / belief.sum(1, keepdim=True)
        sure = belief.amax(1, keepdim=True) >= settings.confidence
        targets = (belief.log() / settings.sharpening).softmax(1)
        self.targets = (targets * sure).to(self.world.device)

    def scores(self, out: Tensor, part: Part) -> dict[str, float]:
        nodes = self.labels.valid if part == "valid" else self.labels.test
        if len(nodes) == 0:
            return {}
        logits = out[nodes.to(out.device)].cpu()
        return {self.metric.name: self.metric.score(logits, self.labels.y[nodes])}
