"""What a batch looks like, to choose `data_dims` by."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

from .dims import Dim
from .layout import FoldedTensorLayout as Layout

_MOST_DIMS_FOR_ALL_LAYOUTS = 5


class DimSummary(NamedTuple):
    """How many items a dim has in all, and in one parent."""

    dim: Dim
    items: int
    shortest: int
    mean: float
    longest: int


class LayoutSummary(NamedTuple):
    data_dims: tuple[Dim, ...]
    shape: tuple[int, ...]
    padding: float
    """The share of the cells that hold no leaf, from 0 to 1."""
    is_current: bool


@dataclass(frozen=True)
class Summary:
    """The statistics that `FoldedTensor.summary` returns.

    A summary prints as two tables, in which `*` marks the current layout.

    `dims` has each dim's `items`, and its `shortest`, `mean` and `longest` length. `layouts` has
    each layout's `data_dims`, `shape` and share of `padding`, the least padded first. Beyond five
    dims, these are the layouts with at most two axes, the fully padded one and the current one.
    """

    dims: tuple[DimSummary, ...]
    layouts: tuple[LayoutSummary, ...]

    def __repr__(self) -> str:
        dims = [
            (str(x.dim), f"{x.items:,}", f"{x.shortest:,}", f"{x.mean:,.1f}", f"{x.longest:,}")
            for x in self.dims
        ]
        layouts = [
            (
                f"({', '.join(map(str, x.data_dims))})" + " *" * x.is_current,
                str(x.shape),
                f"{x.padding:.0%}",
            )
            for x in self.layouts
        ]
        first = _table([DimSummary._fields, *dims], left=1)
        return f"{first}\n\n{_table([LayoutSummary._fields[:3], *layouts], left=2)}"


def _table(rows: Sequence[Sequence[str]], left: int) -> str:
    """Formats rows as a table, with the first `left` columns aligned on the left."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(f"{cell:{'<>'[at >= left]}{widths[at]}}" for at, cell in enumerate(row))
        for row in rows
    )


def summarize(layout: Layout) -> Summary:
    names = [name or dim for dim, name in enumerate(layout.full_names or [None] * len(layout))]
    dims = []
    for dim, name in enumerate(names):
        lengths, items = layout.structure.lengths(dim), layout.structure.count(dim)
        longest = layout.structure.longest(dim - 1, dim)
        mean = items / max(len(lengths), 1)
        dims.append(DimSummary(name, items, int(lengths.min(initial=longest)), mean, longest))

    leaf = len(layout) - 1
    counts = range(leaf + 1) if leaf < _MOST_DIMS_FOR_ALL_LAYOUTS else (0, 1, leaf)
    choices = [(*outer, leaf) for count in counts for outer in combinations(range(leaf), count)]
    layouts = []
    for data_dims in dict.fromkeys([*choices, layout.data_dims]):
        shape = layout.refolded(data_dims).shape
        padding = 1 - layout.leaves / math.prod(shape) if all(shape) else 0.0
        named = tuple(names[dim] for dim in data_dims)
        layouts.append(LayoutSummary(named, shape, padding, data_dims == layout.data_dims))
    return Summary(tuple(dims), tuple(sorted(layouts, key=lambda x: x.padding)))
