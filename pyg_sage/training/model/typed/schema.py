"""What a model expects of a graph with types, times or edge features."""

from dataclasses import dataclass, replace
from typing import Any

from pyg_sage.graph.typed import EdgeType, NodeType


@dataclass(frozen=True)
class NodeSchema:
    count: int  #: In the training graph.
    width: int  #: Of `x`; 0 for none.
    scaling: str
    dates: int  #: The number of date columns.
    timed: bool


@dataclass(frozen=True)
class EdgeSchema:
    kind: EdgeType
    width: int  #: Of `edge_attr`; 0 for none.
    scaling: str
    weighted: bool
    timed: bool
    reverse: bool  #: Whether the model adds the reverse relation.

    @property
    def kinds(self) -> list[EdgeType]:
        """This relation, and any reverse that is added."""
        src, name, dst = self.kind
        return [self.kind] + [(dst, f"{name} reversed", src)] * self.reverse


@dataclass(frozen=True)
class Schema:
    """In one id space for all types, their nodes follow one another in the order of `nodes`."""

    nodes: dict[NodeType, NodeSchema]
    edges: tuple[EdgeSchema, ...]
    target: NodeType | EdgeType  #: The type that has the labels, or the links to predict.
    span: float = 0.0  #: The length of the training period; 0 without times.
    dated: bool = False  #: Whether the times were dates, and not numbers.
    #: For a model of pairs: the relations that it leaves out, since it makes their edges itself.
    mirrors: tuple[EdgeType, ...] = ()
    until: float | None = None  #: For one of pairs with times: the last that it has learnt from.

    @property
    def has_features(self) -> bool:
        return any(node.width for node in self.nodes.values())

    @property
    def has_columns(self) -> bool:
        """Whether any node or edge type has features."""
        return self.has_features or any(edge.width for edge in self.edges)

    @property
    def relations(self) -> list[EdgeType]:
        """All that messages pass over."""
        return [kind for edge in self.edges for kind in edge.kinds]

    def following(self, old: "Schema") -> "Schema":
        """For fine-tuning: the old model's inputs, with these nodes and this target."""
        if old.nodes.keys() != self.nodes.keys():
            raise ValueError(f"init has the node types {list(old.nodes)}, not {list(self.nodes)}")
        if self.target in old.mirrors:
            raise ValueError(
                f"init makes {self.target} by reversing another relation: predict that one"
            )
        nodes = {kind: replace(old.nodes[kind], count=n.count) for kind, n in self.nodes.items()}
        mirrors = tuple(dict.fromkeys(old.mirrors + self.mirrors))
        return replace(old, nodes=nodes, target=self.target, mirrors=mirrors, until=self.until)

    @classmethod
    def stored(cls, values: dict[str, Any]) -> "Schema":
        """From JSON, which has lists for tuples."""
        target = values["target"]
        parts: dict[str, Any] = {
            "nodes": {kind: NodeSchema(**own) for kind, own in values["nodes"].items()},
            "edges": tuple(EdgeSchema(**e | {"kind": tuple(e["kind"])}) for e in values["edges"]),
            "target": target if isinstance(target, str) else tuple(target),
            "mirrors": tuple(map(tuple, values.get("mirrors", ()))),
        }
        return cls(**values | parts)
