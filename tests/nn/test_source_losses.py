import pytest
import torch
from torch.testing import assert_close

from pyg_sage.graph import Graph
from pyg_sage.graph.block import Block
from pyg_sage.nn import source_losses
from pyg_sage.nn.source_losses import multinomial_loss, squared_loss


@pytest.fixture(autouse=True)
def several_chunks(monkeypatch):
    monkeypatch.setattr(source_losses, "_CHUNK_VALUES", 1)


def matrix():
    users, items = (torch.randn(rows, 5).div(2).requires_grad_() for rows in (150, 30))
    linked = torch.rand(150, 30) < 0.2
    return users, items, linked, Block(Graph.from_edges(linked.t().nonzero().t(), 30, 150))


def assert_same_with_gradients(found, expected, *inputs):
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(3 * loss, inputs) for loss in (found, expected)))


@pytest.mark.parametrize("groups", [1, 3])
def test_the_multinomial_loss_is_each_pairs_cross_entropy(groups):
    users, items, linked, positives = matrix()
    chance, weight = torch.rand(30).softmax(0), torch.rand(150)
    user, item = linked.nonzero().t()
    negatives = torch.randint(30, (groups, 30))
    scores = users @ items.t()
    against = scores.gather(1, negatives.repeat_interleave(150 // groups, 0)) + chance.log()
    each = against.logsumexp(1)[user] - scores[user, item]
    expected = each @ weight[user] / weight[user].sum()
    found = multinomial_loss(users, items, positives, negatives, chance, weight)
    assert_same_with_gradients(found, expected, users, items)


@pytest.mark.parametrize("kernels", [True, False])
def test_the_squared_loss_is_a_forgiving_distance_from_the_matrix(kernels, monkeypatch):
    monkeypatch.setattr(source_losses, "suits_cpu_kernels", lambda _: kernels)
    users, items, linked, positives = matrix()
    scores = users @ items.t()
    soft_minimum = -torch.logaddexp(-10 * scores, torch.tensor(-6.0)) / 10
    expected = torch.where(linked, (1 - scores).relu(), soft_minimum).square().sum() / linked.sum()
    found = squared_loss(
        users, items, positives, torch.arange(30)[None], torch.ones(30), torch.ones(150)
    )
    assert_same_with_gradients(found, expected, users, items)
