"""What is learnt from a graph's tables, for use on others. It is saved with the model."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, get_args

from pyg_sage.tables.building.encodings import Encoding


@dataclass
class Schema:
    """A graph's column choices and encodings, which turn other tables into the same features."""

    source: str
    target: str
    id: str | None
    weight: str | None
    label: str | None
    defaulted: list[str]  #: Which of the first three were guessed, and may be so again.
    directed: bool
    two_sided: bool = False  #: Whether no id was both a source and a target.
    classes: list[str] = field(default_factory=list)
    features: list[Encoding] = field(default_factory=list)  #: In their order in `x`.

    def to_dict(self) -> dict[str, Any]:
        features = [{"kind": type(e).__name__.lower(), **asdict(e)} for e in self.features]
        return asdict(self) | {"features": features}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        kinds = {kind.__name__.lower(): kind for kind in get_args(Encoding)}
        features = [kinds[item.pop("kind")](**item) for item in map(dict, saved["features"])]
        fields = {name: value for name, value in saved.items() if name != "version"}  # Of format 1.
        return replace(cls(**fields), features=features)
