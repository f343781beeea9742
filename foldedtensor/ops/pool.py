"""One row per item of a dim, or per span."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..kernels import Backend, backend_for
from ..kernels.exact import require_computable
from ..layout.layout import FoldedTensorLayout as Layout
from .spans import SpanBounds

MODES = ("sum", "mean", "max", "min", "first", "last")


def check_mode(mode: str) -> str:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
    return mode


def pool(
    data: Tensor, layout: Layout, dim: int, mode: str, scores: Tensor | None = None
) -> tuple[Tensor, Layout]:
    """`scores` has one value per leaf, without padding."""
    backend, target = backend_for(data), layout.up_to(dim)
    ranges = backend.item_ranges(layout, dim, data.device)
    return _reduce(backend, data, layout, ranges, target, mode, scores), target


def pool_spans(
    data: Tensor,
    layout: Layout,
    spans: SpanBounds,
    target: Layout | None,
    mode: str,
    scores: Tensor | None = None,
) -> Tensor:
    backend, host = backend_for(data), backend_for(spans.bounds)
    if host is not backend and spans.bounds.is_cpu:
        # Bounds that are still on the host get an error that names the span.
        host.span_ranges(layout, spans, spans.bounds.device)
    ranges = backend.span_ranges(layout, spans, data.device)
    return _reduce(backend, data, layout, ranges, target, mode, scores)


def _reduce(
    backend: Backend,
    data: Tensor,
    layout: Layout,
    ranges: Any,
    target: Layout | None,
    mode: str,
    scores: Tensor | None,
) -> Tensor:
    check_mode(mode)
    require_computable(data, "this pooling", scores is None and mode not in ("max", "min"))
    if scores is None:
        return backend.reduce(data, layout, ranges, target, mode)
    if mode != "mean":
        raise ValueError(f"scores give a weighted mean, so mode cannot be {mode!r}")
    if not data.dtype.is_floating_point:
        data = data.to(torch.get_default_dtype())
    return backend.attend(data, layout, ranges, target, scores)
