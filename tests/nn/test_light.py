"""The conv without Q and W."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.data import Data

from pyg_sage import NeighborLoader, SAGENet, WeightedSAGEConv
from tests.reference import random_graph


def matrix(edge_index, weight, aggr):
    dense = torch.zeros(12, 12).index_put_(tuple(edge_index.flip(0)), weight, accumulate=True)
    total = torch.zeros(12).index_add_(0, edge_index[1], weight.abs())
    return dense if aggr == "sum" else dense / total.where(total > 0, 1)[:, None]


@pytest.mark.parametrize("path", ["fused", "hooked", "scripted", "sparse"])
@pytest.mark.parametrize("aggr", ["mean", "sum"])
@pytest.mark.parametrize("weighted", [True, False])
def test_it_is_the_neighbours_sum_plus_the_root(path, aggr, weighted):
    x, edge_index, weight = random_graph()
    conv = WeightedSAGEConv(6, 6, aggr, project=False, root_scale=0.7, bias=False)
    assert not [p for p in conv.parameters() if p.requires_grad]
    if path == "hooked":
        conv.register_message_forward_hook(lambda *_: None)
    layer = torch.jit.script(conv) if path == "scripted" else conv
    x.requires_grad_()
    found = layer(
        x.to_sparse() if path == "sparse" else x, edge_index, weight if weighted else None
    )
    dense = matrix(edge_index, weight if weighted else torch.ones(40), aggr)
    expected = F.normalize((dense @ x + 0.7 * x).relu())
    assert_close(found, expected)
    direction = torch.randn(12, 6)
    assert_close(*(torch.autograd.grad(out, x, direction) for out in (found, expected)))


def test_a_network_of_them_is_a_polynomial_of_the_graph():
    x, edge_index, weight = random_graph()
    net = SAGENet(6, 6, 3, act=None, aggr="sum", project=False)
    expected = F.normalize((matrix(edge_index, weight, "sum") + torch.eye(12)).matrix_power(3) @ x)
    data = Data(x=x, edge_index=edge_index, edge_weight=weight)
    batch = NeighborLoader(data, [-1] * 3)(torch.tensor([4, 2]))
    counts = batch.num_sampled_nodes, batch.num_sampled_edges
    assert_close(net(x, edge_index, weight), expected)
    assert_close(net(batch.x, batch.edge_index, batch.edge_weight, *counts), expected[[4, 2]])
    assert_close(net.inference(data, chunk_size=5), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"in_channels": 5}, "keeps the width"),
        ({"aggr": "max"}, "'mean' or 'sum'"),
        ({"q_act": "relu"}, "no q_act"),
        ({"project": True, "root_scale": 2}, "root_scale needs"),
    ],
)
def test_what_needs_the_weights_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        WeightedSAGEConv(**{"in_channels": 6, "out_channels": 6, "project": False} | options)
