"""What is learnt from a graph's tables, for use on others. It is saved with the model."""

from dataclasses import dataclass, field
from typing import Any, Self

from pyg_sage.tables.columns import encodings
from pyg_sage.tables.columns.encodings import Encoding
from pyg_sage.tables.declaring.declaration import Declaration, TableSpec, TargetSpec
from pyg_sage.tables.declaring.shorthand import EDGES, NODES


@dataclass
class Schema:
    """A graph's declaration and encodings, which turn other tables into the same features."""

    declaration: Declaration  #: Without its files.
    guessed: list[str]  #: Which of the flags source, target and id were left to a guess.
    #: Whether, of edges within one table of nodes, no id was both a source and a target.
    apart: bool = False
    classes: list[str] = field(default_factory=list)  #: Empty unless the label is a class.
    encodings: dict[str, list[Encoding]] = field(default_factory=dict)  #: By table.

    @property
    def features(self) -> list[Encoding]:
        """Every table's encodings."""
        return [encoding for table in self.encodings.values() for encoding in table]

    def to_dict(self) -> dict[str, Any]:
        by_table = {n: list(map(encodings.to_dict, table)) for n, table in self.encodings.items()}
        return vars(self) | {"declaration": self.declaration.to_dict(), "encodings": by_table}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        parts = dict(saved) if "declaration" in saved else _from_format_1(saved)
        if "declaration" in saved:
            parts["declaration"] = Declaration.from_dict(saved["declaration"])
        by_table = parts["encodings"].items()
        parts["encodings"] = {n: list(map(encodings.from_dict, table)) for n, table in by_table}
        return cls(**parts)


def _from_format_1(saved: dict[str, Any]) -> dict[str, Any]:
    """It knew one edge list and one node table."""
    links = dict.fromkeys([saved["source"], saved["target"]], NODES)
    if len(links) != 2 or not all(isinstance(column, str) for column in links):
        raise ValueError("the description of its columns is damaged")
    edges = TableSpec(links=links, weight=saved["weight"], directed=saved["directed"], features=[])
    target = TargetSpec(table=EDGES if saved["label"] is None else NODES, label=saved["label"])
    return {
        "declaration": Declaration({NODES: TableSpec(key=saved["id"]), EDGES: edges}, target),
        "guessed": saved["defaulted"],
        "apart": saved["two_sided"],
        "classes": saved["classes"],
        "encodings": {NODES: saved["features"]},
    }
