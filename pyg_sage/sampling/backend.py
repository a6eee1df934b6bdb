"""What the sampler needs of a device. `kernels.cpu` documents the names that both devices have."""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

from torch import Tensor


class Backend(NamedTuple):
    """One device's sampling kernels. Frontiers, hops and gaps stay in its own form."""

    edges: Callable[[Tensor, Tensor, Tensor | None], Any]  #: Hides, draws and joins edges.
    row_tables: Callable[[dict[str, int]], Any]  #: Relabels the nodes of each type.
    reject: Callable[..., list[Tensor]]
    find: Callable[..., Tensor]
    non_edges: Callable[..., Tensor]
    uniforms: Callable[..., Tensor]
    speculative: bool  #: Whether looking at a result costs a synchronisation, so is put off.

    @classmethod
    def load(cls, gpu: bool) -> "Backend":
        """Only the GPU's imports Triton."""
        neighbors, relabel, rejection, search, random = (
            import_module(f"pyg_sage.kernels.{'cuda' if gpu else 'cpu'}.{name}")
            for name in ("neighbors", "relabel", "rejection", "search", "random")
        )
        lookups = search.find, search.non_edges
        return cls(
            neighbors.Edges, relabel.RowTables, rejection.reject, *lookups, random.uniforms, gpu
        )
