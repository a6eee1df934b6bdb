"""What a model takes from the graph that it is trained on."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from pyg_sage.graph import CompressedData
from pyg_sage.training.model.features import probes
from pyg_sage.training.model.graphs import fingerprint
from pyg_sage.training.model.targets import Classes, MultiLabel, Numbers, Target
from pyg_sage.training.model.typed.schema import Schema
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
    #: With labels as inputs, these tell that graph from another with the same edges.
    probes: tuple[float, ...] = ()
    lossy_diffusion: bool = True  #: As in format 1; see `diffused`.
    two_sided: bool = False
    on_pairs: bool = False  #: Whether the target belongs to pairs, and not to nodes.
    num_summaries: int = 0  #: The columns that sum up the labels of a node's pairs.
    #: For a target of numbers, the fields of `Numbers`.
    y_center: tuple[float, ...] = ()
    y_scale: tuple[float, ...] = ()
    y_tail: tuple[float, ...] = ()
    calibrated: bool = False  #: Whether validation has a say in the probabilities.
    own_network: bool = False  #: Whether the user supplies the network.
    schema: Schema | None = None  #: For a graph with types, times or edge features.

    @classmethod
    def stored(cls, values: dict[str, Any]) -> "Shape":
        """From JSON, which has lists for tuples."""
        values = {key: tuple(v) if isinstance(v, list) else v for key, v in values.items()}
        values["schema"] = values.get("schema") and Schema.stored(values["schema"])
        return cls(**values)

    @property
    def target(self) -> Target | None:
        if self.num_classes is None:
            return None
        if self.y_scale:
            return Numbers(self.num_classes, self.y_center, self.y_scale, self.y_tail)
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
        names = [fingerprint(data.adjacency), *others] if settings.has_state else []
        shape = cls(
            data.x.size(1) if "x" in data and settings.use_features else 0,
            None,
            weighted="edge_weight" in data and settings.edge_weight != "ignore",
            num_nodes=data.num_nodes if settings.has_state else 0,
            graphs=tuple(dict.fromkeys(names)),
            lossy_diffusion=False,
            two_sided="side" in data,
        )
        if shape.num_features and settings.label_inputs and settings.state_dropout:
            shape = replace(shape, probes=probes(data.x))
        return shape if target is None else shape.with_target(target)

    def with_target(self, target: Target) -> "Shape":
        """The same shape, but for what it predicts."""
        numbers = target if isinstance(target, Numbers) else Numbers(0, (), (), ())
        return replace(
            self,
            num_classes=target.width,
            multilabel=isinstance(target, MultiLabel),
            y_center=numbers.center,
            y_scale=numbers.scale,
            y_tail=numbers.tail,
        )
