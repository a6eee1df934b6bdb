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
            pairs = graph.pairs(examples)
            when = self._when(pairs[0], examples.time)
            return self.model.score(graph.data, pairs, self.rows, **when).cpu()
        nodes = torch.tensor(examples.nodes[0]).long()
        when = self._when(nodes, examples.time)
        return self.model.predict(graph.data, self.rows, nodes=nodes, **when).cpu()

    def _when(self, nodes: Tensor, time: np.ndarray | None) -> dict[str, Any]:
        """Without times of their own, nodes are seen with all that is known."""
        latest = self.graph.latest
        if not self.graph.typed or latest is None:
            return {}
        return {"time": torch.full_like(nodes, latest) if time is None else torch.tensor(time)}

    def classes(self, probabilities: Tensor) -> Tensor:
        """As `Model.classify` decides, without another pass over the graph."""
        logits, calibration = probabilities.log(), self.model.calibration
        return (logits if calibration is None else calibration.for_decisions(logits)).argmax(1)
