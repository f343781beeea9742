"""Cutting long rows into overlapping windows, and finding each leaf in them again."""

from __future__ import annotations

from torch import Tensor

from .. import _C
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, Padding
from ..layout.structure import Structure
from .select import splice


def cut_windows(
    data: Tensor,
    layout: Layout,
    dim: int,
    size: int,
    step: int,
    ends: tuple[Tensor, int] | None,
    pad: Number,
) -> tuple[Tensor, Layout, _C.Picks]:
    """The windows, their layout, and the picks that lead back from them.

    `ends` has the leaves of the prefix and then of the suffix, and the length of the prefix.
    """
    tensors, extra, prefix = (
        ((data,), 0, 0) if ends is None else ((data, ends[0]), len(ends[0]), ends[1])
    )
    body = size - extra
    if body < 1:
        raise ValueError(f"a window of size {size} has no room beside its prefix and suffix")
    if step > body:
        raise ValueError(
            f"step must be from 1 to {body}, the leaves that a window has room for, so that "
            f"none is skipped; it is {step}"
        )
    cut, merge = _C.Picks.windows(layout.structure.core, dim, body, step, prefix, extra - prefix)
    leaf = layout.full_names[-1] if layout.full_names else None
    names = ("window", "leaf" if leaf in (None, "window") else leaf)
    # Rounding the width up could take it past `size`.
    target = Layout(Structure(cut.structure(), 2), (0, 1), names, Padding(layout.padding.side))
    return splice(tensors, (layout, None)[: len(tensors)], cut, target, pad), target, merge
