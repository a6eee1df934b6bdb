"""Labels of nodes, where the first layer reads every neighbour and so is summed only once."""

import copy
from typing import Any

from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData, sparse
from pyg_sage.nn import SAGENet
from pyg_sage.nn.conv import can_bypass
from pyg_sage.nn.presummed import PresummedLayer, presum, presummed_width
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training import placement
from pyg_sage.training.model.model import Model
from pyg_sage.training.settings import changed
from pyg_sage.training.tasks.nodes import NodeTask
from pyg_sage.training.tasks.task import Encode

_MAX_BYTES = 8 << 30
#: With these, a step changes the first layer's input, or its messages do not add up linearly.
_OBSTACLES = "input_dropout", "label_inputs", "id_embeddings", "project", "q_act"


def model_obstacle(model: Model, x: Tensor) -> str | None:
    """What keeps the neighbours of these network inputs from being summed once, if anything."""
    if model.shape.own_network or not all(map(can_bypass, model.net.convs)):
        return "a network or hooks of your own"
    settings = model.settings
    names = changed(settings, _OBSTACLES) + ["aggr"] * (settings.aggr == "max")
    names += ["state_dropout"] * bool(settings.state_dropout and settings.positions)
    if names:
        return f"{names[0]}={getattr(settings, names[0])!r}"
    if sparse.is_csr(x):
        return "sparse features"
    if _table_bytes(x) > _MAX_BYTES:
        return f"features whose sums would take {_table_bytes(x) / 2**30:.0f} GiB"
    return None


def _table_bytes(x: Tensor) -> int:
    return 4 * len(x) * presummed_width(x.size(1))


class PresummedTask(NodeTask):
    """A batch stops a hop short, and its `x` holds each node's exact sums beside its features."""

    def place(self, data: CompressedData) -> tuple[CompressedData, str]:
        reserved = placement.training_bytes(data, self.settings, None, False) + _table_bytes(data.x)
        return placement.place(data, self.model.net, self.world.device, reserved)

    def new_loader(self) -> NeighborLoader:
        summed = copy.copy(self.data)
        summed.x = self.presummed = presum(
            summed.x, self.whole_block(), self.settings.aggr == "mean"
        )
        return NeighborLoader(summed, [*self.settings.fanouts[:-1], 0])

    def forward(self, net: SAGENet, batch: Data, encode: Encode = None) -> Tensor:
        edges: tuple[Any, Any] = batch.edge_index, batch.get("edge_weight")
        x, first = net._prepare(batch.x, *edges), PresummedLayer(net.convs[0])
        return net._fused(
            x, *edges, None, batch.num_sampled_nodes, batch.num_sampled_edges, first
        ).float()
