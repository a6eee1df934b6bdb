"""Keeps what a model has prepared of a graph, for as long as the graph lives and stays the same."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from torch import Tensor

from pyg_sage._compat import version

T = TypeVar("T")


class GraphCache:
    """A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self.entries: WeakKeyDictionary[Any, tuple[list[Any], list[Any], Any]] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return GraphCache, ()

    def get(self, data: Any, others: list[Any], prepare: Callable[[], T]) -> T:
        """`prepare()`, which must depend only on `data` and the `others`, and not hold `data`."""
        values = [*_flat([dict(store.items()) for store in getattr(data, "stores", ())] + others)]
        stamp = [
            (id(value), version(value) if isinstance(value, Tensor) else 0) for value in values
        ]
        if not hasattr(data, "stores") or any(count is None for _, count in stamp):
            return prepare()  # A change would go unseen.
        if self.entries.get(data, (None,))[0] != stamp:
            self.entries[data] = stamp, values, prepare()  # While the values live, their ids do.
        return self.entries[data][2]


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from [*value, *value.values()] if isinstance(value, dict) else [value]
