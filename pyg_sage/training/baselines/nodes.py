"""Nodes' labels from label propagation, and from boosted trees on their neighbourhoods."""

import copy
from collections import deque
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pyg_sage.graph import CompressedData, Graph, sparse, transforms
from pyg_sage.graph.block import Block
from pyg_sage.nn.aggregate import neighbor_sum
from pyg_sage.training.baselines.boosting import best_scores, boosted_scores, capped
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model import features, scaling
from pyg_sage.training.model.graphs import checksum
from pyg_sage.training.model.targets import Classes, Numbers
from pyg_sage.training.tasks.labels import Labels

SPREAD = "label propagation"
MEANS, LABELS = "boosting with neighbours' means", "boosting with neighbours' labels"

_MAX_ROWS = 50_000  # Of each part. A larger one is sampled.
_MAX_COLUMNS = 48  # A wider `x` is reduced to that many.
_FEW_COLUMNS = 16  # With up to this many, there is time for more summaries of them.
_MAX_HOPS = 20
_PROPAGATION_WORK = 1e10  # Channels gathered over edges, in all.
_DECAYS = (0.1, 0.5, 0.8, 0.95)  # Of a label's weight with each hop. Validation picks one.

#: The latest results, since runs and calls often share their data and their split.
_recent: deque[tuple[object, dict[str, dict[str, float]]]] = deque(maxlen=16)


def node_baselines(
    data: CompressedData, labels: Labels, metric: Metric
) -> dict[str, dict[str, float]]:
    """Each baseline's scores, with edges followed both ways."""
    parts = labels.train, labels.valid, labels.test
    key = checksum(data, [labels.y, *parts]), [len(p) for p in parts], labels.target, metric
    found = next((scores for other, scores in _recent if other == key), None)
    if found is None:
        _recent.append((key, found := _baselines(data, labels, metric)))
    return copy.deepcopy(found)


def _baselines(data: CompressedData, labels: Labels, metric: Metric) -> dict[str, dict[str, float]]:
    data = transforms.with_reverses(data)
    graph, weight = data.adjacency.cpu(), data.get("edge_weight")
    weight = None if weight is None or (weight < 0).any() else weight.cpu()
    found = {SPREAD: propagated(graph, labels, metric, weight)}
    rows, listed = sampled(labels)
    whole = Block(graph, weight)
    near, known = whole.into(rows), _known(labels, graph.num_dst)
    others = _without_loops(near, rows)
    sums = _sum(known, others)
    columns = [near.graph.ptr.diff().float()[:, None]]
    of_labels = [_means(sums, labels), sums[:, -1:]]
    if "x" in data:
        x = reduced(data.x, labels)
        columns += [x[rows], _mean(x, near)]
        if x.size(1) <= _FEW_COLUMNS:
            columns.append(_mean(_mean(x, whole).nan_to_num_(), near))
            # How a node differs from those whose labels it sees, which trees cannot work out.
            labelled = torch.zeros(len(x), 1).index_fill_(0, labels.train, 1)
            of_labels.append(x[rows] - _sum(x * labelled, others) / _sum(labelled, others))
        found[MEANS] = boosted(torch.cat(columns, 1), listed, metric)
    found[LABELS] = boosted(torch.cat(columns + of_labels, 1), listed, metric)
    return found


def sampled(labels: Labels) -> tuple[Tensor, Labels]:
    """The rows that a baseline reads, and their labels, numbered as they are listed."""
    parts = [capped(part, _MAX_ROWS) for part in (labels.train, labels.valid, labels.test)]
    rows = torch.cat(parts)
    train, valid, test = torch.arange(len(rows)).split([len(part) for part in parts])
    return rows, replace(labels, y=labels.y[rows], train=train, valid=valid, test=test)


def boosted(columns: Tensor, labels: Labels, metric: Metric) -> dict[str, float]:
    """The scores of boosted trees on a dense matrix with a row for each of the `sampled` rows."""
    columns, train = columns.cpu(), labels.train
    parts = {part: (columns[nodes], labels.y[nodes]) for part, nodes in _held_out(labels).items()}
    return boosted_scores(columns[train], labels.y[train], parts, labels.target, metric)


def propagated(
    graph: Graph, labels: Labels, metric: Metric, weight: Tensor | None = None
) -> dict[str, float]:
    """The scores of label propagation (Zhou et al. 2004). Nodes beyond `labels.y` have no label.

    A node gets the mean of the training labels, weighted by Σ_k decay^k (D^-½ A D^-½)^k.
    """
    whole, parts = Block(graph.cpu(), weight), _held_out(labels)
    asked, belief = torch.cat(list(parts.values())), _known(labels, graph.num_dst)
    usual = belief.sum(0, keepdim=True) / len(labels.train)
    degree = _sum(torch.ones(graph.num_dst, 1), whole)
    scale = degree.masked_fill(degree == 0, 1).rsqrt()
    hops = int(_PROPAGATION_WORK / (belief.size(1) * (graph.num_edges + graph.num_dst)))
    hops = max(2, min(hops, _MAX_HOPS))
    # A node that no label reaches gets the usual one.
    totals = [1e-20 * usual.double().repeat(len(asked), 1) for _ in _DECAYS]
    for hop in range(hops):
        if hop < hops - 1:
            belief = _sum(belief.mul_(scale), whole).mul_(scale)
            arrived = belief[asked]
        else:
            arrived = _sum(belief.mul_(scale), whole.into(asked)).mul_(scale[asked])
        for total, decay in zip(totals, _DECAYS, strict=True):
            total += decay**hop * arrived
        if not graph.num_edges:
            break
    tried = [_means(total, labels) for total in totals]
    if isinstance(labels.target, Numbers):
        tried = [labels.target.scored(mean) for mean in tried]
    elif isinstance(labels.target, Classes):
        # Large classes tend to swamp small ones, so their sizes are also divided out.
        sizes = _means(usual, labels).clamp(min=1e-9)
        tried += [mean / sizes**power for mean in tried for power in (0.5, 1)]
        tried = [mean.clamp(min=1e-12).log().log_softmax(1) for mean in tried]
    else:
        tried = [mean.logit(1e-6) for mean in tried]
    return best_scores(tried, {part: labels.y[nodes] for part, nodes in parts.items()}, metric)


def _held_out(labels: Labels) -> dict[str, Tensor]:
    parts = {"valid": labels.valid, "test": labels.test}
    return {part: capped(nodes, _MAX_ROWS) for part, nodes in parts.items() if len(nodes)}


def _known(labels: Labels, num_nodes: int) -> Tensor:
    """The encoded training labels, and then columns that mark where there is one."""
    rows = labels.target.inputs(labels.y[labels.train])
    if isinstance(labels.target, Classes):
        rows = torch.cat([rows, torch.ones(len(rows), 1)], 1)
    return torch.zeros(num_nodes, rows.size(1)).index_copy_(0, labels.train, rows)


def _means(sums: Tensor, labels: Labels) -> Tensor:
    """From sums of the rows of `_known`; NaN where those hold no label."""
    return (sums[:, : labels.target.width] / sums[:, labels.target.width :]).float()


def _without_loops(near: Block, rows: Tensor) -> Block:
    """The edges into `rows`, with a weight of 0 where a node would see its own label."""
    weight = (near.graph.src != near.spread(rows)).float()
    return Block(near.graph, weight if near.weight is None else weight * near.weight)


def _sum(x: Tensor, block: Block) -> Tensor:
    return neighbor_sum(x, block, block.weight)


def _mean(x: Tensor, block: Block) -> Tensor:
    return _sum(x, block) / _sum(torch.ones(len(x), 1), block)


def reduced(x: Tensor, labels: Labels | None = None) -> Tensor:
    """`x`, scaled and dense. A wide one gives its principal components and most telling columns."""
    name = "mixed" if features.is_sparse(x) else "robust"
    sample = torch.from_numpy(features.sample_rows(x))
    moments = scaling.fitted(features.rows_at(x, sample), name)

    def scaled(rows: Tensor) -> Tensor:
        return scaling.scaled(rows, name, moments).cpu()

    if x.size(1) <= _MAX_COLUMNS:
        return scaled(x)
    from sklearn.utils.extmath import randomized_svd

    def matrix(nodes: Tensor) -> np.ndarray:
        rows = scaled(features.rows_at(x, nodes))
        return features.scipy_csr(rows) if sparse.is_csr(rows) else rows.numpy()

    count = _MAX_COLUMNS * 2 // 3 if labels else _MAX_COLUMNS
    axes = torch.from_numpy(randomized_svd(matrix(sample), count, n_iter=3, random_state=0)[2].T)
    projection, step = axes.float(), len(sample)
    if labels:
        train = capped(labels.train, len(sample))
        rows, encoded = matrix(train), labels.target.encode(labels.y[train])
        y = (encoded - encoded.nanmean(0)).nan_to_num().numpy()
        telling = ((rows.T @ y) ** 2).sum(1) / ((rows * rows).sum(0) + 1e-30)
        picks = torch.zeros(x.size(1), _MAX_COLUMNS - count)
        picks[np.argsort(-telling)[: picks.size(1)], torch.arange(picks.size(1))] = 1
        projection = torch.cat([projection, picks], 1)
    runs = (sparse.take_rows(x, start, start + step) for start in range(0, len(x), step))
    return torch.cat([scaled(run) @ projection for run in runs])
