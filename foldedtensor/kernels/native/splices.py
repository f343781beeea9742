"""Making a tensor from picked leaves of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _from_dlpack
from torch.autograd import Function

from ... import _C
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, encode_pad_value
from .moves import lend, tracked


def _run(plan: _C.Splicing, pad: bytes, *tensors: Tensor) -> Tensor:
    return _from_dlpack(_C.splice(tuple(map(lend, tensors, plan[1])), plan, pad, get_num_threads()))


def _run_backwards(plan: _C.Splicing, grad: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(_from_dlpack, _C.unsplice(lend(grad), plan, get_num_threads())))


class _Splice(Function):
    @staticmethod
    def forward(ctx: Any, plan: _C.Splicing, pad: bytes, *tensors: Tensor) -> Tensor:
        ctx.plan = plan
        return _run(plan, pad, *tensors)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        run = _Unsplice.apply if is_grad_enabled() else _run_backwards
        return None, None, *run(ctx.plan, grad)


class _Unsplice(Function):
    @staticmethod
    def forward(ctx: Any, plan: _C.Splicing, grad: Tensor) -> tuple[Tensor, ...]:
        ctx.plan = plan
        return _run_backwards(plan, grad)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> Any:
        return None, _Splice.apply(ctx.plan, b"", *grads)


_tracked_splice = tracked(_Splice)


def splice(
    tensors: Sequence[Tensor],
    sources: Sequence[Layout | None],
    picks: _C.Picks,
    target: Layout,
    pad: Number,
) -> Tensor:
    geometries, needs_grad = [], False
    for tensor, source in zip(tensors, sources, strict=True):
        geometries.append(len(tensor) if source is None else source.geometry)
        needs_grad |= tensor.requires_grad
    run = _tracked_splice if needs_grad and is_grad_enabled() else _run
    plan = picks, tuple(geometries), target.geometry
    try:
        return run(plan, encode_pad_value(pad, tensors[0].dtype), *tensors)
    except MemoryError as error:
        raise target.too_large(error) from None
