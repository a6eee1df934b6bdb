"""The matrix products of one of our steps, and nothing else."""

from itertools import accumulate

import torch
from torch import Tensor

from experiments.benchmarks.cases import Case
from experiments.benchmarks.sides import pyg_sage
from experiments.benchmarks.sides.base import Job
from pyg_sage.kernels.cpu.matmul import add_weight_gradient, project, row_runs


def _mm(a: Tensor, weight: Tensor, z: Tensor, grad_weight: Tensor, grad_a: Tensor | None) -> None:
    torch.mm(a, weight.t(), out=z)
    torch.mm(z.t(), a, out=grad_weight)
    if grad_a is not None:
        torch.mm(z, weight, out=grad_a)


def _onednn(
    a: Tensor, weight: Tensor, z: Tensor, grad_weight: Tensor, grad_a: Tensor | None
) -> None:
    """As our layer calls them: in runs of rows, by oneDNN where the processor has AVX-512."""
    back = weight.t().contiguous()
    for rows, run in row_runs(a, weight.numel()):
        project(run, weight, z[rows])
    for rows, run in row_runs(a, weight.numel()):
        add_weight_gradient(grad_weight, z[rows], run)
        if grad_a is not None:
            project(z[rows], back, grad_a[rows])


class Runner(pyg_sage.Runner):
    def step(self, case: Case) -> Job:
        """The fewest that a step needs: [destinations, 2 × in] by [2 × in, out] in each layer,
        the weight's gradient and, after the first layer, the input's."""
        rows = list(accumulate(self.sample(case)().num_sampled_nodes))[-2::-1]
        layers: list[tuple[Tensor, Tensor, Tensor, Tensor, Tensor | None]] = []
        for count, conv in zip(rows, self.model(case).convs, strict=True):
            width, out = 2 * conv.in_channels, conv.out_channels
            a, weight = torch.randn(count, width), torch.randn(out, width)
            grad_a = torch.empty_like(a) if layers else None
            layers.append((a, weight, torch.randn(count, out), torch.zeros_like(weight), grad_a))
        multiply = _mm if case.form == "torch.mm" else _onednn

        def run() -> None:
            for layer in layers:
                multiply(*layer)

        return run
