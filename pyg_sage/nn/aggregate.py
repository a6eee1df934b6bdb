"""Differentiable sums and maxima over a block's neighbours, with no edges × channels tensor."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_sage.graph.block import Block
from pyg_sage.graph.sparse import take_rows
from pyg_sage.kernels.cpu import aggregate as cpu
from pyg_sage.kernels.cpu.epilogue import Sums
from pyg_sage.kernels.pool import empty
from pyg_sage.nn._fused.autograd import (
    differentiable_gradients,
    kernels_for,
    needs_definition,
    suits_cpu_kernels,
    widened,
)


def neighbor_sum(
    x: Tensor,
    block: Block,
    weight: Tensor | None,
    scale: Tensor | None = None,
    beside: Tensor | None = None,
) -> Tensor:
    """Row i is `scale[i] * Σ_j weight_ji * x_j`, followed by row i of `beside`.

    `beside` may be `x` itself, with more rows than the block has destinations. `scale` gets no
    gradient.
    """
    graph, dtype, kernels = block.graph, x.dtype, kernels_for(x, "aggregate")
    learned = weight is not None and weight.requires_grad  # Only the CPU has a kernel for that.
    if kernels is cpu or (kernels is not None and not learned):
        own = beside is x
        if kernels is cpu:
            x, beside = widened(x), None if own else widened(beside)
            dtype = x.dtype
        elif beside is not None and torch.is_autocast_enabled(x.device.type):
            dtype = torch.get_autocast_dtype(x.device.type)  # A matrix product comes next.
        beside = None if own else beside
        return _Sum.apply(x, weight, scale, beside, block, own, dtype, kernels, True)
    if x.is_cpu and x.dtype.itemsize < 4:  # Sums of many 16-bit terms lose their small ones.
        x, weight = x.float(), None if weight is None else weight.float()
    if weight is not None:
        x = x.to(weight.dtype)
    small = graph.num_edges < 2**31
    src, ptr = (graph.src, graph.ptr.int()) if small else (graph.src.long(), graph.ptr)
    out = F.embedding_bag(
        src, x, ptr, mode="sum", per_sample_weights=weight, include_last_offset=True
    )
    if scale is not None:
        out = out * scale[:, None].to(out.dtype)
    if beside is None:
        return out if torch.is_autocast_enabled(x.device.type) else out.to(dtype)
    return torch.cat([out.to(beside.dtype), beside[: len(out)]], 1)


class NeighborSum(NamedTuple):
    """The arguments of a `neighbor_sum` that is yet to be taken."""

    x: Tensor
    block: Block
    weight: Tensor | None
    scale: Tensor | None


def unfilled_sum(part: NeighborSum, beside: Tensor) -> tuple[Tensor, Sums]:
    """A `neighbor_sum` for the CPU's kernels with its gradient alone, and what is to fill it."""
    (x, block, weight, scale), own = part, beside is part.x
    out = _Sum.apply(x, weight, scale, None if own else beside, block, own, x.dtype, cpu, False)
    return out, ((block.graph.ptr, block.graph.src, weight, scale), x, beside)


def side_by_side(parts: Sequence[Any], rows: int) -> Tensor:
    """`NeighborSum`s and the first `rows` rows of matrices, as the columns of one matrix."""
    first, last = parts[0], parts[-1]
    if len(parts) == 1:
        return neighbor_sum(*first) if type(first) is NeighborSum else take_rows(first, 0, rows)
    if len(parts) == 2 and type(first) is NeighborSum and type(last) is not NeighborSum:
        return neighbor_sum(*first, beside=last)
    parts = [p if type(p) is NeighborSum else (p, None, None, None) for p in parts]
    if kernels_for(parts[-1][0], "aggregate") is cpu:
        parts = [(widened(x), *others) for x, *others in parts]
    dtype = parts[-1][0].dtype
    if all(suits_cpu_kernels(x) and x.dtype == dtype for x, *_ in parts):
        tensors = [tensor for x, _, *factors in parts for tensor in (x, *factors)]
        return _SideBySide.apply(rows, [part[1] for part in parts], *tensors)
    columns = [take_rows(p[0], 0, rows) if p[1] is None else neighbor_sum(*p) for p in parts]
    dtype = parts[0][0].dtype
    if torch.is_autocast_enabled(device := columns[0].device.type):
        dtype = torch.get_autocast_dtype(device)  # A matrix product comes next.
    return torch.cat([column.to(dtype) for column in columns], 1)


def neighbor_max(x: Tensor, block: Block, weight: Tensor | None) -> Tensor:
    """Row i is the largest `weight_ji * x_j` by channel, or 0 without neighbours."""
    if x.is_cpu and kernels_for(x, "aggregate") is cpu:
        return _Max.apply(widened(x), weight, block)
    return scatter_messages(x, weight, block, "amax")


def exact_dtype(dtype: torch.dtype) -> torch.dtype:
    return torch.float64 if dtype == torch.float64 else torch.float32


def edge_factors(block: Block, mean: bool, dtype: torch.dtype) -> tuple[Tensor | None, ...]:
    """The `weight` and the `scale` with which `neighbor_sum` gives the block's sum or mean."""
    if block.weight is None:
        if not mean:
            return None, None
        return None, block.graph.ptr.diff().to(exact_dtype(dtype)).clamp_(min=1).reciprocal_()
    weight = block.weight.to(exact_dtype(dtype))
    if mean:  # A tiny total has no reciprocal.
        total = block.row_sums(weight.abs())
        weight = weight / block.spread(total.masked_fill(total == 0, 1))
    return weight, None


def messages(x: Tensor, weight: Tensor | None, block: Block) -> Tensor:
    """Each edge's weighted message, in the block's order."""
    out = x.index_select(0, block.graph.src)
    return out if weight is None else out * weight[:, None].to(out.dtype)


def scatter_messages(x: Tensor, weight: Tensor | None, block: Block, reduce: str) -> Tensor:
    """The reduction of the messages in torch operations, which have every derivative."""
    sent = messages(x, weight, block)
    index = block.graph.dst()[:, None].expand_as(sent)
    out = sent.new_zeros(block.graph.num_dst, x.size(1))
    return out.scatter_reduce(0, index, sent, reduce, include_self=False)


class _Sum(torch.autograd.Function):
    """With `own`, the first rows of `x` stand beside the sums, and `x` gets a single gradient."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        x, weight, scale, beside, block, own, dtype, kernels, fills = arguments
        ctx.block, ctx.own, ctx.kernels = block, own, kernels
        ctx.save_for_backward(x, weight, scale, beside)
        edges, beside = (block.graph.ptr, block.graph.src, weight, scale), x if own else beside
        if not fills:
            return empty(block.graph.num_dst, x.size(1) + beside.size(1), dtype=dtype)
        return kernels.gather_sum(edges, x, x.size(1), dtype, appended=beside)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        state = ctx.block, ctx.own, ctx.kernels
        found = sum_gradients(grad, ctx.saved_tensors, ctx.needs_input_grad[:4], *state)
        return *found, None, None, None, None, None


class _SideBySide(torch.autograd.Function):
    """Takes `x`, `weight` and `scale` for each block. Without a block, `x` is copied."""

    @staticmethod
    def forward(ctx: Any, rows: int, blocks: list[Block | None], *tensors: Any) -> Tensor:
        ctx.blocks = blocks
        ctx.save_for_backward(*tensors)
        total, column = sum(x.size(1) for x in tensors[::3]), 0
        buffer = empty(rows + 1, total, dtype=tensors[0].dtype)
        values = buffer.numpy()
        for k, block in enumerate(blocks):
            x, weight, scale = tensors[3 * k : 3 * k + 3]
            if block is None:
                buffer[:rows, column : column + x.size(1)] = x[:rows]
            else:
                edges = block.graph.ptr, block.graph.src, weight, scale
                cpu.gather_into(cpu.from_column(values, column), edges, x, x.size(1))
            column += x.size(1)
        return buffer[:rows]

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        tensors, found = ctx.saved_tensors, list[Tensor | None]()
        grads = grad.split_with_sizes([x.size(1) for x in tensors[::3]], 1)
        summed: dict[int, Any] = {}  # The gradient that each `x` has from an earlier block.
        for k, block in enumerate(ctx.blocks):
            x, weight, scale = tensors[3 * k : 3 * k + 3]
            needs = ctx.needs_input_grad[3 * k + 2 : 3 * k + 5]
            total: Any = None if needs_definition(grad) or needs[1] else summed.get(id(x))
            if not any(needs):
                found += None, None, None
            elif block is None and total is None:
                found += _pad_rows(grads[k], len(x)), None, None
            elif block is None:
                total[: len(grad)] += grads[k]
                found += None, None, None
            elif total is not None and block.graph.num_edges <= len(x):  # Less than a pass over x.
                cpu.scatter_into(total, (block.graph.ptr, block.graph.src, weight, scale), grads[k])
                found += None, None, None
            else:
                inputs = (x, weight, scale, None), (*needs, False)
                found += sum_gradients(grads[k], *inputs, block, False, cpu)[:3]
                summed[id(x)] = found[-3]
        return None, None, *found


def sum_gradients(
    grad: Tensor, saved: Sequence[Any], needs: Sequence[bool], block: Block, own: bool, kernels: Any
) -> list[Tensor | None]:
    """The gradients of `_Sum` for `x`, `weight`, `scale` and `beside`."""
    x, weight, scale, beside = saved
    graph, width = block.graph, x.size(1)
    if needs_definition(grad):

        def definition(x: Tensor, weight: Any, scale: Any, beside: Any) -> Tensor:
            out = scatter_messages(x, weight, block, "sum")
            out = out if scale is None else out * scale[:, None]
            beside = x if own else beside
            return out if beside is None else torch.cat([out, beside[: len(out)]], 1)

        return differentiable_gradients(definition, saved, grad)

    needs_x, needs_weight, _, needs_beside = needs
    grad = grad.contiguous()
    grad_x = grad_weight = grad_beside = None
    if needs_x and kernels.should_scatter(max(graph.num_edges, x.size(0)) * width):
        edges = graph.ptr, graph.src, weight, scale
        grad_x = kernels.scatter_sum(edges, grad, x.shape, own)
    elif needs_x:
        back = block.transposed
        factor = None if weight is None else back.arrange(weight)
        if scale is not None:
            scales = scale.index_select(0, back.src)
            factor = scales if factor is None else factor * scales
        added, wide = grad if own else None, torch.promote_types(x.dtype, torch.float32)
        ptr, unread = back.ptr, len(x) - back.num_dst
        if unread:  # Rows of x past the block's sources get zeros in the same pass.
            ptr = F.pad(ptr, (0, unread), value=graph.num_edges)
        grad_x = kernels.gather_sum((ptr, back.src, factor, None), grad, width, wide, added)
    if needs_weight:
        dots = cpu.edge_dots(graph.ptr, graph.src, grad, x)
        grad_weight = dots if scale is None else dots * block.spread(scale)
    if needs_beside:
        grad_beside = _pad_rows(grad[:, width:], len(beside))
    return [grad_x, grad_weight, None, grad_beside]


def _pad_rows(grad: Tensor, rows: int) -> Tensor:
    return grad if len(grad) == rows else F.pad(grad, (0, 0, 0, rows - len(grad)))


class _Max(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor | None, block: Block) -> Tensor:
        out, winner = cpu.gather_max((block.graph.ptr, block.graph.src, weight, None), x)
        ctx.block = block
        ctx.save_for_backward(x, weight, winner)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, winner = ctx.saved_tensors
        block, graph = ctx.block, ctx.block.graph
        if needs_definition(grad):
            found = differentiable_gradients(
                lambda x, weight: scatter_messages(x, weight, block, "amax"), (x, weight), grad
            )
            return *found, None
        return *cpu.gather_max_backward((graph.ptr, graph.src, weight, None), x, grad, winner), None
