"""The matrix products of one of our steps, and next to nothing else."""

from itertools import accumulate

import torch
from torch import Tensor

from experiments.benchmarks.cases import Case
from experiments.benchmarks.sides import pyg_sage
from experiments.benchmarks.sides.base import Job
from pyg_sage.kernels.cpu import epilogue


def _mm(a: Tensor, weight: Tensor, grad: Tensor, needs_a: bool) -> Job:
    z, grad_weight, grad_a = map(torch.empty_like, (grad, weight, a))
    return lambda: (
        torch.mm(a, weight.t(), out=z),
        torch.mm(grad.t(), a, out=grad_weight),
        torch.mm(grad, weight, out=grad_a) if needs_a else None,
    )


def _ours(a: Tensor, weight: Tensor, grad: Tensor, needs_a: bool) -> Job:
    """The layer's kernels, which cannot leave out their last pass. Half the gradient is zero."""
    inputs, steps = (a, weight, None, None, a.new_zeros(3, len(weight))), epilogue.Steps(relu=True)

    def run() -> tuple[Tensor | None, ...]:
        z = epilogue.forward(inputs, steps, True)[1]
        assert z is not None
        grad_a, grad_weight, *_ = epilogue.backward(grad, z, inputs, steps, (needs_a, True, False))
        return z, grad_weight, grad_a

    return run


class Runner(pyg_sage.Runner):
    def step(self, case: Case) -> Job:
        """The fewest that a step needs: [destinations, 2 × in] by [2 × in, out] in each layer,
        the weight's gradient and, after the first layer, the input's."""
        rows = list(accumulate(self.sample(case)().num_sampled_nodes))[-2::-1]
        products, layers = _mm if case.form == "torch.mm" else _ours, list[Job]()
        for count, conv in zip(rows, self.model(case).convs, strict=True):
            width, out = 2 * conv.in_channels, conv.out_channels
            factors = torch.randn(count, width), torch.randn(out, width), torch.randn(count, out)
            layers.append(products(*factors, needs_a=bool(layers)))
        return lambda: [layer() for layer in layers]
