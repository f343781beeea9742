"""The layout that `squeeze` leaves."""

from __future__ import annotations

from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure


def without_dim(layout: Layout, dim: int) -> Layout | None:
    """The layout without a dim in which each parent has one item; None if that was all."""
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
