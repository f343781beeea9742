"""The origin of spans and indices: the lengths of the items that they count.

An origin is a layout whose innermost dim is the counted one. The numbers count from the start of
their parent, the innermost dim that their tensor shares with the origin by name. Each operation
that changes the dims or the lengths of such a tensor has a function here that gives its new origin.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import takewhile

from ..layout.dims import Names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT, Integers, Structure
from .agree import mismatch, same_groups
from .export import item_layouts
from .join import joined
from .regroup import flattened, without_dim
from .select import Selection

Origin = Layout | None


def shared_names(own: Names, counted: Names, over: int) -> list[str]:
    """The dims among `own` that hold items of `over`. The last is the parent."""
    return [name for name in counted[:over] if name and name in own]


def _parents(origin: Layout, layout: Layout) -> tuple[int, int]:
    """The number of the parent in the origin and in the tensor's layout, or else `ROOT`."""
    names, own = origin.full_names or (), layout.full_names or ()
    shared = shared_names(own, names, len(origin) - 1)
    return (names.index(shared[-1]), own.index(shared[-1])) if shared else (ROOT, ROOT)


def _beside(origin: Layout, layout: Layout) -> tuple[Layout, int]:
    """The same origin with just the tensor's dims down to the parent, and the parent's number."""
    theirs, ours = _parents(origin, layout)
    names, own = origin.full_names or (), layout.full_names or ()
    if names[:-1] == own[: ours + 1]:
        return origin, ours
    if ours == ROOT or names[-1] in own[:ours]:
        return origin, ROOT
    counts = origin.structure.counts(theirs, len(origin) - 1)
    structure = Structure.extend(layout.structure.up_to(ours), counts)
    return Layout(structure, (ours + 1,), (*own[: ours + 1], names[-1])), ours


def follows_items_of(origin: Origin, layout: Layout, dim: int) -> bool:
    """Whether choosing among the items of `dim` chooses among the parents."""
    return origin is not None and dim <= _parents(origin, layout)[1]


def after_selection(origin: Origin, layout: Layout, chosen: Selection) -> Origin:
    if origin is None or not follows_items_of(origin, layout, chosen.structure.depth - 1):
        return origin
    origin, parent = _beside(origin, layout)
    return (
        origin if parent == ROOT else origin.with_structure(chosen.of(origin.structure).structure)
    )


def after_join(origins: Sequence[Origin], layouts: Sequence[Layout], dim: int) -> Origin:
    known = [
        _beside(o, layout) for o, layout in zip(origins, layouts, strict=True) if o is not None
    ]
    if not known:
        return None
    first, parent = known[0]
    for other, _ in known[1:]:
        if other.full_names != first.full_names or (dim > parent and other != first):
            advice = "Join only spans that count the same items"
            raise mismatch("the spans count different items", first, other, advice)
    if dim > parent:
        return first
    if len(known) < len(origins):
        return None  # Spans that were made by hand say nothing of their parents' lengths.
    return first.with_structure(joined([origin for origin, _ in known], dim).structure)


def after_regrouping(origin: Origin, layout: Layout) -> Origin:
    """The origin of a result with other dims. If one is a new parent, using it is an error."""
    return None if origin is None else _beside(origin, layout)[0]


def loses_parent(origin: Origin, layout: Layout, kept: int) -> bool:
    """Whether a result that has only the dims down to `kept` lacks the parent."""
    return origin is not None and kept < _parents(origin, layout)[1]


def rebased(origin: Layout, layout: Layout, dim: int, width: int) -> tuple[Integers, Layout]:
    """What each number must add to count from its item of `dim`, and the origin that it then has.

    `dim` is outside the parent, and a leaf holds `width` numbers.
    """
    origin, parent = _beside(origin, layout)
    if parent == ROOT:
        raise ValueError(f"{origin.label(len(origin) - 1)} is outside the parent of its own spans")
    counted = origin.structure
    bases = counted.offsets(dim, parent + 1)[:-1].repeat(counted.counts(dim, parent))
    shifts = counted.offsets(parent, parent + 1)[:-1] - bases
    leaves = layout.structure.counts(parent, len(layout) - 1)
    return shifts.repeat(leaves * width), flattened(origin, dim + 1, parent + 1)


def after_flattening(origin: Origin, layout: Layout, first: int, last: int) -> Origin:
    """The origin after dims are merged, if the parent keeps its items."""
    if origin is None:
        return None
    origin, parent = _beside(origin, layout)
    return flattened(origin, first, last) if last <= parent else origin


def after_unflattening(origin: Origin, layout: Layout, result: Layout, dim: int) -> Origin:
    """The origin after a new dim goes outside `dim`. The parent stays, even if it gets that dim."""
    if origin is None:
        return None
    origin, parent = _beside(origin, layout)
    if dim > parent:
        return origin
    outer = result.up_to(parent + 1)
    names = (*(outer.full_names or ()), *(origin.full_names or ())[-1:])
    return Layout(origin.structure.inside(outer.structure), (parent + 2,), names)


def after_squeeze(origin: Origin, layout: Layout, dim: int) -> Origin:
    if origin is None:
        return None
    origin, parent = _beside(origin, layout)
    return without_dim(origin, dim) if dim <= parent else origin


def after_unbind(origin: Origin, layout: Layout, dim: int) -> Sequence[Origin]:
    """The origin of each item of `dim`."""
    if origin is not None:
        origin, parent = _beside(origin, layout)
        if dim < parent:
            return item_layouts(origin, dim)
    return [None] * layout.structure.count(dim)


def after_renaming(origin: Origin, old: Names | None, new: Names | None) -> Origin:
    if origin is None or new == old:
        return origin
    if new is None or len(new) != len(old or ()):
        return None
    if None in new:
        raise ValueError("collated spans find their parents by name, so each dim needs a name")
    changes = dict(zip(old or (), new, strict=True))
    return origin.with_names(tuple([changes.get(name, name) for name in origin.full_names or ()]))


def counts(origin: Origin, layout: Layout, over: int) -> bool:
    """Whether the origin is about this dim of a tensor."""
    return origin is not None and layout.label(over) == origin.label(len(origin) - 1)


def require_origin(origin: Layout, own: Layout, layout: Layout, parent: int, over: int) -> None:
    """Checks that numbers laid out as `own` may count the items of `over` in each `parent`."""
    unit, theirs = len(origin) - 1, _parents(origin, own)[0]
    wanted, found = [
        None if at == ROOT else x.label(at) for x, at in ((origin, theirs), (layout, parent))
    ]
    if not counts(origin, layout, over) or wanted != found:
        within = f" of each {wanted}" if wanted else ""
        raise ValueError(
            f"these spans or indices count the items of {origin.label(unit)}{within}, so they "
            f"cannot be used on {layout.label(over)} in a tensor with dims {layout.full_names}; "
            "to use the bare numbers, pass x.with_data(x)"
        )
    if not same_groups(layout.structure, (parent, over), origin.structure, (theirs, unit)):
        advice = (
            "Pool before items are dropped, or drop them with truncate=, which shifts spans. If "
            "you have shifted the spans yourself, pass spans.with_data(spans)"
        )
        raise mismatch("these spans or indices were made for other lengths", origin, layout, advice)


def require_same_origin(first: Layout, second: Layout) -> None:
    """Checks that two origins have the same items. Each has its parent just outside those."""
    ends = [(len(origin) - 2, len(origin) - 1) for origin in (first, second)]
    if first.label(ends[0][1]) != second.label(ends[1][1]) or not same_groups(
        first.structure, ends[0], second.structure, ends[1]
    ):
        advice = "To compare the bare numbers, pass x.with_data(x)"
        raise mismatch("these spans or indices count different items", first, second, advice)


def require_consistent(origin: Layout, layout: Layout) -> None:
    """Checks that a stored origin fits its layout. Operations keep their shared dims equal."""
    if origin.full_names is None or layout.full_names is None:
        raise ValueError("spans find their parents by name, but their dims have no names")
    pairs = zip(layout.full_names[:-1], origin.full_names[:-1], strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
    if shared and layout.structure.up_to(shared - 1) != origin.structure.up_to(shared - 1):
        raise ValueError(f"spans with {layout.describe()} count in {origin.describe()}")
