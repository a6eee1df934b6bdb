"""Turns what users hold, such as NumPy arrays and pandas columns, into tensors."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


def as_numbers(values: Any, name: str) -> Tensor:
    """A tensor as it is, or a copy of other numbers. A pandas index plays no part."""
    if isinstance(values, Tensor):
        return values
    array = np.array(values, order="C")
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {array.dtype}")
    # torch has hardly any operation for unsigned integers.
    return torch.from_numpy(array.astype(np.int64) if array.dtype.kind == "u" else array)


def as_dates(values: Any) -> np.ndarray | None:
    """NumPy's or pandas' dates in microseconds, and in UTC if they have a zone; else None."""
    if isinstance(values, Tensor):
        return None
    values = values if hasattr(values, "dtype") else np.asarray(values)
    return np.asarray(values, dtype="M8[us]") if values.dtype.kind == "M" else None
