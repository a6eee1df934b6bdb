import pytest
import torch
from torch.testing import assert_close

from pyg_sage.kernels.cpu.matmul import add_weight_gradient


@pytest.mark.parametrize("rows", [5, 3072, 3074])
def test_threads_split_the_rows_of_a_weights_gradient(rows, set_threads):
    set_threads(3)
    grad, a = torch.randn(rows, 3).double(), torch.randn(rows, 7).double()
    total = add_weight_gradient(None, grad, a)
    assert_close(total, grad.T @ a)
    assert_close(add_weight_gradient(total, grad, a), 2 * grad.T @ a)
