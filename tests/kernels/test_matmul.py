import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from pyg_sage.kernels.cpu.matmul import add_weight_gradient
from tests.commands import ENVIRONMENT


@pytest.mark.parametrize("rows", [5, 3072, 3074])
def test_threads_split_the_rows_of_a_weights_gradient(rows, set_threads):
    set_threads(3)
    grad, a = torch.randn(rows, 3).double(), torch.randn(rows, 7).double()
    total = add_weight_gradient(None, grad, a)
    assert_close(total, grad.T @ a)
    assert_close(add_weight_gradient(total, grad, a), 2 * grad.T @ a)


@pytest.mark.parametrize("setting", [{}, {"NUMBA_CPU_NAME": "generic"}, {"NUMBA_ENABLE_AVX": "0"}])
def test_products_are_left_to_torch_where_numba_compiles_without_avx2(setting):
    if torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        pytest.skip("needs AVX2")
    code = "import torch; from pyg_sage.kernels.cpu.matmul import suits_tiles\n"
    code += "print(suits_tiles(torch.ones(2000, 8), torch.ones(8, 8)))"
    env = ENVIRONMENT | {"ATEN_CPU_CAPABILITY": "avx2"} | setting
    found = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
    assert found.strip() == str(not setting)
