"""Link splits of the synthetic graphs, in the shape of the real datasets' splits."""

import numpy as np
import torch
from torch import Tensor

from pyg_sage.datasets.links import LinkData, Pairs
from pyg_sage.datasets.synthetic import SHAPES, synthetic_graph
from pyg_sage.graph.pair_keys import Keys, distinct, nth_absent, pack, unlinked_pairs

_SHARED_NEGATIVES = 100_000
_MIN_SHARED_NEGATIVES = 1_000  # Hits@50 against a few dozen negatives would always be 1.
_NEGATIVES_A_POSITIVE = 1_000
_MIN_POSITIVES = 50


def synthetic_links(name: str, scale: float) -> LinkData:
    """Splits "collab" with shared negatives, or "citation2" with 1,000 destinations a positive."""
    shape, rng = SHAPES[name], np.random.default_rng(1)
    data = synthetic_graph(name, scale)
    n, count = data.num_nodes, data.num_edges // 2
    pairs = data.edge_index[:, :count]  # Distinct, in random order; the other half is reverses.
    pairs = torch.where(pairs.sum(0) % 2 == 0, pairs, pairs.flip(0))  # Either end is the source.
    sizes = [max(count * size // shape.pairs, _MIN_POSITIVES) for size in (shape.valid, shape.test)]
    *held_out, train = pairs.split([*sizes, count - sum(sizes)], dim=1)

    if name == "collab":
        linked = distinct(pack(pairs[0].numpy(), pairs[1].numpy(), undirected=True))
        size = max(_SHARED_NEGATIVES * n // shape.nodes, _MIN_SHARED_NEGATIVES)
        negatives = torch.from_numpy(unlinked_pairs(rng, linked, n, 2 * size)).split(size, dim=1)
        valid, test = (Pairs(pos, neg) for pos, neg in zip(held_out, negatives, strict=True))
        data.edge_weight = data.edge_weight[sum(sizes) : count].repeat(2)
    else:
        linked = distinct(pack(*data.edge_index.numpy()))
        valid, test = (Pairs(pos, neg_dst=_negatives(rng, linked, n, pos[0])) for pos in held_out)
    del linked, data.edge_index
    data.edge_index = torch.cat([train, train.flip(0)], dim=1)
    return LinkData(data, valid, test, train)


def _negatives(rng: np.random.Generator, linked: Keys, num_nodes: int, sources: Tensor) -> Tensor:
    """For each source, other nodes that it is not linked to."""
    nodes = sources.numpy()
    bounds = linked.searchsorted(np.stack([nodes, nodes + 1], axis=1) << 32)
    out = np.empty((len(nodes), _NEGATIVES_A_POSITIVE), np.int64)
    for row, node, (lo, hi) in zip(out, nodes, bounds, strict=True):
        taken = np.sort(np.append(linked[lo:hi] - (node << 32), node))
        free = max(num_nodes - len(taken), 1)
        row[:] = nth_absent(taken, rng.integers(free, size=len(row))) % num_nodes
    return torch.from_numpy(out)
