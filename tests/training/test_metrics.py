import pytest
import torch
from sklearn import metrics

from pyg_sage.training.metrics import LINK_METRICS, NODE_METRICS, hits_at, resolve

GENERATOR = torch.Generator().manual_seed(0)


def test_link_metrics_match_scikit_learn_with_ties():
    pos, neg = (torch.randint(k, 9, (60,), generator=GENERATOR).float() for k in (3, 0))
    truth, scores = [1] * 60 + [0] * 60, torch.cat([pos, neg])
    for name in "roc_auc", "average_precision":
        expected = getattr(metrics, f"{name}_score")(truth, scores)
        assert resolve(name, LINK_METRICS).score(pos, neg) == pytest.approx(expected)


def test_hits():
    pos, neg = torch.tensor([5.0, 3.0, 2.5, 1.0]), torch.tensor([4.0, 2.5, 0.0])
    assert [hits_at(k).score(pos, neg) for k in (1, 2, 3)] == [0.25, 0.5, 1.0]


def test_node_metrics_match_scikit_learn():
    logits, y = torch.randn(80, 3, generator=GENERATOR), torch.arange(80) % 3
    many = (torch.rand(80, 3, generator=GENERATOR) < 0.3).float()
    for name, truth, expected in [
        ("accuracy", y, metrics.accuracy_score(y, logits.argmax(1))),
        ("roc_auc", y, metrics.roc_auc_score(y, logits.softmax(1), multi_class="ovr")),
        ("roc_auc", many, metrics.roc_auc_score(many, logits)),
        ("macro_f1", y, metrics.f1_score(y, logits.argmax(1), average="macro")),
        ("micro_f1", y, metrics.f1_score(y, logits.argmax(1), average="micro")),
        ("macro_f1", many, metrics.f1_score(many, logits > 0, average="macro")),
        ("average_precision", many, metrics.average_precision_score(many, logits)),
        ("average_precision", y, metrics.average_precision_score(y, logits.softmax(1))),
        ("micro_f1", many, metrics.f1_score(many, logits > 0, average="micro")),
    ]:
        assert resolve(name, NODE_METRICS).score(logits, truth) == pytest.approx(expected)


def test_of_two_classes_class_1_is_the_positive_one():
    logits, y = torch.randn(80, 2, generator=GENERATOR), (torch.arange(80) % 9 == 0).long()
    for name in "roc_auc", "average_precision":
        expected = getattr(metrics, f"{name}_score")(y, logits.softmax(1)[:, 1])
        assert resolve(name, NODE_METRICS).score(logits, y) == pytest.approx(expected)
