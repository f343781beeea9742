"""Reductions and scans over the leaves inside each item of a dim, which may be the root."""

from __future__ import annotations

import torch
from torch import Tensor

from ..kernels import backend_for, pooling
from ..kernels.exact import computable, require_computable
from ..kernels.rowwise import map_rows, reduce_rows
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT
from .refold import leaves_of

_POOLED = {"sum": "sum", "mean": "mean", "amax": "max", "amin": "min"}


def reduce(
    name: str, data: Tensor, layout: Layout, dim: int, target: Layout | None, correction: float
) -> Tensor:
    """One row per item, laid out as `target`."""
    backend = backend_for(data)
    if name in _POOLED:
        require_computable(data, name, complex_too=name in ("sum", "mean"))
        plan = backend.plan(layout, dim, target, data.device)
        return pooling.reduce(backend, data, plan, _POOLED[name])
    if name in ("any", "all"):
        return reduce_rows(backend, name, data.bool(), layout, dim, target, 0)
    require_computable(data, name)
    if data.dtype.is_floating_point:
        return reduce_rows(backend, name, data, layout, dim, target, correction)
    gaps, largest = _below_largest(data, layout, dim, target)
    result = reduce_rows(backend, name, gaps, layout, dim, target, correction)
    return result + largest if name == "logsumexp" else result


def _below_largest(
    integers: Tensor, layout: Layout, dim: int, target: Layout | None
) -> tuple[Tensor, Tensor]:
    """Each leaf less the largest of its item, as a float, and that largest value.

    Large integers may differ by less than a float can show, but their differences do not.
    """
    backend, dtype = backend_for(integers), torch.get_default_dtype()
    values = integers.long()
    if dim == ROOT:
        largest = repeated = reduce("amax", values, layout, dim, None, 0)
    else:
        rows = layout.up_to(dim) if target is None else target
        largest = reduce("amax", values, layout, dim, rows, 0)
        repeated = pooling.broadcast(backend, largest, rows, dim, layout, 0)
    gaps = values - repeated
    # A difference that wrapped around is so large that the floats show it well.
    return torch.where(gaps > 0, values.to(dtype) - repeated.to(dtype), gaps.to(dtype)), largest


def locate(
    data: Tensor, layout: Layout, dim: int, target: Layout | None, largest: bool
) -> tuple[Tensor, Tensor]:
    """The max or min of each item, and its place among the item's leaves; -1 if there is none."""
    require_computable(data, "max" if largest else "min")
    return pooling.locate(backend_for(data), data, layout, dim, target, largest)


def scan(name: str, data: Tensor, layout: Layout, dim: int) -> Tensor:
    """`softmax`, `log_softmax` or `cumsum` inside each item."""
    require_computable(data, name, complex_too=name == "cumsum")
    if data.dtype.is_complex:
        parts = torch.view_as_real(data.resolve_conj())
        return torch.view_as_complex(scan(name, parts, layout, dim))
    if not data.dtype.is_floating_point:
        data = data.long() if name == "cumsum" else _below_largest(data, layout, dim, None)[0]
    return map_rows(backend_for(data), name, data, layout, dim)


def sort(data: Tensor, layout: Layout, dim: int, descending: bool) -> tuple[Tensor, Tensor]:
    """The leaves of each item in stable order, and the place that each had; both flat."""
    require_computable(data, "sort")
    values = leaves_of(computable(data), layout)
    order, places = backend_for(data).sorting_order(values.detach(), layout, dim, descending)
    return values.gather(0, order).to(data.dtype), places
