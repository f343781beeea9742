"""Checks that two layouts describe the same items."""

from __future__ import annotations

from ..kernels.offsets import same_groups as same_groups
from ..kernels.offsets import same_side, same_structure
from ..layout.layout import FoldedTensorLayout as Layout

_REFOLD = "refold() changes a layout, and a.align_as(b) gives a the layout of b"


def mismatch(problem: str, first: Layout, second: Layout, advice: str = _REFOLD) -> ValueError:
    both = f"one has {first.describe()}, and the other {second.describe()}"
    return ValueError(f"{problem}: {both}. {advice}".strip())


def same_lengths(first: Layout, second: Layout) -> bool:
    return first.structure is second.structure or same_structure(first.structure, second.structure)


def require_same_leaves(first: Layout, second: Layout) -> None:
    """Checks that two layouts have the same lengths, and each leaf in the same cell."""
    if first is second:
        return
    if not same_lengths(first, second):
        raise mismatch("folded operands have different lengths", first, second)
    if first.data_dims != second.data_dims or first.shape != second.shape:
        raise mismatch("folded operands have different axes", first, second)
    if not same_side(first, second):
        raise mismatch("folded operands are padded on different sides", first, second)
