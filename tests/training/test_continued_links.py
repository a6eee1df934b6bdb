"""Going on from yesterday's model of links, with more edges and new nodes."""

import pytest
import torch
from torch.nn.functional import cosine_similarity
from torch_geometric.data import HeteroData

from pyg_sage.datasets import two_sided
from pyg_sage.training import Execution, Settings, train_links

QUIET = Execution("cpu", progress=False)
BRIEF = {"hidden": 16, "epochs": 20, "temperature": 0.3}


def graph(pairs, users, typed):
    if not typed:
        return two_sided(pairs, users, 160)
    data = HeteroData(user={"num_nodes": users}, item={"num_nodes": 160})
    data["user", "item"].edge_index = pairs
    return data


@pytest.mark.parametrize("settings", [BRIEF, Settings(epochs=5, lr=0.01)])
@pytest.mark.parametrize("typed", [True, False])
def test_it_stays_in_its_space_and_does_no_worse(typed, settings):
    torch.manual_seed(0)
    user = torch.arange(100).repeat(6)
    pairs = torch.stack([user, user % 8 + 8 * torch.randint(20, user.shape)])
    yesterday = graph(pairs[:, :300][:, user[:300] < 80], 80, typed)
    today, ids = graph(pairs, 100, typed), "same"
    if not typed:
        ids = torch.cat([torch.arange(80), torch.full((20,), -1), torch.arange(80, 240)])
    old = train_links(yesterday, BRIEF, execution=QUIET).model
    new = train_links(today, settings, init=old, init_ids=ids, first_seed=1, execution=QUIET).model

    def users(model, data):
        return model.embed(data, nodes=torch.arange(80))

    def precision(model, ids):
        best = model.recommend(today, k=5, ids=ids)[0] - (0 if typed else 100)
        return (best % 8 == torch.arange(100)[:, None] % 8).float().mean()

    assert cosine_similarity(users(old, yesterday), users(new, today)).mean() > 0.7
    assert precision(new, None) >= precision(old, ids)
    assert (new.settings.loss, new.settings.popularity) == ("multinomial", True)
