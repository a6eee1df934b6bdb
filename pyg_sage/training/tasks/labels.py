"""A graph's labels and their split, checked before any training."""

import re
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_sage.datasets.splits import random_split
from pyg_sage.graph.attributes import node_ids
from pyg_sage.training.model.targets import Classes, MultiLabel, Numbers, Target

_PARTS = {"train": "train|training", "val": "val|valid|validation|dev", "test": "test|testing"}
_FORMS = "mask|masks|idx|index|indices|id|ids|node|nodes|set"
#: Words that suggest a split only in the name of a mask or of a list of ids.
_HINTS = (
    "(train|valid|test|eval|hold|held|split|fold|partition|(un)?label+ed|(un)?seen).*|.*masks?"
    "|(tr|trn|va|val|vl|vld|dev|te|ts|tst)(idx|ids?|set)?|cv|kfold|oos|subset"
)
_FOR_AMOUNTS = "For amounts, pass task='regression'"
_FEW = 0.3
_MAX_OBVIOUS_CLASSES = 10
_NOISE = 2.0  # In the square root of a count, whose standard deviation is 0.5.


@dataclass(frozen=True, eq=False)
class Labels:
    """`y` as its target takes it, and the ids of each part's nodes."""

    y: Tensor
    train: Tensor
    valid: Tensor
    test: Tensor
    target: Target
    split: str  #: Says where the parts came from.
    read: tuple[str, ...]  #: The attributes that they were read from.
    notes: tuple[str, ...]  #: How `y` was read, where it could have been meant otherwise.

    @property
    def are_few(self) -> bool:
        """Whether most nodes are not trained on."""
        return len(self.train) < _FEW * len(self.y)

    def known(self) -> Tensor:
        """`y` on the training nodes. Elsewhere it is -1, or NaN for numbers."""
        return self.target.unknown(len(self.y)).index_copy_(0, self.train, self.y[self.train])

    @classmethod
    def of(cls, data: Data, num_nodes: int, seed: int = 0, task: str | None = None) -> "Labels":
        """Reads `y`, the split and, if present, `num_classes`.

        Without a split, the labelled nodes are split 60/20/20 by the seed: those with a class from
        0 up, or with a number that is not NaN. Without validation nodes, a fifth of the training
        nodes is set aside. Unlabelled test nodes are not scored.
        """
        y = _read_y(data, num_nodes)
        (train, valid, test), names = _given_split(data, num_nodes)
        given = [part for part in (train, valid, test) if part is not None]
        regression = is_regression(data, y[torch.cat(given)] if given else y, task)
        cells = y.reshape(num_nodes, -1)
        labelled = ~cells.isnan().all(1) if regression else (cells >= 0).all(1)
        classes = torch.where(labelled, 0 if regression or y.dim() == 2 else y.long(), -1)
        split, notes = ", ".join(names), []
        if regression and train is not None:
            notes += _unlabelled(y[train[~labelled[train]]], f"the {len(train):,} training nodes")
            train = train[labelled[train]]
        if regression and valid is not None:
            notes += _unlabelled(y[valid[~labelled[valid]]], f"the {len(valid):,} validation nodes")
            valid = valid[labelled[valid]]
        if train is None:
            if not regression:
                _check_negative_labels(data, y)
            train, valid, test = (m.nonzero()[:, 0] for m in random_split(classes, seed=seed))
            split = f"random 60/20/20 of the {int(labelled.sum()):,} labelled nodes"
            notes += _unlabelled(y[~labelled], f"the {num_nodes:,} nodes")
        if len(train) == 0:
            raise ValueError("the training set is empty")
        if valid is None:
            held = random_split(classes[train], (0.8, 0.2, 0.0), seed)[1]
            train, valid = train[~held], train[held]
            split += ", and a random fifth of the training nodes to validate"
        if len(valid) == 0:
            raise ValueError("the validation set is empty: too few nodes have labels")
        test = train[:0] if test is None else test
        notes += _unlabelled(y[test[~labelled[test]]], f"the {len(test):,} test nodes")
        test = test[labelled[test]]
        split += f" ({len(train):,} / {len(valid):,} / {len(test):,} nodes)"

        used = torch.cat([train, valid, test])
        if len(twice := (used.bincount() > 1).nonzero()):
            raise ValueError(f"node {int(twice[0])} is in more than one of {', '.join(names)}")
        if regression:
            y, read = y.double(), ("y", *names)
            target, doubts = _numbers(y, train, used)
        else:
            read = "y", "num_classes", *names
            if y.dim() == 2:
                y, (target, doubts) = y.float(), _several_labels(y, used)
            else:
                y, (target, doubts) = classes, _classes(data, y, train, used, task is not None)
        return cls(y, train, valid, test, target, split, read, (*notes, *doubts))


def is_regression(data: Data, y: Tensor, task: str | None) -> bool:
    """Unless told, whether some of these labels are not whole numbers."""
    if task not in (None, "classification", "regression"):
        raise ValueError(f"task must be 'classification' or 'regression', not {task!r}")
    if task is None and y.is_floating_point() and "num_classes" not in data:
        return bool((y.frac().abs() > 0).any())
    return task == "regression"


def _numbers(y: Tensor, train: Tensor, used: Tensor) -> tuple[Target, list[str]]:
    """The target, and any note on it; likewise in the next two."""
    cells, notes = y.reshape(len(y), -1), []
    _refuse(used, y, cells[used].isinf().any(1), "numbers must be finite, or NaN for no label")
    for index, column in enumerate(cells[train].t()):
        name, values = "y" if y.dim() == 1 else f"y[:, {index}]", column[~column.isnan()].unique()
        if len(values) < 2:
            raise ValueError(f"{name} needs two different values among the training nodes")
        if values[0] == -1 and values[1] >= 0 and len(values) > _MAX_OBVIOUS_CLASSES:
            notes.append(f"In {name}, -1 is taken as a number. NaN marks a missing one.")
    return Numbers.of(y[train]), notes


def _several_labels(y: Tensor, used: Tensor) -> tuple[Target, list[str]]:
    wrong = ((y[used] != 0) & (y[used] != 1)).any(1)
    _refuse(used, y, wrong, f"labels must be 0 or 1. {_FOR_AMOUNTS}")
    note = (
        f"No node has more than one of y's {y.size(1)} labels, yet each is learnt as a yes or no "
        "of its own. For one class a node, pass y.argmax(1), with -1 for no label."
    )
    return MultiLabel(y.size(1)), [note] * bool(y[used].sum(1).max() == 1)


def _classes(
    data: Data, y: Tensor, train: Tensor, used: Tensor, declared: bool
) -> tuple[Target, list[str]]:
    target = Classes(_num_classes(data, y, used, declared))
    if len(y[train].unique()) < 2:
        raise ValueError(f"every training node has class {int(y[train[0]])}: it takes two")
    return target, [] if declared or "num_classes" in data else _doubts(y[used].long().bincount())


def _read_y(data: Data, num_nodes: int) -> Tensor:
    if data.y is None:
        raise ValueError("data has no y: use train_links to train without labels")
    try:
        y = torch.as_tensor(data.y).detach().cpu()
    except (TypeError, ValueError):
        raise ValueError("y must hold numbers: number its classes from 0") from None
    if y.dim() not in (1, 2) or len(y) != num_nodes:
        raise ValueError(f"y must be [{num_nodes}] or [{num_nodes}, labels], not {list(y.shape)}")
    return y[:, 0] if y.dim() == 2 and y.size(1) == 1 else y


def _given_split(data: Data, num_nodes: int) -> tuple[list[Tensor | None], list[str]]:
    """Each part's nodes, from `train_mask`, `val_idx`, `idx_test` or the like; and those names."""
    keys = sorted(data.keys(), reverse=True)
    parts: list[Tensor | None] = []
    names = []
    for words in _PARTS.values():
        pattern = f"({words})(_?({_FORMS}))*|({_FORMS}|is)_({words})"
        found = [key for key in keys if re.fullmatch(pattern, key, re.IGNORECASE)]
        nodes = [node_ids(data[key], num_nodes, key).unique() for key in found]
        if not all(torch.equal(other, nodes[0]) for other in nodes[1:]):
            raise ValueError(f"{' and '.join(found)} name different nodes: keep one")
        parts.append(nodes[0] if nodes else None)
        names += found
    pattern = f"(^|_)({'|'.join(_PARTS.values())}|splits?|folds?)(_|\\d|$)"
    for key in keys if any(part is None for part in parts) else ():
        named = key not in names and re.search(pattern, key, re.IGNORECASE)
        if named or (not names and _suggests_split(key, data[key])):
            raise ValueError(
                f"data.{key} looks like a split, in a form that the trainer cannot read: give "
                "train_mask, val_mask and test_mask, or remove it"
            )
    if parts[0] is None and names:
        raise ValueError(f"data has {names[0]}, but no train_mask")
    return parts, names


def _suggests_split(key: str, value: object) -> bool:
    """Whether these are masks or ids under a name such as `tr_idx`, or the names of the parts."""
    words = re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", key)
    hinted = any(re.fullmatch(_HINTS, word.lower()) for word in words)
    if isinstance(value, np.ndarray) and value.dtype.kind in "OSU":
        value = value.ravel().tolist()
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        return hinted or {"train", "test"} <= {str(name).lower() for name in value}
    if isinstance(value, Tensor | np.ndarray):
        return hinted and value.ndim > 0 and bool((value * 1 % 1 == 0).all())
    return hinted and isinstance(value, list | tuple | range | set | dict)


def _unlabelled(y: Tensor, among: str) -> list[str]:
    """A note on the nodes that have these labels, if there are any."""
    if len(y) == 0:
        return []
    marks = " or ".join(sorted({f"{v:g}" for v in y[~(y >= 0)].unique()[:3].tolist()}))
    return [f"{len(y):,} of {among} have y = {marks}, and are taken as unlabelled."]


def _check_negative_labels(data: Data, y: Tensor) -> None:
    """With no split to say which nodes count, a negative label may be a class or a gap."""
    values = y[~y.isnan()].unique()
    if "num_classes" in data or len(values) == 0 or values[0] >= 0:
        return
    if values[0] != -1 or values[-1] <= 1:
        raise ValueError(
            f"y runs from {values[0]:g} to {values[-1]:g}. If a negative value means no label, set "
            "data.num_classes or give train_mask; if it is a class, number the classes from 0. "
            + _FOR_AMOUNTS
        )


def _num_classes(data: Data, y: Tensor, used: Tensor, declared: bool) -> int:
    """Checks that the labels of the used nodes are classes, and not numbers such as prices."""
    values = y[used].double()
    wrong = ~(values >= 0) | (values != values.round()) | values.isinf()
    _refuse(used, y, wrong, f"classes are integers from 0. {_FOR_AMOUNTS}")
    if "num_classes" in data:
        count = int(data.num_classes)
        _refuse(used, y, values >= count, f"num_classes is {count}")
        return count
    distinct, low, high = len(values.unique()), int(values.min()), int(values.max())
    scattered = low > 1 or distinct < 0.5 * high or distinct > len(used) / 4
    many = distinct > _MAX_OBVIOUS_CLASSES
    like_amounts = high > max(_MAX_OBVIOUS_CLASSES, 4 * distinct) or (
        many and (scattered or y.is_floating_point() or _bell(values.long().bincount()))
    )
    if high >= len(y) or (like_amounts and not declared):
        raise ValueError(
            f"y has {distinct:,} different values, and node {int(used[values.argmax()])} has the "
            f"label {high}: these look like amounts. If so, pass task='regression'. If they are "
            "classes, number them from 0 and pass task='classification'"
        )
    return high + 1


def _thins_out(sizes: Tensor) -> bool:
    """Whether the classes' sizes, in order, have one peak and a thin tail, as counts' do."""
    roots, peak = sizes.double().sqrt(), int(sizes.argmax())
    slopes = roots[: peak + 1], roots[peak:].flip(0)
    smooth = all((slope.cummax(0).values - slope).max() < _NOISE for slope in slopes)
    return smooth and bool(roots[peak] > 2 * roots[-1] + _NOISE)


def _bell(sizes: Tensor) -> bool:
    """Whether they thin out on both sides of a broad peak. Classes sorted by size do on one."""
    broad = (sizes >= sizes.max() / 2).sum() >= 3
    return bool(broad) and _thins_out(sizes) and _thins_out(sizes.flip(0))


def _doubts(sizes: Tensor) -> list[str]:
    """A note if classes of these sizes may be amounts, which is not likely enough to refuse."""
    present = int(sizes.count_nonzero())
    if present >= 5 and _thins_out(sizes):
        doubt = "they thin out as counts do"
    elif present < len(sizes):
        doubt = f"only {present:,} of them occur"
    else:
        return []
    return [
        f"y is taken as {len(sizes):,} classes in no order, though {doubt}. {_FOR_AMOUNTS}; "
        "task='classification' confirms that they are classes."
    ]


def _refuse(nodes: Tensor, y: Tensor, wrong: Tensor, rule: str) -> None:
    if wrong.any():
        node = int(nodes[wrong][0])
        raise ValueError(f"node {node} has the label {y[node].tolist()}, but {rule}")
