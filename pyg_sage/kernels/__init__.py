"""Arrays in, arrays out: Numba for the CPU, Triton for the GPU."""

import os


def switched_on(variable: str) -> bool:
    """Reads an environment variable that turns a feature off when it is 0."""
    value = os.environ.get(variable) or "1"
    if value not in ("0", "1"):
        raise ValueError(f"{variable} must be 0 or 1, not {value!r}")
    return value == "1"
