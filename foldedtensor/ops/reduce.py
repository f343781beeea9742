"""Reductions and scans over the leaves inside each item of a dim, which may be the root."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernels import backend_for
from ..kernels.exact import cast_exactly, computable, require_computable
from ..layout.layout import FoldedTensorLayout as Layout
from .refold import from_leaves, leaves_of

_POOLED = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


def reduce(
    name: str, data: Tensor, layout: Layout, dim: int, target: Layout | None, correction: float
) -> Tensor:
    """One row per item, laid out as `target`."""
    backend = backend_for(data)
    if name in _POOLED:
        require_computable(data, name, complex_too=name in ("sum", "mean"))
        ranges = backend.item_ranges(layout, dim, data.device)
        return backend.reduce(data, layout, ranges, target, _POOLED[name])
    if name in ("any", "all"):
        return backend.reduce_rows(name, data.bool(), layout, dim, target, 0)
    require_computable(data, name)
    if data.dtype.is_floating_point:
        return backend.reduce_rows(name, data, layout, dim, target, correction)
    # Large integers differ by less than float32 can show.
    result = backend.reduce_rows(
        name, cast_exactly(data, torch.float64), layout, dim, target, correction
    )
    return result.to(torch.get_default_dtype())


def locate(
    data: Tensor, layout: Layout, dim: int, target: Layout | None, largest: bool
) -> tuple[Tensor, Tensor]:
    """The max or min of each item, and its rank among the item's leaves; -1 if there is none."""
    require_computable(data, "max" if largest else "min")
    backend = backend_for(data)
    ranges = backend.item_ranges(layout, dim, data.device)
    values, ranks = backend.locate(data, layout, ranges, target, largest)
    return values, ranks if target is None else from_leaves(ranks, target)


def scan(name: str, data: Tensor, layout: Layout, dim: int) -> Tensor:
    """`softmax`, `log_softmax` or `cumsum` inside each item."""
    require_computable(data, name, complex_too=name == "cumsum")
    if data.dtype.is_complex:
        parts = torch.view_as_real(data.resolve_conj())
        return torch.view_as_complex(scan(name, parts, layout, dim))
    if data.dtype.is_floating_point:
        return backend_for(data).map_rows(name, data, layout, dim)
    if name == "cumsum":
        return backend_for(data).map_rows(name, data.long(), layout, dim)
    return scan(name, cast_exactly(data, torch.float64), layout, dim).to(torch.get_default_dtype())


def sort(data: Tensor, layout: Layout, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    """The leaves of each item in stable order, and the rank that each had; both flat."""
    require_computable(data, "sort")
    values = leaves_of(computable(data), layout)
    order, ranks = backend_for(data).sorting_order(values.detach(), layout, dim, descending)
    return values.gather(0, order).to(data.dtype), ranks
