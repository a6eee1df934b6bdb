import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_sage.kernels.cpu.random import alias_table, permutation_slice, uniforms


def splitmix(z):
    z %= 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
    return z ^ z >> 31


def test_uniforms_are_splitmix64():
    golden, key, rows = 0x9E3779B97F4A7C15, 2**61 + 12345, [0, 7, 2**40]
    assert splitmix(golden) == 0xE220A8397B1DCDAF  # The generator's first output for seed 0.
    states = [splitmix(splitmix(key) + row * golden) for row in rows]
    expected = [[(splitmix(s + j * golden) >> 11) / 2**53 for j in range(2, 5)] for s in states]
    assert uniforms(key, torch.tensor(rows), 2, 5).tolist() == expected


@pytest.mark.parametrize("n", [1, 2, 5, 64, 1000, 4097])
def test_slices_make_up_a_permutation(n):
    parts = [permutation_slice(3, n, start, start + 300) for start in range(0, n, 300)]
    assert sorted(np.concatenate(parts)) == list(range(n))


def test_a_huge_permutation_looks_random():
    values = permutation_slice(3, 10**10, 0, 20_000) / 10**10
    assert np.abs(np.histogram(values, 10, (0, 1))[0] - 2_000).max() < 200
    assert abs(np.corrcoef(values[1:], values[:-1])[0, 1]) < 0.03


@given(st.lists(st.sampled_from([0, 0.1, 1, 3, 1e-9, 1e9]), min_size=1, max_size=30).filter(any))
def test_alias_tables_hold_their_weights(weights):
    weight = torch.tensor(weights, dtype=torch.float64)
    keep, alias, _ = alias_table(weight, len(weight), "cpu")
    keep = keep.clamp(0, 1)
    chance = keep.index_add(0, alias, 1 - keep) / len(weight)
    torch.testing.assert_close(chance, weight / weight.sum(), atol=1e-12, rtol=0)
    assert not chance[weight == 0].any()
