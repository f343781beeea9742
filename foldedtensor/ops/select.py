"""Choosing, reordering and joining the items of a dim, with all that they hold."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _C
from ..exact import promoted
from ..kernels import backend_for, native
from ..layout import FoldedTensorLayout as Layout
from ..padding import Number
from ..structure import Structure
from .agree import mismatch, same_lengths

_HUGE = 2**62


class Selection(NamedTuple):
    picks: _C.Picks
    """The old items of a dim that the new ones are."""
    structure: Structure
    """The new structure, down to that dim."""

    def of(self, *sources: Structure) -> Selection:
        """The selection of the leaves inside these items."""
        depth = sources[0].depth
        if depth == self.structure.depth:
            return self
        picks = self.picks.inside(tuple([source.core for source in sources]))
        return Selection(picks, Structure.under(self.structure, picks.structure(), depth))


def selection(picks: _C.Picks, old: Structure) -> Selection:
    """`picks` are among the innermost items of `old`, whose outer dims stay."""
    outer = old.up_to(old.depth - 2) if old.depth > 1 else None
    return Selection(picks, Structure(picks.structure(), old.depth, outer))


def select(data: Tensor, layout: Layout, chosen: Selection, pad: Number) -> tuple[Tensor, Layout]:
    picks, structure = chosen.of(layout.structure)
    target = layout.with_structure(structure)
    return splice((data,), (layout,), picks, target, pad), target


def splice(
    tensors: Sequence[Tensor],
    sources: Sequence[Layout | None],
    picks: _C.Picks,
    target: Layout,
    pad: Number,
) -> Tensor:
    """The picked leaves. `pad` is not looked at where the target cannot have padding."""
    backend = backend_for(tensors[0])
    if len(tensors) > 1:
        tensors = promoted(tensors)
        for tensor in tensors:
            backend = backend_for(tensor) if backend is native else backend
    return backend.splice(tensors, sources, picks, target, 0 if target.is_flat else pad)


def check_slice(cut: slice) -> slice:
    """The same slice, with a step, and with bounds that int64 can hold."""
    if not isinstance(cut, slice):
        raise ValueError(f"a slice is expected, not {cut!r}")
    start, stop, step = [
        None if bound is None else max(-_HUGE, min(operator.index(bound), _HUGE))
        for bound in (cut.start, cut.stop, cut.step)
    ]
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    return slice(start, stop, step or 1)


def by_slice(structure: Structure, dim: int, cut: slice) -> Selection:
    """`cut` has been checked."""
    old = structure.up_to(dim)
    picks = _C.Picks.by_slice(old.core, cut.start, cut.stop, cut.step)
    # Reversing keeps every length, and so the very same structure.
    return Selection(picks, old) if picks.count() == old.count(dim) else selection(picks, old)


def by_flags(structure: Structure, dim: int, flags: Tensor) -> Selection:
    old = structure.up_to(dim)
    return selection(_C.Picks.by_flags(old.core, native.lend(flags.cpu())), old)


def join(
    tensors: Sequence[Tensor], layouts: Sequence[Layout], dim: int, pad: Number
) -> tuple[Tensor, Layout]:
    """Each parent's items of `dim`, from one tensor after the other."""
    first = layouts[0]
    features = tensors[0].shape[len(first.data_dims) :]
    for tensor, other in zip(tensors[1:], layouts[1:], strict=True):
        if other.full_names != first.full_names:
            raise ValueError(
                f"cat needs the same dims, not {first.full_names} and {other.full_names}"
            )
        if dim and not same_lengths(first.up_to(dim - 1), other.up_to(dim - 1)):
            raise mismatch(f"the parents of {first.label(dim)} differ", first, other)
        if (own := tensor.shape[len(other.data_dims) :]) != features:
            raise ValueError(
                f"cat needs the same feature axes, not {tuple(features)} and {tuple(own)}"
            )

    sources: list[Any] = [layout.structure for layout in layouts]
    joined = _C.Picks.joined(tuple([source.up_to(dim).core for source in sources]))
    picks, structure = selection(joined, first.structure.up_to(dim)).of(*sources)
    target = first.with_structure(structure)
    if dim == 0 and all(layout.is_flat for layout in layouts):
        # Its backward copies nothing.
        return torch.cat(list(promoted(tensors))), target
    return splice(tensors, layouts, picks, target, pad), target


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
