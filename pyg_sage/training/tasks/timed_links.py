"""Links with times. Each epoch predicts those that follow a random moment from the graph before."""

import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.nn.decoders import Decoder
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.typed.flat_graph import FlatGraph
from pyg_sage.training.tasks.link_scores import HeldOut
from pyg_sage.training.tasks.links import HeldOutTask, LinkTask, pairs_a_step
from pyg_sage.training.world import World

_HISTORY = 0.1  #: The fraction of the links that every snapshot has.
_WINDOW = 0.3  #: The fraction of the links that an epoch predicts.


class TimedLinkTask(HeldOutTask):
    """An epoch is a `LinkTask` on a snapshot, whose negatives exist at the snapshot's time."""

    def __init__(
        self,
        model: Model,
        inputs: Callable[[FlatGraph], CompressedData],
        graph: FlatGraph,
        links: tuple[Tensor, Tensor],
        held_out: dict[str, HeldOut],
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        """`links` are the graph's pairs and their times, in that order."""
        super().__init__(model, inputs(graph), held_out, metrics, world)
        self.inputs, self.graph, (self.pairs, self.time) = inputs, graph, links
        self.first = max(int(_HISTORY * len(self.time)), int((self.time == self.time[0]).sum()))
        self.num_items = math.ceil(_WINDOW * len(self.time))
        self.batch_size = min(self.settings.batch_size, self.num_items)
        if not (self.settings.by_source and self.settings.exclude == "none"):
            self.batch_size = pairs_a_step(self.settings.batch_size, self.num_items)
        # A node without links is no negative, or it would learn that it never gets any.
        self.linked = self.pairs.flatten().bincount(minlength=graph.num_nodes) > 0

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        moment = self.time[torch.randint(self.first, len(self.time), (), generator=order)]
        start, stop = (int(torch.searchsorted(self.time, moment, right=r)) for r in (False, True))
        asked = torch.arange(start, min(len(self.time), max(stop, start + self.num_items)))
        asked = asked[torch.randperm(len(asked), generator=order)[: self.num_items]]
        past = self.graph.before(moment, self.graph.horizon)
        links = past.known(past.existing(moment) & self.linked)
        parts = self.held_out, self.metrics, self.world
        self.current = LinkTask(self.model, self.inputs(past), self.pairs[:, asked], links, *parts)
        # The last moments have fewer pairs, and the schedule counts on as many steps.
        self.current.batch_size = math.ceil(
            self.current.num_items * self.batch_size / self.num_items
        )
        # A node without a past is a new one, whose id embedding must not tell its future.
        edges = past.messages.adjacency
        seen = (edges.ptr.diff() > 0).index_fill_(0, edges.src.long(), True)
        seen = seen.to(self.current.data.x.device)
        for batch in self.current.batches(order):
            batch.id_mask = seen[batch.n_id] if "n_id" in batch else seen
            yield batch

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        return self.current.loss(batch, out, decoder)
