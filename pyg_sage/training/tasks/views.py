"""Learning without labels or negatives: two noisy views of a node must agree, as in CCA-SSG."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.nn import SAGENet
from pyg_sage.nn.decoders import Decoder
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.model import Model
from pyg_sage.training.tasks.link_scores import HeldOut
from pyg_sage.training.tasks.links import HeldOutTask
from pyg_sage.training.tasks.task import Encode
from pyg_sage.training.world import World


class ViewTask(HeldOutTask):
    def __init__(
        self,
        model: Model,
        data: CompressedData,
        held_out: dict[str, HeldOut],
        metrics: tuple[Metric, ...],
        world: World,
    ) -> None:
        super().__init__(model, data, held_out, metrics, world)
        self.loader = NeighborLoader(self.data, **self.loader_options)
        self.num_items, self.batch_size = data.num_nodes, self.settings.batch_size

    def batches(self, order: torch.Generator) -> Iterator[Data]:
        for nodes, weight in self.shard_batches(self.num_items, order):
            yield self.sample(nodes, weight)

    def forward(self, net: SAGENet, batch: Data, encode: Encode = None) -> Tensor:
        """[2, seeds, hidden]. Each view has its own dropout of features and of edges."""
        src, dst = batch.edge_index
        weight, views = batch.get("edge_weight", torch.ones_like(src).float()), []
        for _ in range(2):
            dropped = torch.nn.functional.dropout(weight, self.settings.edge_dropout)
            batch.edge_weight = weight.where(src == dst, dropped)
            views.append(super().forward(net, batch, encode))
        return torch.stack(views)

    def loss(self, batch: Data, out: Tensor, decoder: Decoder | None) -> Tensor:
        """A channel should correlate with itself in the other view, and with no other channel."""
        z = torch.nn.functional.normalize(out - out.mean(1, keepdim=True), dim=1)
        apart = (z.mT @ z - torch.eye(z.size(2), device=z.device)).square().sum()
        loss = 1 + (self.settings.decorrelation * apart - (z[0] * z[1]).sum()) / z.size(2)
        return loss * batch.loss_weight
