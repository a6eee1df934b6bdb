"""Node features that may be a sparse CSR matrix, such as bags of words."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.csr import check_row_pointers


def is_csr(x: Tensor) -> bool:
    return x.layout == torch.sparse_csr


def parts(x: Tensor) -> tuple[Tensor, ...]:
    """The row pointers, columns and values of a CSR matrix; a dense tensor is its own one part."""
    return (x.crow_indices(), x.col_indices(), x.values()) if is_csr(x) else (x,)


def csr(ptr: Tensor, column: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    """A CSR matrix of these parts, on their device, with no copy and no check."""
    return torch.sparse_csr_tensor(
        ptr, column, values, tuple(shape), device=values.device, check_invariants=False
    )


def from_scipy(matrix: Any) -> Tensor:
    """A SciPy CSR matrix as torch's, with int64 indices."""
    ptr, column, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        return csr(ptr.long(), column.long(), values, matrix.shape)


def with_values(x: Tensor, values: Tensor) -> Tensor:
    """The CSR matrix `x` with other values in the same places."""
    return csr(x.crow_indices(), x.col_indices(), values, x.shape)


def per_entry(x: Tensor, per_row: Tensor) -> Tensor:
    """Repeats one value a row for each of that row's entries in the CSR matrix `x`."""
    return per_row.repeat_interleave(x.crow_indices().diff(), output_size=len(x.values()))


def take_rows(x: Tensor, start: int, stop: int) -> Tensor:
    """`x[start:stop]`, for CSR too."""
    if start == 0 and stop >= x.size(0):
        return x
    if not is_csr(x):
        return x[start:stop]
    ptr, column, values = parts(x)
    ptr = ptr[start : stop + 1]
    first, last = ptr[[0, -1]].tolist()
    return csr(ptr - first, column[first:last], values[first:last], (len(ptr) - 1, *x.shape[1:]))


def to_dense(x: Tensor) -> Tensor:
    """`x.to_dense()` that leaves no trace in an exported graph when `x` is dense already."""
    return x if x.layout == torch.strided else x.to_dense()


def dense_or_csr(x: Tensor) -> Tensor:
    """`x`, with any other sparse layout converted to CSR."""
    return x if x.layout in (torch.strided, torch.sparse_csr) else x.to_sparse_csr()


def check_rows(x: Tensor, name: str) -> None:
    """Raises ValueError unless the rows of the CSR matrix `x` can be read within its arrays."""
    ptr, column, values = parts(x)
    if len(column) != len(values):
        raise ValueError(f"{name} has {len(column)} indices but {len(values)} values")
    check_row_pointers(ptr, x.size(0), len(column), name)
