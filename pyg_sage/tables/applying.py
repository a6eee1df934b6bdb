"""A model on a graph of tables, whichever form the graph has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pyg_sage.tables.building.examples import Examples
from pyg_sage.tables.building.graph import TableGraph
from pyg_sage.training.model.model import Model

_MAX_MOMENTS = 64  # For pairs, each takes a pass over the graph.


@dataclass
class Applied:
    model: Model
    graph: TableGraph
    rows: Any = None  #: The `ids` that the model's methods take.

    def embed(self, table: str, nodes: np.ndarray, time: np.ndarray | None = None) -> Tensor:
        """The embeddings of some of a table's nodes."""
        graph, chosen = self.graph, torch.tensor(nodes).long() + self.graph.first(table)
        asked: Any = (table, chosen) if graph.typed else chosen
        return self.model.embed(graph.data, self.rows, nodes=asked, **self.when(time)).cpu()

    def predict(self, examples: Examples) -> Tensor:
        """Each example's class probabilities, its number, or its score as a link."""
        graph, when = self.graph, self.when(examples.time)
        if len(examples.nodes) == 2:
            return self.model.score(graph.data, graph.pairs(examples), self.rows, **when).cpu()
        nodes = torch.tensor(examples.nodes[0]).long()
        return self.model.predict(graph.data, self.rows, nodes=nodes, **when).cpu()

    def classes(self, probabilities: Tensor) -> Tensor:
        """As `Model.classify` decides, without another pass over the graph."""
        logits, calibration = probabilities.log(), self.model.calibration
        return (logits if calibration is None else calibration.for_decisions(logits)).argmax(1)

    def when(self, time: np.ndarray | None = None) -> dict[str, Any]:
        """The model's keyword for these times. Without any, it sees all that is known."""
        latest, declaration = self.graph.latest, self.graph.schema.declaration
        if latest is None:
            return {}
        if len(declaration.ends) == 1:
            return {"time": latest if time is None else torch.tensor(time)}
        # A pair sees only what is before its time, and the labels that the model holds.
        schema, moments = self.model.shape.schema, np.array(latest + 1) if time is None else time
        if schema is not None and schema.until is not None and self.model.shape.num_summaries:
            if time is not None and (early := (time <= schema.until).sum()):
                self.graph.notes.append(
                    f"{early:,} rows are from the time of training, and are predicted as of its end"
                )
            moments = np.maximum(moments, int(schema.until) + 1)
        if not any(declaration.tables[end].time for end in declaration.ends):
            moments = self._fewer(moments)
        return {"time": torch.tensor(moments)}

    def _fewer(self, time: np.ndarray) -> np.ndarray:
        """Moves times back to a few moments, so that no row sees more than its past."""
        distinct = np.unique(time)
        if len(distinct) <= _MAX_MOMENTS:
            return time
        self.graph.notes.append(
            f"The rows have {len(distinct):,} times, so each is predicted from the graph at the "
            f"last of {_MAX_MOMENTS} moments up to its own"
        )
        moments = distinct[np.arange(_MAX_MOMENTS) * len(distinct) // _MAX_MOMENTS]
        return moments[moments.searchsorted(time, side="right") - 1]
