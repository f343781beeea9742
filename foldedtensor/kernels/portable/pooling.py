"""Between leaves and ranges of them."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...layout.devices import send
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, encode_pad_value
from ..exact import computable, is_whole, require_unwrapped
from ..spans import SpanBounds
from . import merges
from .moves import compose, descend, gather, owners_of_leaves, parents_of, scatter, take


class Ranges(NamedTuple):
    begins: Tensor
    ends: Tensor
    owners: Tensor | None
    """Each leaf's range, if each leaf is in exactly one."""
    longest: int
    """No range has more leaves."""


def item_ranges(layout: Layout, dim: int, device: torch.device) -> Ranges:
    owners, offsets = owners_of_leaves(layout, dim, device)
    longest = layout.structure.longest(dim, len(layout) - 1)
    return Ranges(offsets[:-1], offsets[1:], owners, longest)


def span_ranges(layout: Layout, spans: SpanBounds, device: torch.device) -> Ranges:
    structure, bounds = layout.structure, send(spans.bounds, device)
    starts = compose(structure, spans.parent, spans.over, device)
    if spans.structure is None:
        parents = torch.zeros_like(bounds[:, 0])
    else:
        groups = compose(spans.structure, spans.own_parent, spans.structure.depth - 1, device)
        parents = parents_of(groups, bounds.shape[0])
    start = starts[parents]
    begins, ends = bounds.unbind(1)
    valid = (begins >= 0) & (begins <= ends) & (ends <= starts[parents + 1] - start)
    torch._assert_async(valid.all(), "a span ends before it begins, or leaves its parent")
    items = (bounds + start[:, None]).clamp(0, structure.count(spans.over))
    leaves = descend(structure, items, spans.over, structure.depth - 1)
    return Ranges(
        leaves[:, 0], leaves[:, 1], None, structure.longest(spans.parent, structure.depth - 1)
    )


def _merge_ranges(merge: merges.Merge, state: merges.State, ranges: Ranges) -> merges.State:
    if ranges.owners is not None:
        return merges.over_items(
            merge, state, ranges.owners, ranges.begins.shape[0], ranges.longest
        )
    return merges.over_spans(merge, state, ranges.begins, ranges.ends, ranges.longest)


def as_rows(data: Tensor, layout: Layout) -> Tensor:
    """The leaves as (leaf, feature)."""
    leaves = gather(data, layout)
    return leaves.reshape(leaves.shape[0], math.prod(leaves.shape[1:]))


def from_rows(rows: Tensor, like: Tensor, source: Layout, target: Layout | None) -> Tensor:
    features = like.shape[len(source.data_dims) :]
    return scatter(rows.reshape(rows.shape[0], *features), target, 0)


def _pick(rows: Tensor, chosen: Tensor, ranges: Ranges) -> Tensor:
    """The chosen leaf of each range and feature."""
    chosen = torch.where((ranges.ends > ranges.begins)[:, None], chosen, rows.shape[0])
    return merges.with_blank_row(rows).gather(0, chosen.expand(-1, rows.shape[1]))


def _locate(rows: Tensor, ranges: Ranges, largest: bool) -> Tensor:
    values = rows.detach()
    if not values.is_floating_point():
        values = values.long()
    if not largest:
        values = -values if values.is_floating_point() else ~values
    leaves = torch.arange(rows.shape[0], device=rows.device)[:, None].expand(rows.shape)
    return _merge_ranges(merges.largest, (values, leaves), ranges)[1]


def _sum(rows: Tensor, ranges: Ranges, dtype: torch.dtype) -> Tensor:
    return _merge_ranges(merges.add, (rows.to(dtype),), ranges)[0]


def reduce(
    data: Tensor, source: Layout, ranges: Ranges, target: Layout | None, mode: str
) -> Tensor:
    rows = as_rows(computable(data), source)
    whole = is_whole(data.dtype)
    if mode in ("first", "last"):
        chosen = ranges.begins if mode == "first" else ranges.ends - 1
        result = _pick(merges.widen(rows), chosen[:, None], ranges).to(data.dtype)
    elif mode in ("max", "min"):
        chosen = _locate(rows, ranges, mode == "max")
        result = _pick(merges.widen(rows), chosen, ranges).to(data.dtype)
    elif whole and mode == "sum":
        result = _sum(rows, ranges, torch.int64)
        if data.dtype is torch.int64:
            require_unwrapped(result, _sum(rows, ranges, torch.float32))
    else:
        result = _sum(rows, ranges, torch.float64 if whole else merges.widen(rows).dtype)
        if mode == "mean":
            result = result / (ranges.ends - ranges.begins).clamp(min=1)[:, None]
        result = result.to(torch.get_default_dtype() if whole else data.dtype)
    return from_rows(result, data, source, target)


def attend(
    data: Tensor, source: Layout, ranges: Ranges, target: Layout | None, scores: Tensor
) -> Tensor:
    rows = merges.widen(as_rows(data, source))
    scores = scores.to(rows.dtype)[:, None]
    shift = merges.finite_below(scores.detach())
    weights = (scores - shift).exp()
    state = (shift, weights, weights * rows)
    _, total, weighted = _merge_ranges(merges.rescaled, state, ranges)
    result = weighted / torch.where(total == 0, 1, total)
    return from_rows(result.to(data.dtype), data, source, target)


def locate(
    data: Tensor, source: Layout, ranges: Ranges, target: Layout | None, largest: bool
) -> tuple[Tensor, Tensor]:
    rows = as_rows(computable(data), source)
    chosen = _locate(rows, ranges, largest)
    ranks = torch.where((ranges.ends > ranges.begins)[:, None], chosen - ranges.begins[:, None], -1)
    values = from_rows(_pick(rows, chosen, ranges).to(data.dtype), data, source, target)
    return values, from_rows(ranks, data, source, None)


def broadcast(rows: Tensor, source: Layout, dim: int, target: Layout, pad: Number) -> Tensor:
    encode_pad_value(pad, rows.dtype)
    owners, _ = owners_of_leaves(target, dim, rows.device)
    leaves = take(merges.widen(gather(rows, source)), owners)
    return scatter(leaves.to(rows.dtype), target, pad)
