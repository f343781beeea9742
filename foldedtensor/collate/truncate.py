"""Cuts dims in every field that has them, before padding."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..loader import as_tensor
from ..slices import check_slice, slice_items
from ..structure import Integers, Structure
from .columns import Column
from .spans import SpanLink

Kept = NDArray[np.bool_]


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


def _kept_before(kept: Kept) -> Integers:
    """For each item, and for the end: how many kept items come before it."""
    return np.concatenate([[0], np.cumsum(kept)])


def truncate(
    cuts: Mapping[str, slice],
    columns: Sequence[Column],
    links: Sequence[SpanLink],
    values: Sequence[Any],
    structures: Sequence[Structure],
) -> tuple[list[Any], list[Structure]]:
    """The values and structures of the items that remain."""
    kept: dict[str, Kept] = {}
    # The lengths of each (parent, child) pair of dims.
    nestings: dict[tuple[str, str], Integers] = {}
    for column, structure in zip(columns, structures, strict=True):
        for dim, name in enumerate(column.names):
            if name not in kept:
                kept[name] = np.full(structure.count(dim), name not in cuts)
                if name in cuts:
                    kept[name][slice_items(structure.offsets(dim - 1, dim), cuts[name])[0]] = True
            if dim and (column.names[dim - 1], name) not in nestings:
                nestings[column.names[dim - 1], name] = structure.lengths(dim)

    # Each span as (start of its parent, begin, end) among all the items that it counts.
    placed = [_place(link, values[link.spans], structures) for link in links]
    # A dropped span takes the items inside it along, which other spans may count.
    remaining, before = -1, 0
    while remaining != before:
        for (parent, child), lengths in nestings.items():
            kept[child] &= np.repeat(kept[parent], lengths)
        for link, (_, begins, ends) in zip(links, placed, strict=True):
            lost = _kept_before(~kept[columns[link.counted].names[link.over]])
            kept[columns[link.spans].names[-1]] &= lost[begins] == lost[ends]
        before, remaining = remaining, sum(map(np.count_nonzero, kept.values()))

    values = list(values)
    for link, (starts, *bounds) in zip(links, placed, strict=True):
        rank = _kept_before(kept[columns[link.counted].names[link.over]])
        values[link.spans] = torch.from_numpy(rank[np.stack(bounds, 1)] - rank[starts, None])
    return (
        [
            _keep(leaves, kept[column.names[-1]])
            for column, leaves in zip(columns, values, strict=True)
        ],
        [
            _cut(s, [kept[name] for name in c.names])
            for c, s in zip(columns, structures, strict=True)
        ],
    )


def _place(link: SpanLink, bounds: torch.Tensor, structures: Sequence[Structure]) -> Integers:
    own = structures[link.spans]
    starts = structures[link.counted].offsets(link.parent, link.over)[:-1]
    starts = np.repeat(starts, np.diff(own.offsets(link.own_parent, own.depth - 1)))
    return np.vstack([starts, bounds.cpu().numpy().T + starts])


def _keep(leaves: Any, kept: Kept) -> Any:
    if isinstance(leaves, list):
        return list(compress(leaves, kept))
    leaves = as_tensor(leaves)
    return leaves.index_select(0, torch.from_numpy(np.flatnonzero(kept)).to(leaves.device))


def _cut(structure: Structure, kept: Sequence[Kept]) -> Structure:
    lengths = []
    for dim in range(structure.depth):
        counts = np.diff(_kept_before(kept[dim])[structure.offsets(dim - 1, dim)])
        lengths.append(counts[kept[dim - 1]] if dim else counts)
    return Structure.from_lengths(lengths)
