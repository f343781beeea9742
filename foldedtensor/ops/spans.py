"""What the numbers in a tensor of spans count."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from ..kernels.exact import require_integers
from ..kernels.spans import SpanBounds
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT
from .agree import mismatch, same_groups
from .origin import Origin, require_origin, shared_names
from .refold import leaves_of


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
    spans: Tensor, own: Layout, origin: Origin, layout: Layout, over: int, identity: object
) -> SpanBounds:
    """The spans of layout `own`, counted from their parents in `layout`."""
    bounds = leaves_of(_checked(spans, len(own.data_dims)), own)
    parent, own_parent = counted_from(own, origin, layout, over, "spans")
    return SpanBounds(bounds, over, parent, own.structure, own_parent, "spans", identity)


def counted_from(
    own: Layout, origin: Origin, layout: Layout, over: int, what: str
) -> tuple[int, int]:
    """`shared_parent` for spans or indices, after checking them against their origin."""
    if origin is not None:
        shared = shared_names(own.full_names or (), layout.full_names or (), over)
        require_origin(origin, own, layout, layout.dim(shared[-1]) if shared else ROOT, over)
    return shared_parent(own, layout, over, what)


def shared_parent(own: Layout, layout: Layout, over: int, what: str) -> tuple[int, int]:
    """The innermost dim outside `over` that both have by name: its number in `layout`, and in
    `own`. It is the batch itself only if `over` is the outermost dim."""
    names, own_names = layout.full_names or (), own.full_names or ()
    shared = shared_names(own_names, names, over)
    if over and not shared:
        advice = "; plain spans with absolute=True count from the batch's start" * (what == "spans")
        raise ValueError(
            f"folded {what} count from a dim that they share with the tensor, outside "
            f"{layout.label(over)}, but their dims are {own.full_names} and the tensor's "
            f"are {layout.full_names}{advice}"
        )
    parent = own_parent = ROOT
    for name in shared:
        ours, theirs = (parent, names.index(name)), (own_parent, own_names.index(name))
        if theirs[1] < theirs[0] or not same_groups(layout.structure, ours, own.structure, theirs):
            raise mismatch(f"the tensor and its {what} differ in {name!r}", layout, own)
        parent, own_parent = ours[1], theirs[1]
    return parent, own_parent
