"""One row per item of a dim, or per span."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernels import backend_for
from ..kernels.exact import require_computable
from ..kernels.pooling import reduce
from ..kernels.rowwise import attend
from ..kernels.spans import SpanBounds
from ..layout.layout import FoldedTensorLayout as Layout

MODES = ("sum", "mean", "max", "min", "first", "last")


def check_mode(mode: str) -> str:
    if mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}")
    return mode


def pool(
    data: Tensor,
    layout: Layout,
    over: int | SpanBounds,
    target: Layout | None,
    mode: str,
    scores: Tensor | None = None,
) -> Tensor:
    """One row for each item of a dim, or for each span. `scores` has one value for each leaf."""
    if mode not in MODES:
        check_mode(mode)
    require_computable(data, "this pooling", scores is None and mode not in ("max", "min"))
    backend = backend_for(data)
    plan = backend.plan(layout, over, target, data.device)
    if scores is None:
        return reduce(backend, data, plan, mode)
    if mode != "mean":
        raise ValueError(f"scores give a weighted mean, so mode cannot be {mode!r}")
    if not data.dtype.is_floating_point:
        data = data.to(torch.get_default_dtype())
    return attend(backend, data, plan, scores)
