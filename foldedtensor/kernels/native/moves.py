"""Where leaves sit, and moving them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, get_num_threads, is_grad_enabled
from torch._C import _from_dlpack, _to_dlpack
from torch.autograd import Function

from ... import _C
from ...layout import FoldedTensorLayout as Layout
from ...padding import Number, encode_pad_value


def lend(tensor: Tensor) -> Any:
    """A capsule over the tensor's values, in row-major order."""
    # Autograd may pass a gradient in a form that has no values to point at.
    if tensor._is_zerotensor():
        tensor = torch.zeros(tensor.shape, dtype=tensor.dtype)
    elif tensor.is_sparse:
        # Not `to_dense`, which loses a lone value whose strides are 0.
        dense = torch.zeros(tensor.shape, dtype=tensor.dtype)
        tensor = dense.index_put_(tuple(tensor._indices()), tensor._values(), accumulate=True)
    elif not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        tensor = tensor.contiguous().resolve_conj().resolve_neg()
    return _to_dlpack(tensor)


def tracked(function: type[Function]) -> Callable[..., Tensor]:
    """`function.apply`, less its support for `torch.func`, which never reaches this backend."""
    return super(Function, function).apply  # type: ignore[misc]


def indexer(layout: Layout, device: torch.device) -> Tensor:
    return _from_dlpack(_C.indexer(layout.geometry))


def mask(layout: Layout, device: torch.device) -> Tensor:
    return _from_dlpack(_C.mask(layout.geometry))


def move_rows(capsule: Any, source: _C.Geometry | None, target: Layout, pad: bytes) -> Tensor:
    """Without a `source`, the leaves lie along one axis."""
    try:
        moved = _C.move_rows(capsule, source, target.geometry, pad, get_num_threads())
    except MemoryError as error:
        raise target.too_large(error) from None
    return _from_dlpack(moved)


class _Move(Function):
    @staticmethod
    def forward(ctx: Any, data: Tensor, source: Layout, target: Layout, pad: bytes) -> Tensor:
        ctx.layouts = target, source
        return move_rows(lend(data), source.geometry, target, pad)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        target, source = ctx.layouts
        return move(grad, target, source, 0), None, None, None


_tracked_move = tracked(_Move)


def move(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    encoded = encode_pad_value(pad, data.dtype)
    if data.requires_grad and is_grad_enabled():
        return _tracked_move(data, source, target, encoded)
    return move_rows(lend(data), source.geometry, target, encoded)
