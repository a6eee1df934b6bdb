"""Notices when the attributes that a sampler was built from change."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.utils import is_sparse

from pyg_sage._compat import attributes, version
from pyg_sage.graph import Graph
from pyg_sage.graph.typed import naming, stores_of


class Watch:
    """Remembers a graph's edges, and its attributes of these names."""

    def __init__(self, data: Data | HeteroData, names: Iterable[str | None]) -> None:
        self.data, self.names = data, ["edge_index", "adj_t", *filter(None, names)]
        self.seen = {place: (value, _version(value)) for place, value in self._values().items()}

    def _values(self) -> dict[tuple[Any, str], Any]:
        values = {}
        for kind, store in stores_of(self.data):
            stored = attributes(store)
            for name in self.names:
                values[kind, name] = stored.get(name)
            if isinstance(graph := stored.get("adjacency"), Graph):
                values[kind, "adjacency.ptr"], values[kind, "adjacency.src"] = graph.ptr, graph.src
        return values

    def check(self) -> None:
        """Raises ValueError if any of them has changed, other than by moving to another device."""
        values = self._values()
        if values.keys() != self.seen.keys():
            raise ValueError("data's types were changed after the loader was built: build it again")
        for place, (old, count) in self.seen.items():
            new = values[place]
            if new is old and (old is None or _version(old) == count):
                continue
            if _version(old) != count or not _is_copy(old, new):
                with naming(place[0]):
                    raise ValueError(
                        f"data.{place[1]} was changed or replaced after the loader was built: "
                        "build it again"
                    )
            self.seen[place] = new, _version(new)


def _version(value: Any) -> int | None:
    return version(value) if isinstance(value, Tensor) else None


def _is_copy(old: Any, new: Any) -> bool:
    """Whether `new` has the values of `old`, as after `data.to(device)`."""
    if old is None or new is None:
        return old is new
    if is_sparse(old) and is_sparse(new):
        (a, weight), (b, other) = Graph.from_adjacency(old), Graph.from_adjacency(new)
        return _is_copy(a.ptr, b.ptr) and _is_copy(a.src, b.src) and _is_copy(weight, other)
    old, new = torch.as_tensor(old), torch.as_tensor(new)
    return torch.equal(old, new.to(old))
