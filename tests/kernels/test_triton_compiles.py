import os
import subprocess
import sys
from pathlib import Path

import pytest

import pyg_sage

pytest.importorskip("triton")

# Compiling needs a process in which Triton was not imported as an interpreter. The launchers run as
# they would on a card, so that Triton derives each signature from their real arguments.
COMPILE = """
import sys
from types import ModuleType
from unittest.mock import Mock

import torch
import triton
from triton.backends.compiler import GPUTarget

sys.modules["pyg_sage"] = package = ModuleType("pyg_sage")  # Spares importing PyG.
package.__path__ = [sys.argv[1]]
from pyg_sage.kernels.cuda import aggregate as sums
from pyg_sage.kernels.cuda import epilogue, fold
from pyg_sage.kernels.cuda import neighbors, random, relabel, search


def compile_only(function, grid, *args, **options):
    compiled = function.warmup(*args, **options, grid=grid)
    assert compiled.asm["cubin"] and f"sm_{capability}" in compiled.asm["ptx"]
    assert function is search.find_kernel or "arith.shrsi" not in compiled.asm["ttir"]
    print(compiled.name, capability)


random.launch = sums.launch = epilogue.launch = fold.launch = compile_only
ids, key = torch.arange(4), 2**61 + 1
for capability in 80, 90:
    driver = Mock()
    driver.get_current_device.return_value = capability
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    triton.runtime.driver.set_active(driver)
    random.uniforms(key, ids, 0, 1)
    search.find(ids, ids.int(), ids, ids)
    for fanout, replace in (15, False), (1, False), (128, True):
        neighbors.Edges(ids, ids.int(), None).draw(ids, fanout, replace, key, 0, None)
    for merge in False, True:
        table = relabel.RowTable(4)
        table.start(ids, merge)
        table.add(None, neighbors.Hop(ids.int(), ids, ids, ids[1]))
    for width, dtype, full in (256, torch.bfloat16, True), (47, torch.float32, False):
        x, biases = torch.ones(3, width, dtype=dtype), torch.ones(3, width)
        matrix, vector = (x, torch.ones(3)) if full else (None, None)
        steps = epilogue.Steps(full, full, full / 2, key)
        inputs = x, torch.ones(width, width, dtype=dtype), matrix, vector, biases
        epilogue.forward(inputs, steps, True)
        epilogue.backward(x, x, inputs, steps, (False,) * 3)
        edges = ids, ids.int(), vector, vector
        out = sums.gather_sum(edges, x, width, dtype, appended=matrix)
        x, w = torch.ones(width, 100), torch.ones(width, width + 100)
        sums.gather_beside(edges[:3], x, x, not full, dtype)
        folded = fold.forward(x, biases[0], w, biases[0], biases[0] if full else None)
        fold.backward(x, biases[0], w, *folded)
        x = torch.ones(3, width)
        sums.scatter_sum(edges, out, x.shape, full)
"""


def test_kernels_compile_for_sm_80_and_sm_90(tmp_path):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", COMPILE, str(Path(pyg_sage.__file__).parent)]
    result = subprocess.run(command, env=env, capture_output=True, text=True, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert len(result.stdout.splitlines()) == 50
