import pytest
import scipy.sparse
import torch

from pyg_sage.graph import sparse

DENSE = torch.tensor([[0.0, 1, 2], [0, 0, 0], [3, 0, 0], [0, 4, 5]])


def test_csr_helpers_agree_with_dense_operations():
    x = sparse.from_scipy(scipy.sparse.csr_array(DENSE.numpy()))
    sparse.check_rows(x, "x")
    assert torch.equal(sparse.csr(*sparse.parts(x), x.shape).to_dense(), DENSE)
    assert torch.equal(sparse.take_rows(x, 1, 3).to_dense(), DENSE[1:3])
    factor = torch.tensor([2.0, 3, 4, 5])
    scaled = sparse.with_values(x, x.values() * sparse.per_entry(x, factor))
    assert torch.equal(scaled.to_dense(), DENSE * factor[:, None])


@pytest.mark.parametrize("ptr", [[0, 9, 1], [1, 1, 1], [0, 1, 2], [0, 1]])
def test_bad_row_pointers_are_refused(ptr):
    x = sparse.csr(torch.tensor(ptr), torch.tensor([0]), torch.ones(1), (2, 1))
    with pytest.raises(ValueError, match="row pointers of x"):
        sparse.check_rows(x, "x")
