"""Where leaves sit, and moving them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _from_dlpack, _to_dlpack
from torch.autograd import Function

from ... import _C
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, encode_pad_value


def lend(tensor: Tensor, geometry: _C.Geometry | int | None = None) -> Any:
    """A capsule over the tensor's values, in row-major order.

    Given its `geometry`, for a kernel that can follow strides, wide rows stay where they lie.
    """
    return _C.borrow(tensor, geometry) or _to_dlpack(_readable_copy(tensor))


def _readable_copy(tensor: Tensor) -> Tensor:
    if tensor.numel() * tensor.itemsize > _C.machine_memory():
        raise MemoryError(f"a tensor of shape {tuple(tensor.shape)} does not fit in memory")
    # Autograd may pass a gradient in a form that has no values to point at.
    if tensor._is_zerotensor():
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    if tensor.is_sparse:
        # Not `to_dense`, which loses a lone value whose strides are 0.
        dense = torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
        return dense.index_put_(tuple(tensor._indices()), tensor._values(), accumulate=True)
    return tensor.contiguous().resolve_conj().resolve_neg()


def tracked(function: type[Function]) -> Callable[..., Tensor]:
    """`function.apply`, less its support for `torch.func`, which never reaches this backend."""
    return super(Function, function).apply  # type: ignore[misc]


def indexer(layout: Layout, device: torch.device) -> Tensor:
    return _from_dlpack(_C.indexer(layout.geometry))


def mask(layout: Layout, device: torch.device) -> Tensor:
    try:
        return _from_dlpack(_C.mask(layout.geometry))
    except MemoryError as error:
        raise layout.too_large(error) from None


def move_rows(capsule: Any, source: _C.Geometry | None, target: Layout, pad: bytes) -> Tensor:
    """Without a `source`, the leaves lie along one axis."""
    try:
        moved = _C.move_rows(capsule, source, target.geometry, pad, get_num_threads())
    except MemoryError as error:
        raise target.too_large(error) from None
    return _from_dlpack(moved)


def _run(data: Tensor, source: Layout, target: Layout, pad: bytes) -> Tensor:
    geometry = source.geometry
    return move_rows(lend(data, geometry), geometry, target, pad)


class _Move(Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, source: Layout, target: Layout, pad: bytes) -> Tensor:
        ctx.layouts = target, source
        return _run(data, source, target, pad)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        target, source = ctx.layouts
        return move(grad, target, source, 0), None, None, None


_tracked_move = tracked(_Move)


def move(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    run = _tracked_move if data.requires_grad and is_grad_enabled() else _run
    return run(data, source, target, encode_pad_value(pad, data.dtype))
