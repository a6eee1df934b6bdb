"""Small learnable graphs."""

import torch
from torch_geometric.data import Data, HeteroData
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


def library(papers=150, seed=0):
    """Featureless authors keep to one topic, and the papers' own features tell little."""
    generator = torch.Generator().manual_seed(seed)
    data, y = HeteroData(), torch.arange(papers) % 3
    data["author"].num_nodes = 30
    data["paper"].x = torch.eye(6)[y] + torch.randn(papers, 6, generator=generator)
    data["paper"].y, part = y, torch.arange(papers) // 3 % 5
    for name, mask in ("train", part < 3), ("val", part == 3), ("test", part == 4):
        data["paper"][f"{name}_mask"] = mask
    paper = torch.arange(papers).repeat(2)
    author = 3 * torch.randint(10, paper.shape, generator=generator) + y[paper]
    data["paper", "by", "author"].edge_index = torch.stack([paper, author])
    return data


def shop(users=40, orders=600, seed=0):
    """A user's label at a time is whether the amount of their latest order was above 0."""
    generator = torch.Generator().manual_seed(seed)

    def draw(high, count):
        return torch.randint(high, (count,), generator=generator)

    data, buyer, time = HeteroData(), draw(users, orders), draw(1000, orders) + 1
    buyer[:users], time[:users] = torch.arange(users), 0
    amount = torch.randn(orders, generator=generator)
    data["order"].x, data["order"].time = amount[:, None], time
    data["order", "of", "user"].edge_index = torch.stack([torch.arange(orders), buyer])
    follows = data["user", "follows", "user"]
    follows.edge_index, follows.time = draw(users, 200).view(2, -1), draw(1000, 100)
    follows.edge_attr = torch.randn(100, 2, generator=generator)
    user = data["user"]
    user.num_nodes, user.dates = users, -draw(500, users).double()[:, None]
    user.input_nodes, user.input_time = draw(users, 500), draw(1000, 500)
    past = (buyer == user.input_nodes[:, None]) & (time <= user.input_time[:, None])
    user.y = (amount[time.where(past, -1).argmax(1)] > 0).long()
    return data
