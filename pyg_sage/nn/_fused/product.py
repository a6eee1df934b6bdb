"""Everything that enters W, from one relation or from several, as one matrix product."""

from typing import Any

import torch
from torch import Tensor

from pyg_sage.graph.sparse import is_csr, take_rows
from pyg_sage.kernels.cpu import epilogue
from pyg_sage.nn._fused.autograd import kernels_for
from pyg_sage.nn._fused.dense import dense, sparse_product
from pyg_sage.nn.aggregate import NeighborSum, side_by_side, unfilled_sum


class Product:
    """Collects the terms of `Σ parts[k] @ matrices[k].T + Σ weight_sums[k] ⊗ q_biases[k] + add`."""

    def __init__(self, rows: int) -> None:
        self.rows = rows
        self.parts: list[NeighborSum | Tensor] = []
        self.matrices: list[Tensor] = []
        self.weight_sums: list[Tensor] = []
        self.q_biases: list[Tensor] = []
        self.add: Tensor | None = None

    def multiply(self, part: NeighborSum | Tensor, matrix: Tensor) -> None:
        self.parts.append(part)
        self.matrices.append(matrix)

    def plus(self, term: Tensor) -> None:
        self.add = term if self.add is None else self.add + term

    def evaluate(self, x: Tensor, root_weight: Tensor, w_bias: Tensor, *last_steps: Any) -> Tensor:
        """Adds the term of the destinations, the first rows of `x`, and takes `dense`'s steps."""
        rows, weight_sum, q_bias = self.rows, None, None
        if len(self.q_biases) == 1:  # The last pass has room for one.
            weight_sum, q_bias = self.weight_sums[0], self.q_biases[0]
        elif self.q_biases:
            self.multiply(torch.stack(self.weight_sums, 1), torch.stack(self.q_biases, 1))
        if is_csr(x):
            x = take_rows(x, 0, rows) if x.is_cpu else x  # A GPU would be awaited.
            self.plus(take_rows(sparse_product(x, root_weight), 0, rows))
            if not self.parts:
                self.multiply(root_weight.new_zeros(rows, 1), root_weight[:, :1])
        else:
            self.multiply(x, root_weight)
        matrix = self.matrices[0] if len(self.matrices) == 1 else torch.cat(self.matrices, 1)
        terms: dict[str, Any] = {"add": self.add, "weight_sum": weight_sum, "q_bias": q_bias}
        return joined_dense(self.parts, rows, matrix, w_bias, *last_steps, **terms)


def joined_dense(parts: list[Any], rows: int, *arguments: Any, **terms: Any) -> Tensor:
    """`dense(side_by_side(parts, rows), ...)`. On the CPU, one sum is taken within the product."""
    first, last = parts[0], parts[-1]
    if (
        len(parts) == 2
        and type(first) is NeighborSum
        and type(last) is not NeighborSum
        and first.x.dtype == last.dtype == torch.float32
        and kernels_for(first.x, "epilogue") is epilogue
    ):
        a, terms["sums"] = unfilled_sum(first, last)
    else:
        a = side_by_side(parts, rows)
    return dense(a, *arguments, **terms)
