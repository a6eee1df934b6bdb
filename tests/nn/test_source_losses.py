import torch
import torch.nn.functional as F
from torch.testing import assert_close

from pyg_sage.nn import source_losses
from pyg_sage.nn.source_losses import Sources, multinomial_loss, squared_loss


def matrix():
    users, items = (torch.randn(rows, 5, requires_grad=True) for rows in (150, 30))
    linked = (torch.rand(150, 30) < 0.2).float()
    linked[:, 0] = 1
    return users, items, linked, Sources(users, linked @ items, linked.sum(1))


def assert_same_with_gradients(found, expected, *inputs):
    assert_close(found, expected)
    assert_close(*(torch.autograd.grad(3 * loss, inputs) for loss in (found, expected)))


def test_the_multinomial_loss_is_each_pairs_cross_entropy(monkeypatch):
    monkeypatch.setattr(source_losses, "_CHUNK_VALUES", 1)
    users, items, linked, sources = matrix()
    chance, weight = torch.rand(30).softmax(0), torch.rand(150)
    user, item = linked.nonzero().t()
    each = F.cross_entropy((users @ items.t() + chance.log())[user], item, reduction="none")
    expected = (each + chance.log()[item]) @ weight[user] / weight[user].sum()
    found = multinomial_loss(sources, items, chance, weight)
    assert_same_with_gradients(found, expected, users, items)


def test_the_squared_loss_is_the_distance_from_the_matrix():
    users, items, linked, sources = matrix()
    expected = (users @ items.t() - linked).square().sum() / linked.sum()
    found = squared_loss(sources, items, torch.ones(30), torch.ones(150))
    assert_same_with_gradients(found, expected, users, items)
