"""What a device can run and hold. Importing this module does not import Triton."""

import os
import shutil
import warnings
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from subprocess import CalledProcessError

import torch

from pyg_sage.kernels import switched_on
from pyg_sage.kernels.check import Group, compare

_SWITCHED_ON = switched_on("PYG_SAGE_TRITON")


@cache
def runs_triton(device: torch.device, group: Group) -> bool:
    """Whether these Triton kernels serve on this device. The first call tries them out."""
    if not (_SWITCHED_ON and _can_start(device)):
        return False
    try:
        compare(group, device)
    except Exception as error:  # Triton, its compilers and the driver share no narrower class.
        instead = "the CPU samples" if group == "sampling" else "torch operations take their place"
        warnings.warn(
            f"The Triton kernels for {group} failed their check on {device}, so {instead}. "
            f"PYG_SAGE_TRITON=0 turns all of them off. {type(error).__name__}: {error}",
            stacklevel=2,
        )
        return False
    return True


@cache
def _can_start(device: torch.device) -> bool:
    """Whether Triton can compile for this device. Warns if it is installed but cannot start."""
    if device.type != "cuda" or find_spec("triton") is None:
        return False
    if torch.cuda.get_device_capability(device) < (8, 0):
        return False
    try:
        if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
            raise FileNotFoundError("no C compiler was found")
        import_module("triton").runtime.driver.active.get_current_target()  # Builds a C module.
    except (AssertionError, ImportError, OSError, RuntimeError, CalledProcessError) as error:
        warnings.warn(
            "Triton cannot start, so the CPU samples and slower operations run the model. It needs "
            f"a C compiler, Python's headers (python3-dev) and libcuda.so.1: {error}",
            stacklevel=2,
        )
        return False
    return True


def free_bytes(device: torch.device) -> int:
    """What this process may still allocate on a CUDA device, torch's own cache included."""
    free, total = torch.cuda.mem_get_info(device)
    allowed = int(torch.cuda.get_per_process_memory_fraction(device) * total)
    reachable = min(free + torch.cuda.memory_reserved(device), allowed)
    return max(0, reachable - torch.cuda.memory_allocated(device))
