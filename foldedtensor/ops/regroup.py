"""The same leaves under other dims, for `squeeze`, `flatten` and `unflatten`."""

from __future__ import annotations

from typing import Any

from .. import _C
from ..layout.dims import check_names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Integers, Structure


def without_dim(layout: Layout, dim: int) -> Layout | None:
    """The layout without a dim in which each parent has one item; None if no dim would be left."""
    structure, depth = layout.structure, len(layout)
    if depth == 1:
        return None
    kept = [at for at in range(depth) if at != dim]
    joined = structure.outside(dim)
    for at in kept[dim:]:
        joined = Structure.extend(joined, structure.lengths(at))
    assert joined is not None
    axes = {kept.index(at) for at in layout.data_dims if at != dim} | {depth - 2}
    names = layout.full_names and tuple(layout.full_names[at] for at in kept)
    return Layout(joined, tuple(sorted(axes)), names, layout.padding.unfixed())


def _with_inner_dims(outer: Structure, source: Structure, first: int) -> Structure:
    """`outer`, and inside it the dims of `source` from `first` on."""
    for dim in range(first, source.depth):
        outer = source.up_to(dim).inside(outer)
    return outer


def flattened(layout: Layout, first: int, last: int) -> Layout:
    """The layout in which `last` stands for the dims from `first` on, which lose their axes."""
    structure, gone, names = layout.structure, last - first, layout.full_names
    merged = Structure.extend(structure.outside(first), structure.counts(first - 1, last))
    axes = [dim - gone * (dim >= last) for dim in layout.data_dims if not first <= dim < last]
    return Layout(
        _with_inner_dims(merged, structure, last + 1),
        tuple(axes),
        names and names[:first] + names[last:],
        layout.padding.unfixed(),
    )


def unflattened(layout: Layout, dim: int, groups: Layout, counts: Integers) -> Layout:
    """The layout with the innermost dim of `groups` outside `dim`; its items hold `counts` each."""
    structure, name = layout.structure, groups.label(len(groups) - 1)
    if len(groups) != dim + 1 or (dim and groups.structure.outside(dim) != structure.outside(dim)):
        raise ValueError(
            f"the counts need the dims outside {layout.label(dim)} and one new dim, but the "
            f"tensor has {layout.describe()}, and the counts have {groups.describe()}"
        )
    try:
        grouped = Structure(_C.Structure(groups.structure.core, counts), dim + 2, groups.structure)
    except ValueError:
        path = groups.structure.core.path(int(counts.argmin()))
        raise ValueError(f"counts{path} is negative, or the counts are too large") from None
    if not grouped.core.groups_like(dim - 1, dim + 1, structure.core, dim - 1, dim):
        found, wanted = grouped.counts(dim - 1, dim + 1), structure.lengths(dim)
        at = int((found != wanted).argmax())
        path = structure.up_to(dim - 1).core.path(at) if dim else ""
        raise ValueError(
            f"the counts of {name} in x{path} add up to {found[at]}, but it has {wanted[at]} "
            f"items of {layout.label(dim)}"
        )
    names: Any = layout.full_names or ()
    new: Any = (groups.full_names or (None,))[-1]
    axes = [at + (at >= dim) for at in layout.data_dims]
    if not layout.is_flat and dim in layout.data_dims:
        axes.insert(axes.index(dim + 1), dim)
    return Layout(
        _with_inner_dims(grouped, structure, dim + 1),
        tuple(axes),
        check_names((*names[:dim], new, *names[dim:]), len(layout) + 1),
        layout.padding.unfixed(),
    )
