"""What the numbers in a tensor of spans count."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..kernels.exact import require_integers
from ..kernels.spans import SpanBounds
from ..layout.dims import Names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT
from .agree import mismatch, same_groups
from .refold import leaves_of

__all__ = ["SpanBounds", "folded_bounds", "plain_bounds", "shared_names"]


def shared_names(spans: Names, counted: Names, over: int) -> list[str]:
    """The dims of the spans that hold items of `over`. The last is the spans' parent."""
    return [name for name in counted[:over] if name and name in spans]


def _checked(bounds: Tensor, axes: int | None) -> Tensor:
    require_integers(bounds, "spans")
    if axes is not None and bounds.ndim == axes and bounds.numel() == 0:
        # Lists without any span cannot show that a span has two bounds.
        return bounds.new_empty((*bounds.shape, 2), dtype=torch.int64)
    if bounds.shape[-1:] != (2,) or (axes is not None and bounds.ndim != axes + 1):
        raise ValueError(
            "spans need one feature axis of (begin, end) after their dims, "
            f"but have shape {tuple(bounds.shape)}; their full_names must not name that axis"
        )
    return bounds.long()


def plain_bounds(spans: Tensor, over: int) -> tuple[SpanBounds, tuple[int, ...]]:
    """The spans, counted from the start of the batch, and the shape of their result."""
    bounds = _checked(spans, 1 if spans.shape == (0,) else None)
    shape = bounds.shape[:-1]
    pairs = bounds if len(shape) == 1 else bounds.reshape(math.prod(shape), 2)
    return SpanBounds(pairs, over), shape


def folded_bounds(
    spans: Tensor, own: Layout, counted_in: Layout | None, layout: Layout, over: int
) -> SpanBounds:
    """The spans of layout `own`, counted from their parents in `layout`."""
    bounds = leaves_of(_checked(spans, len(own.data_dims)), own)
    names, own_names = layout.full_names or (), own.full_names or ()
    shared = shared_names(own_names, names, over)
    if counted_in is not None:
        _require_counted_in(counted_in, own_names, shared, layout, over, spans.device)
    if not shared:
        raise ValueError(
            f"folded spans count from a dim that they share with the tensor, outside "
            f"{layout.label(over)}, but their dims are {own.full_names} and its dims are "
            f"{layout.full_names}; plain spans count from the start of the batch"
        )

    parent = own_parent = ROOT
    for name in shared:
        ours, theirs = (parent, names.index(name)), (own_parent, own_names.index(name))
        if theirs[1] < theirs[0] or not same_groups(
            layout.structure, ours, own.structure, theirs, spans.device
        ):
            raise mismatch(f"the tensor and its spans differ in {name!r}", layout, own)
        parent, own_parent = ours[1], theirs[1]
    return SpanBounds(bounds, over, parent, own.structure, own_parent)


def _require_counted_in(
    counted_in: Layout,
    own_names: Names,
    shared: list[str],
    layout: Layout,
    over: int,
    device: torch.device,
) -> None:
    names, unit = counted_in.full_names or (), len(counted_in) - 1
    parent = shared_names(own_names, names, unit)[-1:]
    if layout.label(over) != counted_in.label(unit) or shared[-1:] != parent:
        within = "".join([f" of each {name!r}" for name in parent])
        raise ValueError(
            f"these spans count the items of {counted_in.label(unit)}{within}, so they "
            f"cannot pool over {layout.label(over)} in a tensor with dims {layout.full_names}"
        )
    ours = (layout.dim(parent[0]) if parent else ROOT, over)
    theirs = (names.index(parent[0]) if parent else ROOT, unit)
    if not same_groups(layout.structure, ours, counted_in.structure, theirs, device):
        advice = "Pool before items are dropped, or drop them with truncate=, which shifts spans"
        raise mismatch("these spans were collated with other lengths", counted_in, layout, advice)
