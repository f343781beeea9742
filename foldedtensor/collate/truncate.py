"""Cuts dims in every field that has them, before padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import _C
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure
from ..loading.loader import UNSET, as_tensor
from ..ops.select import Selection, by_flags, by_slice, check_slice, select, selection
from .columns import Column
from .spans import SpanLink


def check_truncate(truncate: Mapping[str, Any] | None) -> dict[str, slice]:
    if not isinstance(truncate, Mapping | None):
        raise ValueError(f"truncate must map the names of dims to slices, not be {truncate!r}")
    cuts = {}
    for name, cut in (truncate or {}).items():
        try:
            cuts[name] = check_slice(cut)
        except (ValueError, TypeError) as error:
            raise ValueError(f"truncate[{name!r}]: {error}") from None
        if cuts[name].step < 0:
            raise ValueError(
                f"truncate[{name!r}] keeps items in order, so its step must be positive"
            )
    return cuts


def require_one_parent(columns: Sequence[Column], name: str) -> None:
    """A slice counts in each parent, so fields must agree on what that is."""
    parents = {c.names[: c.names.index(name)][-1:] for c in columns if name in c.names}
    if len(parents) > 1:
        raise ValueError(
            f"truncate cuts {name!r} inside each parent, but the fields give it different "
            f"parents: {sorted(parents)}"
        )


def truncate(
    cuts: Mapping[str, slice],
    columns: Sequence[Column],
    links: Sequence[SpanLink],
    values: list[Any],
    structures: list[Structure],
) -> None:
    """Leaves in `values` and `structures` only the items that remain."""
    # Spans get a third number, which says that they have lost no item. They are dropped last,
    # since slices count them too.
    for link in links:
        values[link.spans] = torch.nn.functional.pad(values[link.spans].cpu(), (0, 1), value=1)
    for name, cut in cuts.items():
        for column, structure in zip(columns, structures, strict=True):
            if name in column.names:
                dim = column.names.index(name)
                chosen = by_slice(structure, dim, cut)
                if chosen.structure is not structure.up_to(dim):
                    _keep({name: chosen}, columns, links, values, structures)
                break
    _fill_what_cannot_be_dropped(columns, links, values, structures)
    # A dropped span takes the items inside it along, which other spans may count.
    while broken := [link.spans for link in links if not values[link.spans][:, 2].all()]:
        names, structure = columns[broken[0]].names, structures[broken[0]]
        chosen = by_flags(structure, len(names) - 1, values[broken[0]][:, 2].bool())
        _keep({names[-1]: chosen}, columns, links, values, structures)
        _fill_what_cannot_be_dropped(columns, links, values, structures)
    for link in links:
        values[link.spans] = values[link.spans][:, :2].contiguous()


def _fill_what_cannot_be_dropped(
    columns: Sequence[Column],
    links: Sequence[SpanLink],
    values: list[Any],
    structures: Sequence[Structure],
) -> None:
    """A field with one span for each parent could only drop a span with that whole parent."""
    for link in links:
        column, spans = columns[link.spans], values[link.spans]
        if link.own_parent < len(column.names) - 1 or spans[:, 2].all():
            continue
        broken = spans[:, 2] == 0
        if column.missing is UNSET:
            path = structures[link.spans].core.path(int(broken.nonzero()[0]))
            raise ValueError(
                f"truncate cuts into the span {column.key}{path}, the only one of its "
                f"{column.names[-1]!r}; pass missing=0 to its Spans to make it (0, 0)"
            )
        spans[broken, :2], spans[broken, 2] = column.missing, 1


def _keep(
    kept: dict[str, Selection],
    columns: Sequence[Column],
    links: Sequence[SpanLink],
    values: list[Any],
    structures: list[Structure],
) -> None:
    """Keeps the picked items of a dim, and of the dims inside it in any field."""
    outermost: dict[int, int] = {}
    known = 0
    while known < len(kept):
        known = len(kept)
        for at, column in enumerate(columns):
            for dim, name in enumerate(column.names):
                if name not in kept:
                    continue
                outermost[at] = min(outermost.get(at, dim), dim)
                if column.names[dim + 1 :] and column.names[dim + 1] not in kept:
                    own = _among(kept[name], structures[at].up_to(dim))
                    kept[column.names[dim + 1]] = own.of(structures[at].up_to(dim + 1))
    for link in links:
        if chosen := kept.get(columns[link.counted].names[link.over]):
            _shift(link, values[link.spans].numpy(), chosen.picks, structures)
    for at, dim in outermost.items():
        chosen = _among(kept[columns[at].names[dim]], structures[at].up_to(dim))
        values[at], structures[at] = _take(values[at], structures[at], chosen)


def _among(chosen: Selection, old: Structure) -> Selection:
    """The same items, under the parents that they have in `old`."""
    if chosen.structure.core.outer() is old.core.outer():
        return chosen
    return selection(chosen.picks.among(old.core), old)


def _shift(link: SpanLink, spans: Any, picks: _C.Picks, structures: Sequence[Structure]) -> None:
    """Makes the spans count the picked items, and marks those that had others."""
    own = structures[link.spans]
    starts = structures[link.counted].offsets(link.parent, link.over)[:-1]
    starts = np.repeat(starts, own.counts(link.own_parent, own.depth - 1))[:, None]
    bounds = picks.picked_before(spans[:, :2] + starts) - picks.picked_before(starts)
    spans[:, 2] &= bounds[:, 1] - bounds[:, 0] == spans[:, 1] - spans[:, 0]
    spans[:, :2] = bounds


def _take(leaves: Any, structure: Structure, chosen: Selection) -> tuple[Any, Structure]:
    if type(leaves) is list:
        picks, structure = chosen.of(structure)
        numbers = as_tensor(picks.positions((len(leaves),))).tolist()
        return [leaves[at] for at in numbers], structure
    leaves, layout = select(as_tensor(leaves), Layout(structure, (structure.depth - 1,)), chosen, 0)
    return leaves, layout.structure
