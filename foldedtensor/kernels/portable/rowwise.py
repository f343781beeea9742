"""Formulas that take several passes over each row."""

from __future__ import annotations

import torch
from torch import Tensor

from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.structure import ROOT
from . import merges
from .moves import owners_of_leaves
from .pooling import as_rows, from_rows, item_ranges


class _Rows:
    """The leaves of each item of a dim, as (leaf, feature)."""

    def __init__(self, data: Tensor, layout: Layout, dim: int):
        ranges = item_ranges(layout, dim, data.device)
        assert ranges.owners is not None
        self.values = merges.widen(as_rows(data, layout))
        self.owners, self.begins, self.longest = ranges.owners, ranges.begins, ranges.longest
        self.lengths = (ranges.ends - ranges.begins)[:, None]

    def total(self, leaves: Tensor) -> Tensor:
        count = self.begins.shape[0]
        return merges.over_items(merges.add, (leaves,), self.owners, count, self.longest)[0]

    def spread(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.owners)

    def shift(self) -> Tensor:
        """The largest finite value of each row."""
        limit = torch.finfo(self.values.dtype).max
        finite = self.values.detach().clamp(-limit, limit)
        return merges.peak(finite, self.owners, self.begins.shape[0])


def _or_one(values: Tensor) -> Tensor:
    """Stands in for 0 where a function, or its derivative, is not finite at 0."""
    return torch.where(values == 0, 1, values)


def _variance(rows: _Rows, correction: float) -> Tensor:
    # Counting from a value of the row keeps the precision that a large mean would cost.
    values = rows.values - rows.spread(rows.shift())
    deviations = values - rows.spread(rows.total(values) / rows.lengths.clamp(min=1))
    freedom = (rows.lengths.to(values.dtype) - correction).clamp(min=0)
    return rows.total(deviations * deviations) * (freedom > 0) / _or_one(freedom)


def reduce_rows(
    name: str, data: Tensor, source: Layout, dim: int, target: Layout | None, option: float
) -> Tensor:
    rows = _Rows(data, source, dim)
    if name in ("any", "all"):
        count = rows.total(rows.values.long())
        result = count > 0 if name == "any" else count == rows.lengths
    elif name == "logsumexp":
        shift = rows.shift()
        total = rows.total((rows.values - rows.spread(shift)).exp())
        result = torch.where(total == 0, -torch.inf, shift + _or_one(total).log())
    else:
        result = _variance(rows, option)
        if name == "std":
            result = torch.where(result == 0, 0, _or_one(result).sqrt())
    return from_rows(result.to(data.dtype), data, source, target)


def _cumsum(rows: _Rows, longest: int) -> Tensor:
    """By doubling steps: differences of one long sum would lose precision, and spread NaN."""
    values = rows.values
    leaves = torch.arange(values.shape[0], device=values.device)
    first = rows.spread(rows.begins)
    for k in range(merges.doublings(longest)):
        earlier = leaves - 2**k
        reached = values.index_select(0, earlier.clamp(min=0))
        values = values + torch.where((earlier >= first)[:, None], reached, 0)
    return values


def _integer_cumsum(rows: _Rows) -> Tensor:
    """Differences of one long sum are exact, even where that sum wraps around."""
    values, running = rows.values, rows.values.cumsum(0)
    sums = running - (running - values).index_select(0, rows.spread(rows.begins))
    wrapped = ((sums - values) ^ sums) & (values ^ sums) < 0
    torch._assert_async(~wrapped.any(), "a sum does not fit in int64")
    return sums


def map_rows(name: str, data: Tensor, layout: Layout, dim: int) -> Tensor:
    rows = _Rows(data, layout, dim)
    if data.dtype is torch.int64:
        result = _integer_cumsum(rows)
    elif name == "cumsum":
        result = _cumsum(rows, layout.structure.longest(dim, len(layout) - 1))
    else:
        shifted = rows.values - rows.spread(rows.shift())
        weights = shifted.exp()
        total = _or_one(rows.total(weights))
        result = (
            weights / rows.spread(total)
            if name == "softmax"
            else shifted - rows.spread(total.log())
        )
    return from_rows(result.to(data.dtype), data, layout, layout)


def sorting_order(
    leaves: Tensor, layout: Layout, dim: int, descending: bool
) -> tuple[Tensor, Tensor]:
    owners, offsets = owners_of_leaves(layout, dim, leaves.device)
    order = leaves.argsort(dim=0, descending=descending, stable=True)
    if dim != ROOT:
        order = order.gather(0, owners[order].argsort(dim=0, stable=True))
    return order, order - offsets[owners].view(-1, *[1] * (leaves.ndim - 1))
