import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch_geometric.sampler import NegativeSampling

from pyg_sage import LinkNeighborLoader, link_bce_loss, link_softmax_loss
from tests.graphs import communities


@pytest.mark.parametrize("shape", [(5, 4), (3, 5, 4)])
def test_losses_match_torchs_own_pair_by_pair(shape):
    src, pos, neg = torch.randn(3, 4), torch.randn(3, 4), torch.randn(shape)
    mask = torch.tensor([[1, 0, 1, 1, 0], [1] * 5, [0] * 5], dtype=torch.bool)
    good = (src * pos).sum(1) / 0.3
    bad = [neg.expand(3, 5, 4)[p][mask[p]] @ src[p] / 0.3 for p in range(3)]
    bce = F.binary_cross_entropy_with_logits
    expected = (bce(good, torch.ones(3)) + bce(torch.cat(bad), torch.zeros(8))) / 2
    assert_close(link_bce_loss(src, pos, neg, 0.3, mask), expected)
    rows = [F.cross_entropy(torch.cat([good[p, None], bad[p]]), torch.tensor(0)) for p in range(3)]
    assert_close(link_softmax_loss(src, pos, neg, 0.3, mask), torch.stack(rows).mean())


def test_a_temperature_of_zero_is_refused():
    with pytest.raises(ValueError, match="temperature"):
        link_bce_loss(*torch.ones(3, 2, 2), temperature=0)


@pytest.mark.parametrize(("amount", "shared"), [(1, 0), (3, 0), (1, 5), (1, 16)])
def test_a_loaders_fields_go_straight_into_a_loss(amount, shared):
    negatives = NegativeSampling("triplet", amount)
    batch = next(
        iter(
            LinkNeighborLoader(
                communities(60), [2], batch_size=16, neg_sampling=negatives, shared_negatives=shared
            )
        )
    )
    src, pos, neg = (
        batch.x[i] for i in (batch.src_index, batch.dst_pos_index, batch.dst_neg_index)
    )
    each = neg.expand(16, -1, -1) if shared else neg.view(16, amount, -1)
    against = F.softplus((src[:, None] * each).sum(-1))[batch.neg_mask.view(16, -1)].mean()
    expected = (F.softplus(-(src * pos).sum(1)).mean() + against) / 2
    assert_close(link_bce_loss(src, pos, neg, 1.0, batch.neg_mask), expected)


@pytest.mark.parametrize("loss", [link_bce_loss, link_softmax_loss])
@pytest.mark.parametrize("count", [5, 6])
def test_a_matrix_of_negatives_is_shared_whatever_its_size(loss, count):
    src, pos, neg = torch.randn(6, 4), torch.randn(6, 4), torch.randn(count, 4)
    assert_close(loss(src, pos, neg), loss(src, pos, neg.expand(6, -1, -1)))


def test_a_vector_mask_means_one_negative_a_pair():
    (src, pos, neg), mask = torch.randn(3, 6, 4), torch.ones(6, dtype=torch.bool)
    assert_close(link_bce_loss(src, pos, neg, mask=mask), link_bce_loss(src, pos, neg[:, None]))
    with pytest.raises(ValueError, match=r"\[P\] mask"):
        link_bce_loss(src, pos, neg[:5], mask=mask[:5])
