import torch
from torch_geometric.data import Data

from pyg_sage.graph.transforms import with_reverses, with_self_loops
from pyg_sage.training.model.graphs import compress

EDGES = {(0, 1): 2.0, (1, 0): 3.0, (1, 2): 4.0, (2, 2): 5.0}
DATA = Data(
    edge_index=torch.tensor(list(EDGES)).T,
    edge_weight=torch.tensor(list(EDGES.values())),
    num_nodes=3,
)


def listed(data):
    pairs = map(tuple, data.adjacency.edge_index().T.tolist())
    return sorted(zip(pairs, data.edge_weight.tolist(), strict=True))


def test_only_missing_reverses_are_added():
    before = compress(DATA)
    after = with_reverses(before)
    assert listed(after) == sorted((EDGES | {(2, 1): 4.0}).items())
    assert after.adjacency.edge_stats().symmetric and not before.adjacency.edge_stats().symmetric


def test_only_missing_loops_are_added():
    after = with_self_loops(compress(DATA))
    assert listed(after) == sorted((EDGES | {(0, 0): 1.0, (1, 1): 1.0}).items())
    assert after.adjacency.edge_stats().loops == 3
