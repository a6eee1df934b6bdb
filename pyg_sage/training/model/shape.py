"""What a model takes from the graph that it is trained on."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from pyg_sage.graph import CompressedData
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.schema import Schema
from pyg_sage.training.model.targets import Classes, MultiLabel, Numbers, Target
from pyg_sage.training.settings import Settings


@dataclass(frozen=True)
class Shape:
    """With the `Settings`, this gives the size of every weight."""

    num_features: int  #: 0 for a graph without `x`.
    num_classes: int | None  #: The target's width; None for a model of links.
    multilabel: bool = False
    weighted: bool = False
    num_nodes: int = 0  #: 0 unless the model holds per-node state.
    graphs: tuple[str, ...] = ()  #: The fingerprints of the graphs that this state belongs to.
    lossy_diffusion: bool = True  #: As in format 1; see `diffused`.
    two_sided: bool = False
    on_pairs: bool = False  #: Whether the target belongs to pairs, and not to nodes.
    num_summaries: int = 0  #: The columns that sum up the labels of a node's pairs.
    y_mean: float = 0.0
    y_std: float = 0.0  #: 0 unless the target is a number.
    calibrated: bool = False  #: Whether validation has a say in the probabilities.
    own_network: bool = False  #: Whether the user supplies the network.
    schema: Schema | None = None  #: For a graph with types, times or edge features.

    @classmethod
    def stored(cls, values: dict[str, Any]) -> "Shape":
        """From JSON, which has lists for tuples."""
        values = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        schema = values.get("schema") and Schema.stored(values["schema"])
        return cls(**values | {"schema": schema})

    @property
    def target(self) -> Target | None:
        if self.num_classes is None:
            return None
        if self.y_std:
            return Numbers(self.num_classes, self.y_mean, self.y_std)
        return (MultiLabel if self.multilabel else Classes)(self.num_classes)

    @classmethod
    def of(
        cls,
        settings: Settings,
        data: CompressedData,
        others: Iterable[str],
        target: Target | None,
    ) -> "Shape":
        """For training on `data`. The `others` are its fingerprints with held-out edges."""
        tied = bool(settings.positions or settings.label_inputs or settings.id_embeddings)
        names = [fingerprint(data.adjacency), *others] if tied else []
        return cls(
            data.x.size(1) if "x" in data else 0,
            None if target is None else target.width,
            isinstance(target, MultiLabel),
            weighted="edge_weight" in data and settings.edge_weight != "ignore",
            num_nodes=data.num_nodes if tied else 0,
            graphs=tuple(dict.fromkeys(names)),
            lossy_diffusion=False,
            two_sided="side" in data,
            y_mean=target.mean if isinstance(target, Numbers) else 0.0,
            y_std=target.std if isinstance(target, Numbers) else 0.0,
        )
