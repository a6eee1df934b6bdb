"""Small learnable graphs."""

import torch
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected


def communities(nodes=300, classes=3, noise=2.0, seed=0):
    """Edges mostly stay within a class, and the features alone tell little."""
    generator = torch.Generator().manual_seed(seed)
    y = torch.arange(nodes) % classes
    pairs = torch.randint(nodes, (2, 12 * nodes), generator=generator)
    kept = (y[pairs[0]] == y[pairs[1]]) | (torch.rand(12 * nodes, generator=generator) < 0.02)
    x = torch.eye(8)[y] * 2 + noise * torch.randn(nodes, 8, generator=generator)
    part = torch.arange(nodes) // classes % 5
    return Data(
        x=x,
        y=y,
        edge_index=to_undirected(pairs[:, kept & (pairs[0] != pairs[1])]),
        train_mask=part < 3,
        val_mask=part == 3,
        test_mask=part == 4,
    )


def tastes(users=200, items=150, groups=5, each=12, seed=0):
    """[2, E] users and items. A user picks mostly from one group, whose items differ in appeal."""
    generator = torch.Generator().manual_seed(seed)
    liked = torch.arange(users)[:, None] % groups == torch.arange(items) % groups
    chance = (liked + 0.01) / (1 + torch.arange(items) // groups)
    picks = torch.multinomial(chance, each, generator=generator)
    return torch.stack([torch.arange(users).repeat_interleave(each), picks.flatten()])


def same_weights(a, b):
    a, b = a.state_dict(), b.state_dict()
    return a.keys() == b.keys() and all(torch.equal(a[name], b[name]) for name in a)
