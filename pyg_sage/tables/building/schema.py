"""What is learnt from a graph's tables, for use on others. It is saved with the model."""

from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from types import UnionType
from typing import Any, Self, get_args, get_origin

from pyg_sage.tables.columns.encodings import Encoding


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
        given = {name: value for name, value in saved.items() if name != "version"}  # Of format 1.
        return replace(cls(**given), features=features)


def has_type(value: Any, kind: Any) -> bool:
    """Whether a value fits an annotation, down to a dataclass's fields and a list's items."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is UnionType:
        return any(has_type(value, part) for part in parts)
    if kind is bool:  # A flag that was given as 1 was saved so.
        return value in (0, 1)
    if not isinstance(value, origin or kind):
        return False
    if is_dataclass(value):
        return all(has_type(getattr(value, entry.name), entry.type) for entry in fields(value))
    items = value.values() if origin is dict else value
    return origin is None or all(has_type(item, parts[-1]) for item in items)
