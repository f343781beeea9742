"""The backend for other devices and for tracers, made of torch operations.

Sizes come from the structure on the host, so nothing here waits for the device.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..layout import FoldedTensorLayout as Layout
from ..padding import Number, encode_pad_value
from ..structure import ROOT, Structure
from . import merges
from .spans import SpanBounds


class Ranges(NamedTuple):
    begins: Tensor
    ends: Tensor
    owners: Tensor | None
    """Each leaf's range, if each leaf is in exactly one."""
    longest: int
    """No range has more leaves."""


def _descend(structure: Structure, items: Tensor, outer: int, inner: int) -> Tensor:
    """For items of `outer`, the first item of `inner` in each."""
    for dim in range(outer + 1, inner + 1):
        items = structure.up_to(dim).offsets_on(items.device)[items]
    return items


def compose(structure: Structure, outer: int, inner: int, device: torch.device) -> Tensor:
    """The offsets of the items of `inner` among those of `outer`."""
    if outer == inner:
        return torch.arange(structure.count(inner) + 1, device=device)
    return _descend(structure, structure.up_to(outer + 1).offsets_on(device), outer + 1, inner)


def _parents(offsets: Tensor, count: int) -> Tensor:
    items = torch.arange(count, device=offsets.device)
    return torch.searchsorted(offsets, items, right=True) - 1


def indexer(layout: Layout, device: torch.device) -> Tensor:
    structure, outer = layout.structure, ROOT
    positions = torch.zeros(1, dtype=torch.int64, device=device)
    for dim, width in zip(layout.data_dims, layout.shape, strict=True):
        offsets, count = compose(structure, outer, dim, device), structure.count(dim)
        if layout.padding.side == "left":
            shifts = (positions + 1) * width - offsets[1:]
        else:
            shifts = positions * width - offsets[:-1]
        positions = shifts[_parents(offsets, count)] + torch.arange(count, device=device)
        outer = dim
    return positions


def _positions(layout: Layout, device: torch.device) -> Tensor:
    if is_dynamo_compiling() or torch._C._are_functorch_transforms_active():
        return indexer(layout, device)
    positions = layout.positions
    if positions is None or positions.device != device:
        with torch.inference_mode(False):
            positions = indexer(layout, device)
        if type(positions) is Tensor:
            layout.positions = positions
    return positions


def mask(layout: Layout, device: torch.device) -> Tensor:
    return scatter(torch.ones(layout.leaves, dtype=torch.bool, device=device), layout, 0)


def gather(data: Tensor, layout: Layout) -> Tensor:
    """The leaves along one axis; `data` itself if they already are."""
    if layout.is_flat:
        return data
    cells = data.flatten(0, len(layout.data_dims) - 1)
    return cells.index_select(0, _positions(layout, data.device))


def scatter(leaves: Tensor, layout: Layout | None, pad: Number) -> Tensor:
    """The reverse of `gather`."""
    if layout is None or layout.is_flat:
        return leaves
    cells = leaves.new_full((math.prod(layout.shape), *leaves.shape[1:]), pad)
    cells = cells.index_put_((_positions(layout, leaves.device),), leaves)
    return cells.view(*layout.shape, *leaves.shape[1:])


def move(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    encode_pad_value(pad, data.dtype)
    if source.is_flat and target.is_flat:
        return data.clone()
    return scatter(gather(data, source), target, pad)


def _longest(structure: Structure, dim: int) -> int:
    leaf = structure.depth - 1
    return structure.count(leaf) if dim == ROOT else structure.widths((dim, leaf))[1]


def item_ranges(layout: Layout, dim: int, device: torch.device) -> Ranges:
    offsets = compose(layout.structure, dim, layout.data_dims[-1], device)
    return Ranges(offsets[:-1], offsets[1:], _parents(offsets, layout.leaves), 0)


def span_ranges(layout: Layout, spans: SpanBounds, device: torch.device) -> Ranges:
    structure, bounds = layout.structure, spans.bounds.to(device, non_blocking=True)
    starts = compose(structure, spans.parent, spans.over, device)
    if spans.structure is None:
        parents = torch.zeros_like(bounds[:, 0])
    else:
        groups = compose(spans.structure, spans.own_parent, spans.structure.depth - 1, device)
        parents = _parents(groups, bounds.shape[0])
    start = starts[parents]
    begins, ends = bounds.unbind(1)
    valid = (begins >= 0) & (begins <= ends) & (ends <= starts[parents + 1] - start)
    torch._assert_async(valid.all(), "a span ends before it begins, or leaves its parent")
    items = (bounds + start[:, None]).clamp(0, structure.count(spans.over))
    leaves = _descend(structure, items, spans.over, structure.depth - 1)
    return Ranges(leaves[:, 0], leaves[:, 1], None, _longest(structure, spans.parent))


def _merge_ranges(merge: merges.Merge, state: merges.State, ranges: Ranges) -> merges.State:
    if ranges.owners is not None:
        return merge(state, ranges.owners, ranges.begins.shape[0])
    return merges.over_spans(merge, state, ranges.begins, ranges.ends, ranges.longest)


def _rows(data: Tensor, layout: Layout) -> Tensor:
    """The leaves as (leaf, feature)."""
    leaves = gather(data, layout)
    return leaves.reshape(leaves.shape[0], math.prod(leaves.shape[1:]))


def _place(rows: Tensor, like: Tensor, source: Layout, target: Layout | None) -> Tensor:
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
    rows = _rows(data, source)
    whole = not (data.is_floating_point() or data.is_complex())
    if mode in ("first", "last"):
        chosen = ranges.begins if mode == "first" else ranges.ends - 1
        result = _pick(merges.widen(rows), chosen[:, None], ranges).to(data.dtype)
    elif mode in ("max", "min"):
        chosen = _locate(rows, ranges, mode == "max")
        result = _pick(merges.widen(rows), chosen, ranges).to(data.dtype)
    elif whole and mode == "sum":
        result = _sum(rows, ranges, torch.int64)
        if data.dtype is torch.int64:
            # A wrapped sum is a multiple of 2**64 away from the approximate one.
            fits = (_sum(rows, ranges, torch.float32) - result).abs() < 2.0**63
            torch._assert_async(fits.all(), "a sum does not fit in int64")
    else:
        result = _sum(rows, ranges, torch.float64 if whole else merges.widen(rows).dtype)
        if mode == "mean":
            result = result / (ranges.ends - ranges.begins).clamp(min=1)[:, None]
        result = result.to(torch.get_default_dtype() if whole else data.dtype)
    return _place(result, data, source, target)


def attend(
    data: Tensor, source: Layout, ranges: Ranges, target: Layout | None, scores: Tensor
) -> Tensor:
    rows = merges.widen(_rows(data, source))
    scores = scores.to(rows.dtype)[:, None]
    shift = merges.finite_below(scores.detach())
    weights = (scores - shift).exp()
    state = (shift, weights, weights * rows)
    _, total, weighted = _merge_ranges(merges.rescaled, state, ranges)
    result = weighted / torch.where(total == 0, 1, total)
    return _place(result.to(data.dtype), data, source, target)


def softmax_by_owner(scores: Tensor, owners: Tensor, count: int) -> Tensor:
    shift = merges.peak(merges.finite_below(scores.detach()[:, None]), owners, count)[:, 0]
    weights = (scores - shift[owners]).exp()
    (total,) = merges.add((weights[:, None],), owners, count)
    return weights / torch.where(total == 0, 1, total)[owners, 0]
