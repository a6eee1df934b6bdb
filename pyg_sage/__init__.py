"""GraphSAGE for PyTorch Geometric: a fused layer, a network, two loaders and two link losses.

`pyg_sage.training` has the trainer, `pyg_sage.datasets` graphs to train on, and `pyg_sage.tables`
trains on your own tables.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_sage.kernels.pool import release_memory
    from pyg_sage.nn import SAGENet, WeightedSAGEConv, link_bce_loss, link_softmax_loss
    from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader

__version__ = "0.2.0"
__all__ = [
    "LinkNeighborLoader",
    "NeighborLoader",
    "SAGENet",
    "WeightedSAGEConv",
    "link_bce_loss",
    "link_softmax_loss",
    "release_memory",
]
_HOMES = {
    "LinkNeighborLoader": "sampling",
    "NeighborLoader": "sampling",
    "release_memory": "kernels.pool",
}


def __getattr__(name: str) -> Any:
    """Imports a name on first use, so that `pyg-sage --help` does not wait for torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'nn')}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
