"""Serves a few nodes at the cost of their neighbourhoods."""

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.graph import CompressedData
from pyg_sage.graph.attributes import Level, select
from pyg_sage.sampling import NeighborLoader
from pyg_sage.training.model.preprocessor import Preprocessor
from pyg_sage.training.model.state import Ids

_FEW = 0.02  # The neighbourhoods of more of the nodes than this tend to cover the graph.


def are_few(nodes: Tensor, num_nodes: int) -> bool:
    return 0 < len(nodes) <= max(8, _FEW * num_nodes)


class Neighborhoods:
    """A graph's edges and per-node state, prepared once. Its features are read as they are now."""

    def __init__(self, preprocessor: Preprocessor, graph: CompressedData, ids: Ids) -> None:
        self.preprocessor, self.num_nodes = preprocessor, graph.num_nodes
        self.rows = preprocessor.rows(graph, ids)
        self.x = graph.x if "x" in graph else torch.empty(graph.num_nodes, 0)
        self.state = preprocessor.state(graph, self.rows)
        hops = len(preprocessor.settings.fanouts)
        self.loader = NeighborLoader(preprocessor.edges(graph), [-1] * hops)

    def around(self, nodes: Tensor) -> Data:
        """All that these nodes' outputs depend on, with its `rows` in the per-node state."""
        batch = self.loader(nodes)
        x, *state = (select(part, batch.n_id, Level("node")) for part in (self.x, *self.state))
        batch.x = self.preprocessor.features(x, state)
        batch.rows = batch.n_id if self.rows is None else self.rows[batch.n_id.cpu()]
        return batch
