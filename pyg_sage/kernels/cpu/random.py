"""Counter-based random numbers: a draw depends on its key, row and number, and on nothing else."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pyg_sage.kernels.cpu.runtime import Array, array, inline, kernel, mix64
from pyg_sage.kernels.threads import parallel

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_FEISTEL_ROUNDS = 6


def new_key(generator: torch.Generator | None = None) -> int:
    """A key from torch's CPU generator. It stays an int64 when a counter is added to it."""
    return int(torch.randint(2**61, 2**62, (), generator=generator, device="cpu"))


@inline
def stream(key: int, row: int) -> np.uint64:
    """In a kernel: the state from which one row draws."""
    return mix64(mix64(np.uint64(key)) + np.uint64(row) * _GOLDEN)


@inline
def uniform(state: np.uint64, number: int) -> float:
    """In a kernel: a stream's draw of that number, one of 2^53 values in [0, 1)."""
    return np.int64(mix64(state + np.uint64(number) * _GOLDEN) >> np.uint64(11)) * 2.0**-53


@kernel
def _uniforms(lo: int, hi: int, key: int, rows: Array, start: int, out: Array) -> None:
    for i in range(lo, hi):
        state = stream(key, rows[i])
        for j in range(out.shape[1]):
            out[i, j] = uniform(state, start + j)


def uniforms(key: int, rows: Tensor, start: int, stop: int) -> Tensor:
    """Draws number `start` to `stop` of each row's stream, as float64 [rows, stop - start]."""
    out = np.empty((rows.numel(), stop - start))
    parallel(_uniforms, len(out), 4 * out.size, key, array(rows), start, out)
    return torch.from_numpy(out)


@kernel
def _permute(key: int, n: int, half_bits: int, index: Array) -> None:
    mask = (1 << half_bits) - 1
    for i in range(len(index)):
        value = index[i]
        while True:  # The network permutes a power of four; its cycle leads back below n.
            left, right = value >> half_bits, value & mask
            for step in range(_FEISTEL_ROUNDS):
                left, right = right, left ^ (np.int64(stream(key + step, right)) & mask)
            value = (left << half_bits) | right
            if value < n:
                break
        index[i] = value


def permutation_slice(key: int, n: int, start: int, stop: int) -> Array:
    """A slice of the key's permutation of `range(n)`, from a Feistel network, in O(slice)."""
    index = np.arange(start, min(stop, n), dtype=np.int64)
    _permute(key, n, (n.bit_length() + 1) // 2, index)
    return index


@kernel
def _pair_up(keep: Array, alias: Array, small: Array, large: Array) -> None:
    donor = 0
    for i in small:
        while True:
            alias[i] = large[donor]
            keep[large[donor]] -= 1.0 - keep[i]
            if keep[large[donor]] >= 1.0 or donor == len(large) - 1:
                break
            i = large[donor]  # It gave more than it could spare, so the next one tops it up.
            donor += 1


class AliasTable(NamedTuple):
    """Walker's table: slot i gives i with chance `keep[i]`, else `alias[i]`. Empty if uniform."""

    keep: Tensor
    alias: Tensor
    size: int

    def pick(self, chance: Tensor) -> Tensor:
        """Turns uniform numbers into draws, in O(1) each."""
        scaled = chance * self.size
        slot = scaled.long()
        if self.keep.numel() == 0:
            return slot
        return torch.where(scaled.frac_() < self.keep.take(slot), slot, self.alias.take(slot))


def alias_table(weight: Tensor | None, size: int, device: torch.device) -> AliasTable:
    """The table for `size` float64 weights on the CPU, or for equal chances."""
    keep = np.empty(0) if weight is None else array(weight / weight.mean())
    is_large = keep >= min(1.0, keep.max(initial=0))
    alias = np.arange(len(keep), dtype=np.int32)
    _pair_up(keep, alias, np.flatnonzero(~is_large), np.flatnonzero(is_large))
    return AliasTable(torch.from_numpy(keep).to(device), torch.from_numpy(alias).to(device), size)
