"""A model on a graph of tables, whichever form the graph has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.tables.building.examples import Examples
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.training.model.model import Model


@dataclass
class Applied:
    model: Model
    graph: TableGraph
    rows: Any = None  #: The `ids` that the model's methods take.

    def embed(self, table: str, nodes: np.ndarray, time: np.ndarray | None = None) -> Tensor:
        """The embeddings of some of a table's nodes."""
        graph, chosen = self.graph, torch.tensor(nodes).long() + self.graph.first(table)
        asked: Any = (table, chosen) if graph.typed else chosen
        return self.model.embed(
            graph.data, self.rows, nodes=asked, **self._when(chosen, time)
        ).cpu()

    def predict(self, examples: Examples) -> Tensor:
        """Each example's class probabilities, its number, or its score as a link."""
        graph = self.graph
        if len(examples.nodes) == 2:
            return self.model.score(graph.data, graph.pairs(examples), self.rows).cpu()
        nodes = torch.tensor(examples.nodes[0]).long()
        when = self._when(nodes, examples.time)
        return self.model.predict(graph.data, self.rows, nodes=nodes, **when).cpu()

    def _when(self, nodes: Tensor, time: np.ndarray | None) -> dict[str, Any]:
        """Without times of their own, nodes are seen with all that is known."""
        if time is not None:
            return {"time": torch.tensor(time)}
        if self.graph.typed and self.graph.latest is not None:
            return {"time": torch.full_like(nodes, self.graph.latest)}
        return {}

    def classes(self, probabilities: Tensor) -> Tensor:
        return probabilities.argmax(1)
