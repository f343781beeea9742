"""Choosing, reordering and joining the items of a dim, with all that they hold."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..devices import send
from ..exact import cast_exactly, concatenate, require_integers
from ..kernels import portable
from ..layout import FoldedTensorLayout as Layout
from ..padding import Number
from ..slices import check_slice, runs, slice_items
from ..structure import Structure
from .agree import mismatch, same_lengths
from .refold import from_leaves, leaves_of, take_leaves


class Selection(NamedTuple):
    items: Any
    """An array or a tensor: the number that each new item had among those of its dim."""
    structure: Structure
    """The new structure, down to that dim."""

    def inside(self, inner_lengths: Sequence[Any]) -> Selection:
        """The same selection of leaves, given the old lengths of the dims further in."""
        items, structure = self
        for lengths in inner_lengths:
            items = items.cpu().numpy() if isinstance(items, Tensor) else items
            structure = Structure.extend(structure, lengths[items])
            items = runs((np.cumsum(lengths) - lengths)[items], lengths[items])
        return Selection(items, structure)

    def of(self, structure: Structure) -> Selection:
        inner = range(self.structure.depth, structure.depth)
        return self.inside([structure.lengths(dim) for dim in inner])


def _with_lengths(structure: Structure, dim: int, lengths: Any) -> Structure:
    return Structure.extend(structure.up_to(dim - 1) if dim else None, lengths)


def select(data: Tensor, layout: Layout, chosen: Selection, pad: Number) -> tuple[Tensor, Layout]:
    leaves, structure = chosen.of(layout.structure)
    target = layout.with_structure(structure)
    return from_leaves(take_leaves(leaves_of(data, layout), leaves), target, pad), target


def by_slice(structure: Structure, dim: int, cut: slice) -> Selection:
    items, lengths = slice_items(structure.offsets(dim - 1, dim), check_slice(cut))
    # Reversing keeps every length, and so the very same structure.
    same = len(items) == structure.count(dim)
    return Selection(
        items, structure.up_to(dim) if same else _with_lengths(structure, dim, lengths)
    )


def by_flags(structure: Structure, dim: int, flags: Tensor) -> Selection:
    items = np.flatnonzero(flags.cpu().numpy())
    lengths = np.diff(np.searchsorted(items, structure.offsets(dim - 1, dim)))
    return Selection(items, _with_lengths(structure, dim, lengths))


def by_ranks(layout: Layout, dim: int, index: Tensor, own: Layout | None) -> Selection:
    """Items by their ranks in each parent.

    A plain `index` serves every parent. One with a layout `own` has a rank, or a list of
    ranks, for each parent.
    """
    require_integers(index, "an index")
    structure, device = layout.structure, index.device
    ranks = index.long() if own is None else leaves_of(index.long(), own)
    if ranks.ndim > 1:
        raise ValueError(f"an index has no feature axes, but this has shape {tuple(index.shape)}")
    if own is not None and len(own) == dim + 1:
        new = own.structure
    else:
        each, parents = 1 if own is not None else ranks.numel(), structure.count(dim - 1)
        new = _with_lengths(structure, dim, np.full(parents, each))
        ranks = ranks if own is not None else ranks.repeat(parents)
    if own is not None and not (
        len(own) in (dim, dim + 1)
        and (dim == 0 or same_lengths(own.up_to(dim - 1), layout.up_to(dim - 1), device))
    ):
        raise mismatch(f"the index is not one for each parent of {layout.label(dim)}", own, layout)

    offsets = portable.compose(structure, dim - 1, dim, device)
    owners = portable.parents_of(portable.compose(new, dim - 1, dim, device), ranks.shape[0])
    starts, lengths = offsets[owners], offsets[owners + 1] - offsets[owners]
    valid = (ranks >= -lengths) & (ranks < lengths)
    if not index.is_cpu or is_dynamo_compiling():
        torch._assert_async(valid.all(), "an index is out of range for its parent")
    elif not valid.all():
        at = int(valid.byte().argmin())
        parent = structure.up_to(dim - 1).core.path(int(owners[at])) if dim else ""
        raise IndexError(
            f"index {int(ranks[at])} is out of range: x{parent} has {int(lengths[at])} "
            f"items of {layout.label(dim)}"
        )
    return Selection(starts + torch.where(ranks < 0, ranks + lengths, ranks), new)


def fill(data: Tensor, layout: Layout, chosen: Selection, value: Any) -> Tensor:
    """`value` at each leaf inside the chosen items."""
    dim, device = chosen.structure.depth - 1, data.device
    flags = torch.zeros(layout.structure.count(dim), dtype=torch.bool, device=device)
    flags = flags.index_fill(0, send(chosen.items, device), True)
    owners, _ = portable.owners_of_leaves(layout, dim, device)
    flags = from_leaves(flags[owners], layout)
    if isinstance(value, Tensor):
        value = cast_exactly(value, data.dtype)
    return data.masked_fill(flags.view(*flags.shape, *[1] * (data.ndim - flags.ndim)), value)


def join(
    tensors: Sequence[Tensor], layouts: Sequence[Layout], dim: int, pad: Number
) -> tuple[Tensor, Layout]:
    """Each parent's items of `dim`, from one tensor after the other."""
    first = layouts[0]
    for other in layouts[1:]:
        if other.full_names != first.full_names:
            raise ValueError(
                f"cat needs the same dims, not {first.full_names} and {other.full_names}"
            )
        if dim and not same_lengths(first.up_to(dim - 1), other.up_to(dim - 1)):
            raise mismatch(f"the parents of {first.label(dim)} differ", first, other)
    own, *inner = (
        np.concatenate([layout.structure.lengths(at) for layout in layouts])
        for at in range(dim, len(first))
    )
    leaves = concatenate([leaves_of(*pair) for pair in zip(tensors, layouts, strict=True)])
    if dim == 0:
        structure = Structure.from_lengths([[own.sum()], *inner])
    else:
        # From (tensor, parent) order to (parent, tensor) order.
        shape = len(layouts), first.structure.count(dim - 1)
        starts, lengths = (x.reshape(shape).T for x in (np.cumsum(own) - own, own))
        joined = _with_lengths(first.structure, dim, lengths.sum(1))
        index, structure = Selection(runs(starts.ravel(), lengths.ravel()), joined).inside(inner)
        leaves = take_leaves(leaves, index)
    target = first.with_structure(structure)
    return from_leaves(leaves, target, pad), target


def without_dim(layout: Layout, dim: int) -> Layout | None:
    """The layout without a dim in which each parent has one item; None if that was all."""
    structure, depth = layout.structure, len(layout)
    if depth == 1:
        return None
    kept = [at for at in range(depth) if at != dim]
    joined = structure.up_to(dim - 1) if dim else None
    for at in kept[dim:]:
        joined = Structure.extend(joined, structure.lengths(at))
    assert joined is not None
    axes = {kept.index(at) for at in layout.data_dims if at != dim} | {depth - 2}
    names = layout.full_names and tuple(layout.full_names[at] for at in kept)
    return Layout(joined, tuple(sorted(axes)), names, layout.padding.unfixed())
