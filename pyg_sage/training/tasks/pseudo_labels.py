"""The consistency loss, which pulls unlabelled nodes towards the model's own predictions."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph import Graph
from pyg_sage.training.model.features import neighbor_mean
from pyg_sage.training.model.targets import Classes
from pyg_sage.training.settings import Settings
from pyg_sage.training.tasks.labels import Labels
from pyg_sage.training.world import World

PSEUDO_LABEL_UPDATES = 50  #: At most this many in a run, at even intervals.
_RAMP = 0.25  # The fraction of the epochs over which the loss comes in.
_RESTART = 0.2  # In smoothing, the weight of a node's own prediction.


class PseudoLabels:
    """`graph` is the one to smooth over. Nodes of other types follow those that `labels` has."""

    def __init__(self, settings: Settings, labels: Labels, graph: Graph, world: World) -> None:
        if not isinstance(labels.target, Classes) or not settings.unlabelled_batch:
            raise ValueError("consistency needs one class a node, and an unlabelled_batch above 0")
        self.settings, self.labels, self.graph, self.world = settings, labels, graph, world
        self.unlabelled = (labels.known() < 0).nonzero()[:, 0]

    def draw(self) -> Tensor:
        """This process's unlabelled nodes for a step."""
        pool, count = self.unlabelled, math.ceil(self.settings.unlabelled_batch / self.world.size)
        return pool if count >= len(pool) else pool[torch.randint(len(pool), (count,))]

    def loss(self, out: Tensor, pseudo_labels: Tensor, epoch: int) -> Tensor:
        ramp = min(1.0, epoch / self.settings.epochs / _RAMP)
        total = F.cross_entropy(out, pseudo_labels, reduction="sum")
        return self.settings.consistency * ramp * total / max(1, len(out))  # There may be none.

    def due(self, epoch: int) -> bool:
        return epoch % math.ceil(self.settings.epochs / PSEUDO_LABEL_UPDATES) == 0

    def of(self, out: Tensor) -> Tensor:
        """Smooths all the nodes' predictions, sharpens them, and blanks those that are unsure."""
        settings, labels = self.settings, self.labels
        truth = F.one_hot(labels.y[labels.train], out.size(1)).to(out)
        start = out.softmax(1).index_copy_(0, labels.train.to(out.device), truth)
        belief = start = F.pad(start, (0, 0, 0, self.graph.num_dst - len(out)))
        for _ in range(settings.smoothing):
            belief = neighbor_mean(belief, self.graph).lerp_(start, _RESTART)
        belief = belief[: len(out)] / belief[: len(out)].sum(1, keepdim=True)
        sure = belief.amax(1, keepdim=True) >= settings.confidence
        sharp = (belief.log() / settings.sharpening).softmax(1)
        return (sharp * sure).to(self.world.device)
