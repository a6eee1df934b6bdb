"""GraphSAGE for PyTorch Geometric: a fused layer, two networks, two loaders and two link losses.

`pyg_sage.training` has the trainer, `pyg_sage.datasets` graphs to train on, and `pyg_sage.tables`
trains on your own tables.
"""

from typing import TYPE_CHECKING

from pyg_sage._lazy import exports

if TYPE_CHECKING:
    from pyg_sage.kernels.pool import release_memory
    from pyg_sage.nn import (
        HeteroSAGENet,
        SAGENet,
        WeightedSAGEConv,
        link_bce_loss,
        link_softmax_loss,
    )
    from pyg_sage.sampling import LinkNeighborLoader, NeighborLoader, NeighborSampler

__version__ = "0.2.0"
__all__ = [
    "HeteroSAGENet",
    "LinkNeighborLoader",
    "NeighborLoader",
    "NeighborSampler",
    "SAGENet",
    "WeightedSAGEConv",
    "link_bce_loss",
    "link_softmax_loss",
    "release_memory",
]
# On first use, so that `pyg-sage --help` does not wait for torch.
__getattr__ = exports(
    __name__,
    dict.fromkeys(["HeteroSAGENet", "SAGENet", "WeightedSAGEConv"], "nn")
    | dict.fromkeys(["link_bce_loss", "link_softmax_loss"], "nn")
    | dict.fromkeys(["LinkNeighborLoader", "NeighborLoader", "NeighborSampler"], "sampling")
    | {"release_memory": "kernels.pool"},
)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
