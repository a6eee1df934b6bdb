"""Seeded, learnable random graphs with the sizes of OGB's datasets.

Nodes have log-normal degrees and belong to hidden communities, which hold most of their edges. A
node's features are its community's centre under heavy noise, and its class is usually its
community's, so a model that averages over neighbours does far better than one that does not.
In "products" only a few nodes' features tell their community, so that many nodes have no such
neighbour: there the depth and the fan-outs matter.
"""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch_geometric.data import Data

from pyg_sage.graph.pair_keys import Keys, distinct, pack, unpack


@dataclass(frozen=True)
class Shape:
    """A dataset's size at scale 1, and how its synthetic stand-in is wired."""

    nodes: int
    pairs: int  #: Undirected edges.
    features: int
    valid: int  #: Validation nodes, or held-out edges where there are no classes.
    test: int
    classes: int = 0
    community: int = 0  #: Nodes in a community, where there are no classes to serve as such.
    spread: float = 1.0  #: Standard deviation of the logarithm of the degree.
    inside: float = 0.7  #: Fraction of edges drawn within a community.
    signal: float = 0.15  #: Standard deviation of the centres; the noise has 1.
    weighted: bool = False
    telling: float = 1.0  #: Fraction of nodes whose features hold their centre, and not only noise.


SHAPES = {
    "products": Shape(
        2_449_029,
        61_859_140,
        100,
        39_323,
        2_213_091,
        classes=47,
        spread=1.186,
        signal=4.0,
        telling=0.03,
    ),
    "arxiv": Shape(169_343, 1_166_243, 128, 29_799, 48_603, classes=40),
    "collab": Shape(
        235_868, 1_285_465, 128, 60_084, 46_329, community=50, inside=0.9, signal=0.5, weighted=True
    ),
    "citation2": Shape(
        2_927_963, 30_561_187, 128, 86_596, 86_596, community=200, inside=0.9, signal=0.5
    ),
}
_MIN_NODES = 200
_MAX_SCALE = 100
_LABEL_NOISE = 0.1
_CHUNK = 1 << 16


def synthetic_graph(name: str, scale: float = 1.0, seed: int = 0) -> Data:
    """A synthetic graph of the size of OGB's "products", "arxiv", "collab" or "citation2".

    `edge_index` is int64: distinct pairs in random order, then their reverses, and no self-loops.
    `x` is float32. "products" and "arxiv" have `y` and `train_mask`, `val_mask` and `test_mask`,
    with training nodes that lean to high degree; "collab" has a whole-number `edge_weight`.

    `scale` multiplies the numbers of nodes and edges. A graph has at least 200 nodes, and its mean
    degree is at most half a community, so the very smallest are sparser than the original.

    Example:
        >>> synthetic_graph("arxiv", scale=0.01, seed=1).x.shape
        torch.Size([1693, 128])
    """
    if name not in SHAPES:
        raise ValueError(f"unknown synthetic graph {name!r}: choose from {', '.join(SHAPES)}")
    check_scale(scale)
    shape, rng = SHAPES[name], np.random.default_rng(seed)
    n = max(round(shape.nodes * scale), _MIN_NODES)
    communities = shape.classes or max(n // shape.community, 4)
    num_pairs = min(round(shape.pairs * n / shape.nodes), n * n // (4 * communities))

    community = rng.permutation(n) % communities
    log_degree = shape.spread * rng.standard_normal(n)
    keys = _draw_pairs(rng, community, np.exp(log_degree), num_pairs, shape.inside)
    data = Data(edge_index=unpack(keys, reverses=True))
    del keys
    data.x = torch.from_numpy(_features(rng, community, shape))
    if shape.weighted:
        data.edge_weight = torch.from_numpy(rng.geometric(0.7, num_pairs)).float().repeat(2)
    if shape.classes:
        stray = rng.random(n) < _LABEL_NOISE
        data.y = torch.from_numpy(np.where(stray, rng.integers(shape.classes, size=n), community))
        rank = torch.empty(n, dtype=torch.int64)
        rank[np.argsort(1.5 * rng.standard_normal(n) - log_degree)] = torch.arange(n)
        test_from = n - round(shape.test * n / shape.nodes)
        valid_from = test_from - round(shape.valid * n / shape.nodes)
        data.train_mask, data.test_mask = rank < valid_from, rank >= test_from
        data.val_mask = ~(data.train_mask | data.test_mask)
    return data


def check_scale(scale: float) -> None:
    """Raises ValueError unless `scale` is above 0, and small enough for node ids to fit 32 bits."""
    if not 0 < scale <= _MAX_SCALE:
        raise ValueError(f"scale must be above 0 and at most {_MAX_SCALE}, not {scale}")


def _draw_pairs(
    rng: np.random.Generator,
    community: NDArray[np.int64],
    weight: NDArray[np.float64],
    count: int,
    inside: float,
) -> Keys:
    """`count` distinct undirected pairs in random order, each end drawn by `weight`."""
    # A node gets slots in proportion to its weight, and a community's slots lie together.
    slots = np.ceil(weight * (2 * count / weight.sum()) - 0.5).astype(np.int64).clip(min=1)
    order = np.argsort(community, kind="stable").astype(np.int32)
    owner = np.repeat(order, slots[order])
    size = np.bincount(community, slots).astype(np.int64)
    start = size.cumsum() - size

    keys = np.empty(0, np.int64)
    while len(keys) < count:
        filled, found, keys = len(keys), keys, np.empty(count + count // 20 + 16, np.int64)
        keys[:filled] = found
        while draws := min(max(_CHUNK, 16 * len(size)), len(keys) - filled):
            counts = rng.multinomial(draws, size / len(owner))
            first, span = np.repeat(start, counts), np.repeat(size, counts)
            src = owner.take(first + (rng.random(draws) * span).astype(np.int64))
            near, place = rng.random(draws, np.float32) < inside, rng.random(draws)
            slot = first * near + (place * np.where(near, span, len(owner))).astype(np.int64)
            dst = owner.take(slot)
            new = pack(src, dst, undirected=True)[src != dst]
            keys[filled : filled + len(new)] = new
            filled += len(new)
        keys = distinct(keys)
    rng.shuffle(keys)
    return keys[:count]


def _features(
    rng: np.random.Generator, community: NDArray[np.int64], shape: Shape
) -> NDArray[np.float32]:
    centres = rng.standard_normal((community.max() + 1, shape.features), np.float32) * shape.signal
    x = np.empty((len(community), shape.features), np.float32)
    rows, tells = _CHUNK // shape.features, rng.spawn(1)[0].random((len(x), 1)) < shape.telling
    for lo in range(0, len(x), rows):
        rng.standard_normal(dtype=np.float32, out=x[lo : lo + rows])
        x[lo : lo + rows] += centres[community[lo : lo + rows]] * tells[lo : lo + rows]
    return x
