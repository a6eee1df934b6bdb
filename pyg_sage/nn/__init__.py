"""The layer, the networks and the losses."""

from pyg_sage import _pyg  # noqa: F401
from pyg_sage.nn.conv import WeightedSAGEConv
from pyg_sage.nn.hetero_net import HeteroSAGENet
from pyg_sage.nn.losses import link_bce_loss, link_softmax_loss
from pyg_sage.nn.net import SAGENet

__all__ = ["HeteroSAGENet", "SAGENet", "WeightedSAGEConv", "link_bce_loss", "link_softmax_loss"]
