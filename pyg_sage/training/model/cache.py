"""Keeps what a model has prepared of a graph, for as long as the graph lives and stays the same."""

import weakref
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from pyg_sage._compat import version


class GraphCache:
    """A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self.entries: dict[int, tuple[Any, ...]] = {}  #: By the graph's id.

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return GraphCache, ()

    def get[T](self, data: Any, others: list[Any], prepare: Callable[[], T]) -> T:
        """`prepare()`, which must depend only on `data` and the `others`, and not hold `data`."""
        values = [*_flat([dict(store.items()) for store in getattr(data, "stores", ())] + others)]
        stamp = [
            (id(value), version(value) if isinstance(value, Tensor) else 0) for value in values
        ]
        if not hasattr(data, "stores") or any(count is None for _, count in stamp):
            return prepare()  # A change would go unseen.
        key, entries = id(data), self.entries
        if key not in entries or entries[key][0] != stamp:
            watcher = weakref.ref(data, lambda _: entries.pop(key, None))
            entries[key] = stamp, prepare(), watcher, values  # While these live, their ids do.
        return entries[key][1]


def _flat(values: list[Any]) -> Iterator[Any]:
    for value in values:
        yield from [*value, *value.values()] if isinstance(value, dict) else [value]
