"""Checks that two layouts describe the same items."""

from __future__ import annotations

import torch
from torch.compiler import is_dynamo_compiling

from ..kernels import native, portable
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure

_CPU = torch.device("cpu")


_REFOLD = "refold() changes a layout, and a.align_as(b) gives a the layout of b"


def mismatch(problem: str, first: Layout, second: Layout, advice: str = _REFOLD) -> ValueError:
    both = f"one has {first.describe()}, and the other {second.describe()}"
    return ValueError(f"{problem}: {both}. {advice}".strip())


def same_groups(
    first: Structure,
    first_dims: tuple[int, int],
    second: Structure,
    second_dims: tuple[int, int],
    device: torch.device = _CPU,
) -> bool:
    """Whether each (outer, inner) pair of dims has the same offsets.

    Compiled code cannot branch on values, so there it asserts that they are.
    """
    if not is_dynamo_compiling():
        return first.core.groups_like(*first_dims, second.core, *second_dims)
    if first_dims == second_dims and first.up_to(first_dims[1]) is second.up_to(first_dims[1]):
        return True
    ours = portable.compose(first, *first_dims, device)
    theirs = portable.compose(second, *second_dims, device)
    if ours.shape != theirs.shape:
        return False
    torch._assert_async((ours == theirs).all(), "folded operands have different lengths")
    return True


def same_lengths(first: Layout, second: Layout, device: torch.device = _CPU) -> bool:
    ours, theirs = first.structure, second.structure
    if ours is theirs:
        return True
    if not is_dynamo_compiling():
        return ours == theirs
    pairs = [(dim - 1, dim) for dim in range(ours.depth)]
    return ours.depth == theirs.depth and all(
        same_groups(ours, dims, theirs, dims, device) for dims in pairs
    )


def require_same_leaves(first: Layout, second: Layout, device: torch.device = _CPU) -> None:
    """Both must have the same lengths, and each leaf in the same place."""
    if first is second:
        return
    if not same_lengths(first, second, device):
        raise mismatch("folded operands have different lengths", first, second)
    if first.data_dims != second.data_dims or first.shape != second.shape:
        raise mismatch("folded operands have different axes", first, second)
    if first.padding.side == second.padding.side or (first.is_flat and second.is_flat):
        return
    if is_dynamo_compiling() or not torch.equal(
        native.mask(first, _CPU), native.mask(second, _CPU)
    ):
        raise mismatch("folded operands are padded on different sides", first, second)
