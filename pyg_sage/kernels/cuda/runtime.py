"""What the Triton kernels share. Importing this module imports Triton.

Loops whose length is known only at run time are `while` loops, which Triton's interpreter runs
under every NumPy. Sizes that change from batch to batch are never specialised on, so that no
kernel compiles twice.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def mix64(z: tl.tensor) -> tl.tensor:
    """`runtime.mix64`, for uint64."""
    z = (z ^ (z >> 30)) * 0xBF58476D1CE4E5B9
    z = (z ^ (z >> 27)) * 0x94D049BB133111EB
    return z ^ (z >> 31)


def power_of_2(n: int) -> int:
    """The least power of two that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def launch(
    function: triton.JITFunction, grid: tuple[int, ...], *args: object, **options: int
) -> None:
    """Starts a kernel on the current stream of its first argument's device, and does not wait."""
    assert isinstance(args[0], Tensor)
    if all(grid):
        with torch.cuda.device_of(args[0]):
            function[grid](*args, enable_fp_fusion=True, **options)


def contiguous(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.contiguous()
