"""Formulas that take several passes over each row, fused into one kernel each."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _from_dlpack
from torch.autograd import Function

from ... import _C
from ..._C import Linear
from ...layout.layout import FoldedTensorLayout as Layout
from .moves import lend, move, tracked
from .pooling import item_ranges, linear, plan_for

_CPU = torch.device("cpu")


def _run(name: str, operands: tuple[Tensor, ...], plan: _C.Plan, option: float) -> Tensor:
    capsules = tuple(map(lend, operands))
    return _from_dlpack(_C.per_row(name, capsules, plan, option, get_num_threads()))


def _apply(data: Tensor, name: str, plan: _C.Plan, option: float = 0) -> Tensor:
    if data.requires_grad and is_grad_enabled():
        return _tracked_formula(data, name, plan, option)
    return _run(name, (data,), plan, option)


class _Formula(Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, name: str, plan: _C.Plan, option: float) -> Tensor:
        ctx.formula = name, plan, option
        result = _run(name, (data,), plan, option)
        if name != "cumsum":
            ctx.save_for_backward(result if name.endswith("softmax") else data)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        name, plan, option = ctx.formula
        if name == "cumsum":
            result = _apply(grad, name, plan, not option)
        elif is_grad_enabled():
            saved = ctx.saved_tensors[0].as_subclass(Tensor)
            result = _differentiable_backward(name, saved, grad, plan, option)
        else:
            # It may be folded. Fetching it may run a checkpointed function, which needs dispatch.
            (saved,) = ctx.saved_tensors
            with torch._C.DisableTorchFunctionSubclass():
                result = _run(f"{name} backward", (saved, grad), plan, option)
        return result, None, None, None


_tracked_formula = tracked(_Formula)


def _differentiable_backward(
    name: str, saved: Tensor, grad: Tensor, plan: _C.Plan, option: float
) -> Tensor:
    """What the fused backward kernels compute, in steps that have derivatives themselves."""

    def total(leaves: Tensor, kind: Linear = Linear.SUM) -> Tensor:
        return linear(leaves, None, plan, kind)

    def spread(rows: Tensor) -> Tensor:
        return linear(rows, None, plan, Linear.SUM, backwards=True)

    ones = torch.ones_like(saved)
    # The padding of either operand may hold NaN.
    is_leaf = spread(total(ones)) > 0
    saved = saved.where(is_leaf, 0)
    if name == "softmax":
        grad = grad.where(is_leaf, 0)
        return saved * (grad - spread(total(grad * saved)))
    if name == "log_softmax":
        return grad.where(is_leaf, 0) - saved.exp() * spread(total(grad))
    if name == "logsumexp":
        return _apply(saved, "softmax", plan) * spread(grad)
    freedom = total(ones) - option
    divisor = freedom.clamp(min=0) * (_apply(saved, "std", plan, option) if name == "std" else 0.5)
    slope = grad.where(divisor != 0, 0) / divisor.where(divisor != 0, 1)
    return (saved - spread(total(saved, Linear.MEAN))) * spread(slope)


def _evaluate(data: Tensor, name: str, plan: _C.Plan, option: float) -> Tensor:
    if data.dtype is torch.bool:
        return _run(name, (data.view(torch.uint8),), plan, option).view(torch.bool)
    if data.dtype.itemsize == 2:
        return _apply(data.float(), name, plan, option).to(data.dtype)
    return _apply(data, name, plan, option)


def _rows_are_adjacent(layout: Layout, dim: int) -> bool:
    return len(layout.data_dims) == 1 or layout.data_dims[-2] <= dim


def reduce_rows(
    name: str, data: Tensor, source: Layout, dim: int, target: Layout | None, option: float
) -> Tensor:
    if not _rows_are_adjacent(source, dim):
        data, source = move(data, source, source.flattened(), 0), source.flattened()
    return _evaluate(data, name, plan_for(source, item_ranges(source, dim, _CPU), target), option)


def map_rows(name: str, data: Tensor, layout: Layout, dim: int) -> Tensor:
    if _rows_are_adjacent(layout, dim):
        return reduce_rows(name, data, layout, dim, None, 0)
    return move(reduce_rows(name, data, layout, dim, None, 0), layout.flattened(), layout, 0)


def attend(
    data: Tensor, source: Layout, ranges: _C.Ranges, target: Layout | None, scores: Tensor
) -> Tensor:
    scores = scores.to(torch.promote_types(data.dtype, torch.float32))
    if not ranges.is_partition():
        # A leaf has one weight for each range that holds it.
        scores = scores.index_select(0, _from_dlpack(ranges.positions(source.leaves)))
    weights = _apply(scores, "softmax", (ranges.packed(), scores.shape[0], ranges.count()))
    return linear(data, weights, plan_for(source, ranges, target), Linear.WEIGHTED)


def sorting_order(
    leaves: Tensor, layout: Layout, dim: int, descending: bool
) -> tuple[Tensor, Tensor]:
    if leaves.dtype not in (torch.float32, torch.float64, torch.int64):
        leaves = leaves.float() if leaves.dtype.is_floating_point else leaves.long()
    ranges = item_ranges(layout, dim, _CPU)
    order, ranks = _C.sorting_order(lend(leaves), ranges, bool(descending), get_num_threads())
    return _from_dlpack(order), _from_dlpack(ranks)
