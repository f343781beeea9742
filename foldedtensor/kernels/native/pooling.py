"""Between leaves and ranges of them."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _from_dlpack
from torch.autograd import Function

from ... import _C
from ..._C import Linear
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number
from ..spans import SpanBounds
from .moves import lend, move, tracked
from .splices import splice

_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)
_REALS = frozenset((*_FLOATS, torch.int64, torch.int32, torch.uint8))


def item_ranges(layout: Layout, dim: int, device: torch.device) -> _C.Ranges:
    return _C.Ranges.of_items(layout.structure.core, dim)


def span_ranges(layout: Layout, spans: SpanBounds, device: torch.device) -> _C.Ranges:
    nesting = spans.structure
    return _C.Ranges.of_spans(
        layout.structure.core,
        spans.parent,
        spans.over,
        lend(spans.bounds.cpu()),
        None if nesting is None else nesting.core,
        spans.own_parent,
        spans.name,
    )


class _Linear(Function):
    """A linear map from leaves to ranges or, `backwards`, its transpose.

    Each is the derivative of the other, so derivatives of any order stay in C++.
    """

    @staticmethod
    def forward(
        ctx: Any, data: Tensor, operand: Tensor | None, plan: _C.Plan, kind: Linear, backwards: bool
    ) -> Tensor:
        ctx.map = plan, kind, backwards
        if operand is not None:
            ctx.save_for_backward(operand, data if ctx.needs_input_grad[1] else None)
        return _run_linear(data, operand, plan, kind, backwards)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        plan, kind, backwards = ctx.map
        operand, data = ctx.saved_tensors or (None, None)
        to_data = to_weights = None
        if ctx.needs_input_grad[0]:
            to_data = linear(grad, operand, plan, kind, not backwards)
        if data is not None:
            data = data.as_subclass(Tensor)
            leaves, rows = (grad, data) if backwards else (data, grad)
            to_weights = _MemberDots.apply(leaves, rows, plan)
        return to_data, to_weights, None, None, None


_tracked_linear = tracked(_Linear)


def _run_linear(
    data: Tensor, operand: Tensor | None, plan: _C.Plan, kind: Linear, backwards: bool
) -> Tensor:
    kernel, values = (_C.spread, lend(data)) if backwards else (_C.reduce, lend(data, plan[1]))
    coefficients = None if operand is None else lend(operand)
    return _from_dlpack(kernel(values, plan, kind, coefficients, get_num_threads()))


def linear(
    data: Tensor, operand: Tensor | None, plan: _C.Plan, kind: Linear, backwards: bool = False
) -> Tensor:
    needs_grad = data.requires_grad or (operand is not None and operand.requires_grad)
    run = _tracked_linear if needs_grad and is_grad_enabled() else _run_linear
    return run(data, operand, plan, kind, backwards)


class _MemberDots(Function):
    @staticmethod
    def forward(ctx: Any, leaves: Tensor, rows: Tensor, plan: _C.Plan) -> Tensor:
        ctx.plan = plan
        ctx.save_for_backward(leaves, rows)
        return _from_dlpack(_C.member_dots(lend(leaves), lend(rows), plan, get_num_threads()))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        leaves, rows = ctx.saved_tensors
        to_leaves = linear(rows, grad, ctx.plan, Linear.WEIGHTED, backwards=True)
        return to_leaves, linear(leaves, grad, ctx.plan, Linear.WEIGHTED), None


class _Extreme(Function):
    @staticmethod
    def forward(
        ctx: Any, data: Tensor, plan: _C.Plan, largest: bool, found: list[Tensor]
    ) -> Tensor:
        values, ranks = _C.extreme(lend(data, plan[1]), plan, largest, True, get_num_threads())
        ctx.plan = plan
        found.append(_from_dlpack(ranks))
        ctx.save_for_backward(*found)
        return _from_dlpack(values)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (ranks,) = ctx.saved_tensors
        return linear(grad, ranks, ctx.plan, Linear.CHOSEN, backwards=True), None, None, None


_tracked_extreme = tracked(_Extreme)


def plan_for(source: Layout, ranges: _C.Ranges, target: Layout | None) -> _C.Plan:
    return ranges, source.geometry, ranges.count() if target is None else target.geometry


def reduce(
    data: Tensor, source: Layout, ranges: _C.Ranges, target: Layout | None, mode: str
) -> Tensor:
    if data.dtype not in _REALS:
        return _reduce_other_dtype(data, source, ranges, target, mode)
    if mode in ("first", "last"):
        # Of one leaf or none, the sum and the largest are both that leaf.
        only = "sum" if data.dtype in _FLOATS else "max"
        return reduce(data, source, ranges.edges(mode == "last"), target, only)
    plan = plan_for(source, ranges, target)
    if mode == "sum":
        return linear(data, None, plan, Linear.SUM)
    if mode == "mean":
        mean = linear(data, None, plan, Linear.MEAN)
        return mean if data.dtype in _FLOATS else mean.to(torch.get_default_dtype())
    if data.requires_grad and is_grad_enabled():
        return _tracked_extreme(data, plan, mode == "max", [])
    values, _ = _C.extreme(lend(data, plan[1]), plan, mode == "max", False, get_num_threads())
    return _from_dlpack(values)


def _reduce_other_dtype(
    data: Tensor, source: Layout, ranges: _C.Ranges, target: Layout | None, mode: str
) -> Tensor:
    if data.is_complex():
        parts = torch.view_as_real(data.resolve_conj())
        return torch.view_as_complex(reduce(parts, source, ranges, target, mode))
    wider = data.view(torch.uint8) if data.dtype is torch.bool else data.long()
    result = reduce(wider, source, ranges, target, mode)
    return result if mode in ("sum", "mean") else result.to(data.dtype)


def locate(
    data: Tensor, source: Layout, ranges: _C.Ranges, target: Layout | None, largest: bool
) -> tuple[Tensor, Tensor]:
    plan, found = plan_for(source, ranges, target), list[Tensor]()
    if data.requires_grad and is_grad_enabled():
        return _tracked_extreme(data, plan, largest, found), found[0].long()
    known = data if data.dtype in _REALS else data.long()
    values, ranks = _C.extreme(lend(known, plan[1]), plan, largest, True, get_num_threads())
    return _from_dlpack(values).to(data.dtype), _from_dlpack(ranks).long()


def broadcast(rows: Tensor, source: Layout, dim: int, target: Layout, pad: Number) -> Tensor:
    core = target.structure.core
    if rows.dtype not in _FLOATS:
        return splice((rows,), (source,), _C.Picks.repeated(core, dim), target, pad)
    # The backward of a sum adds up in float32, but it can only pad with 0.
    direct = target.flattened() if pad else target
    plan = plan_for(direct, _C.Ranges.of_items(core, dim), source)
    leaves = linear(rows, None, plan, Linear.SUM, backwards=True)
    return move(leaves, direct, target, pad) if pad else leaves
