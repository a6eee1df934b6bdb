"""What is learnt from a graph's tables, for use on others."""

from dataclasses import asdict, dataclass
from typing import Any, Self, get_args

from pyg_sage.tables.building.encodings import Encoding
from pyg_sage.tables.errors import TableError

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Schema:
    """The column choices and encodings of a graph, which turn other tables into the same features.

    Attributes:
        source, target, id, weight, label: The names of those columns, or None.
        defaulted: Which of `source`, `target` and `id` were not chosen by the user. A new table
            that lacks such a column takes the default again.
        directed: Whether edges run one way only.
        two_sided: Whether no id was both a source and a target, as with customers and products.
        classes: The class names; `y` indexes them.
        features: The encodings, in the order of their features in `x`.
    """

    source: str
    target: str
    id: str | None
    weight: str | None
    label: str | None
    defaulted: list[str]
    directed: bool
    two_sided: bool
    classes: list[str]
    features: list[Encoding]

    @property
    def num_features(self) -> int:
        """The width of `x`; 0 when there is none."""
        return sum(encoding.width for encoding in self.features)

    def to_dict(self) -> dict[str, Any]:
        """The schema as plain JSON values."""
        features = [{"kind": encoding.kind, **asdict(encoding)} for encoding in self.features]
        return {"version": FORMAT_VERSION, **asdict(self), "features": features}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Self:
        """Undoes `to_dict`."""
        kinds = {encoding.kind: encoding for encoding in get_args(Encoding)}
        try:
            fields = dict(saved)
            if (version := fields.pop("version")) != FORMAT_VERSION:
                raise TableError(
                    f"the saved table schema has format {version!r}, and this version of "
                    f"pyg_sage reads format {FORMAT_VERSION}"
                )
            items = [dict(item) for item in fields.pop("features")]
            return cls(**fields, features=[kinds[item.pop("kind")](**item) for item in items])
        except (KeyError, TypeError) as error:
            raise TableError(f"the saved table schema is damaged: {error!r}") from None
