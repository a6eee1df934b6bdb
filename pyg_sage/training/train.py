"""The trainer's entry points."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any, Literal, TypeGuard

from torch import Tensor
from torch.nn import Module
from torch_geometric.data import Data, HeteroData
from torch_geometric.data.data import BaseData

from pyg_sage.datasets.links import LinkData
from pyg_sage.training.engine.repeat import Choice, repeat
from pyg_sage.training.metrics import Metric
from pyg_sage.training.model.graphs import compress
from pyg_sage.training.model.model import Model
from pyg_sage.training.model.start import Start
from pyg_sage.training.model.typed.graph import is_typed
from pyg_sage.training.problems import (
    EdgeProblem,
    LinkProblem,
    NodeProblem,
    Problem,
    TypedEdgeProblem,
    TypedLinkProblem,
    TypedNodeProblem,
)
from pyg_sage.training.problems.graph_lists import is_several, merged
from pyg_sage.training.problems.link_splits import from_pyg
from pyg_sage.training.report import Report
from pyg_sage.training.settings import Execution

type Graphs = Data | HeteroData | Sequence[Data | HeteroData] | Mapping[str, Any]
type Linked = Data | HeteroData | LinkData | Sequence[Data | HeteroData]

_DEFAULT_EXECUTION = Execution()


def train_nodes(
    data: Graphs | Callable[[int], Graphs],
    settings: Choice = None,
    *,
    task: Literal["classification", "regression"] | None = None,
    node_type: str | None = None,
    inductive: bool = False,
    network: Callable[[int, int], Module] | None = None,
    init: Model | None = None,
    init_ids: Any = None,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains models of nodes' classes or numbers, and scores each at its best validation epoch.

    Args:
        data: A graph with `y`: [N] classes from 0, [N, C] labels of 0 and 1, or [N] or [N, K]
            numbers with NaN for a gap. `x`, `edge_weight`, `edge_attr`, `time`, `edge_time`,
            `train_mask`, `val_mask` and `test_mask` are used where present. Without masks, each run
            splits the labelled nodes 60/20/20, or by their times. It may also be a `HeteroData`; a
            list of graphs, which is split graph by graph; a dict of such lists by "train", "valid"
            and "test"; or a function from a run's seed to any of these.
        settings: None picks them from the graph, and a dict changes those. Given several, the
            first run tries each, and the best by validation score serves all runs.
        task: By default, labels that are not whole numbers are a regression.
        node_type: The labelled type, where several have `y`.
        inductive: Whether to train without the validation and test nodes and their edges, and to
            validate without the test nodes.
        network: A function from the input's width and the output's to a module of your own, which
            is called as `module(x, edge_index)`.
        init: A model to fine-tune. It gets a new head if the labels are of another kind.
        init_ids: Matches this graph's nodes to those of `init`, as `ids` does in `Model.predict`.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: "accuracy", "micro_f1", "macro_f1", "roc_auc" or "average_precision"; for numbers
            "rmse", "mae" or "r2"; or a `Metric`. The default follows from the labels.
        execution: The device, progress, checkpoints and a callback.

    Returns:
        Each run's model and scores, and the scores of simple baselines.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Settings
        >>> report = train_nodes(cora(), Settings(hidden=32, epochs=20))
        >>> report.metric, report.test[0] > 0.6
        ('accuracy', True)
    """
    if not isinstance(inductive, bool):
        raise ValueError(f"inductive must be True or False, not {inductive!r:.60}")
    fixed = cache(lambda: compress(data))

    def problem(seed: int, _: bool) -> Problem:
        given, parts, split = data(seed) if _is_function(data) else data, None, ""
        if is_several(given):
            given, parts, split = merged(given, seed, task)
        if node_type is not None and not isinstance(given, HeteroData):
            raise ValueError("node_type is for a HeteroData")
        if is_typed(given):
            out: Problem = TypedNodeProblem(given, node_type, seed, task, parts or inductive)
        else:
            graph = fixed() if given is data else compress(given)
            out = NodeProblem(given, graph, seed, task, parts or inductive)
        # Each of several graphs is served alone, where the state of their union would not apply.
        out.wants_state = not (split or inductive or network)
        out.split = f"{split}; {out.split}" if split else out.split
        return out

    start = Start(init, init_ids, network)
    return repeat(problem, settings, runs, first_seed, metric, execution, start)


def train_links(
    data: Linked | Callable[[int], Linked],
    settings: Choice = None,
    *,
    edge_type: str | tuple[str, ...] | None = None,
    split: Sequence[Any] | None = None,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    refit: bool | Data | HeteroData | None = None,
    init: Model | None = None,
    init_ids: Any = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains embeddings that predict links, and stops on held-out ones.

    Args:
        data: A `Data` or a `HeteroData`, of which each run holds out some links; a `LinkData`, as
            from `split_edges`; the three graphs of PyG's `RandomLinkSplit`; or a function from a
            run's seed to any of these. `data.side` marks users 0 and items 1, as `two_sided` does.
            With `edge_time` or `time`, each link is predicted from what came before it.
        settings: None picks them from the graph. Given several, validation chooses.
        edge_type: The relation to predict, where a `HeteroData` has several.
        split: For a whole graph, the fractions for training, validation and test. With times, it
            may be the two times at which validation and the test begin. The default has no test.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: "recall@K", "ndcg@K" or "map@K" among all candidates; "roc_auc",
            "average_precision", "hits@K" or "mrr" against the split's negatives; or a `Metric`.
            The default is Recall@20 for users and items, and otherwise ROC-AUC.
        refit: Whether to train again once validation has chosen, with the validation pairs too.
            Given a graph, such as the one that was split, the model is trained again on that, after
            the test. By default, a model with id embeddings is refitted if there is no test
            and `data` is a whole graph.
        init, init_ids, execution: As in `train_nodes`.

    Returns:
        Each run's model and scores, and the scores of simple baselines.

    Example:
        >>> from pyg_sage.datasets import cora, split_edges
        >>> from pyg_sage.training import Settings
        >>> report = train_links(split_edges(cora()), Settings(hidden=32, epochs=1))
        >>> report.metric, report.test[0] > 0.6
        ('roc_auc', True)
    """
    if not isinstance(refit, bool | Data | HeteroData | None):
        raise ValueError(f"refit must be True, False, None or a graph, not {refit!r:.60}")

    def posed(given: Any, seed: int, find_sides: bool) -> Problem:
        kind = edge_type
        if isinstance(given, list | tuple):
            given, kind = from_pyg(given, edge_type)
        if isinstance(given, LinkData) and split is not None:
            raise ValueError("split would be ignored: data is split already")
        if _takes_types(given.data if isinstance(given, LinkData) else given, kind):
            return TypedLinkProblem(given, seed, refit, find_sides, split, kind)
        return LinkProblem(given, seed, refit, find_sides, split)

    fixed = cache(lambda find_sides: posed(data, 0, find_sides))

    def problem(seed: int, by_default: bool) -> Problem:
        if isinstance(data, LinkData | list | tuple):
            return fixed(by_default)
        return posed(data(seed) if _is_function(data) else data, seed, by_default)

    return repeat(problem, settings, runs, first_seed, metric, execution, Start(init, init_ids))


def train_edges(
    data: Data | HeteroData,
    pairs: Tensor,
    labels: Tensor,
    settings: Choice = None,
    *,
    edge_type: str | tuple[str, ...] | None = None,
    time: Tensor | None = None,
    split: Sequence[float] | Sequence[Tensor] = (0.7, 0.1, 0.2),
    task: Literal["classification", "regression"] | None = None,
    init: Model | None = None,
    init_ids: Any = None,
    runs: int = 1,
    first_seed: int = 0,
    metric: str | Metric | None = None,
    execution: Execution = _DEFAULT_EXECUTION,
) -> Report:
    """Trains models of a class or a number on pairs of nodes. `Model.score` then predicts it.

    The labels of other pairs are inputs. A pair's own label, or its reverse's, never is.

    Args:
        data: A `Data` or a `HeteroData`, with or without `x`. The pairs may be its edges.
        pairs: [2, P] sources and destinations, each by its own type's ids.
        labels: [P] integer classes from 0, or floating-point numbers.
        settings: None picks them from the graph. Given several, validation chooses.
        edge_type: The pairs' relation, where a `HeteroData` has several. It need have no edges.
        time: [P]. The split is then by time, and each part is predicted from what came before it.
        split: The fractions for training, validation and test, or three masks or lists of pairs'
            positions.
        task: Overrules what the labels' type suggests, as for ratings that are integers.
        runs: The number of runs.
        first_seed: The first run's seed, from which the others count up.
        metric: For numbers "rmse" (the default), "mae" or "r2"; for classes those of
            `train_nodes`; or a `Metric`.
        init, init_ids, execution: As in `train_nodes`.

    Returns:
        Each run's model and scores, and the scores of two baselines.

    Example:
        >>> from pyg_sage.datasets import cora
        >>> from pyg_sage.training import Settings
        >>> data = cora()
        >>> pairs, topic = data.edge_index, data.y[data.edge_index[1]]
        >>> settings = Settings(hidden=16, epochs=2)
        >>> train_edges(data, pairs, topic, settings).model.score(data, pairs[:, :5]).shape
        torch.Size([5, 7])
    """

    def problem(seed: int, _: bool) -> Problem:
        if _takes_types(data, edge_type):
            return TypedEdgeProblem(data, pairs, labels, time, split, task, seed, edge_type)
        return EdgeProblem(data, pairs, labels, time, split, task, seed)

    return repeat(problem, settings, runs, first_seed, metric, execution, Start(init, init_ids))


def _takes_types(data: object, edge_type: object) -> bool:
    if edge_type is not None and not isinstance(data, HeteroData):
        raise ValueError("edge_type is for a HeteroData")
    return is_typed(data)


def _is_function(data: object) -> TypeGuard[Callable[[int], Any]]:
    return callable(data) and not isinstance(data, BaseData)  # PyG's graphs are callable too.
