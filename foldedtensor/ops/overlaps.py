"""From bounds in characters or seconds to the spans of the items that they overlap, and back."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..kernels.exact import computable
from ..layout.structure import Integers, Structure

_Pairs = NDArray[Any]


def overlapped_items(
    bounds: Tensor,
    own: Structure,
    own_parent: int,
    offsets: Tensor,
    counted: Structure,
    parent: int,
    name: str,
    offsets_name: str = "offsets",
) -> Tensor:
    """For each of the half-open `bounds`, the span from the first to the last item it overlaps.

    `bounds` is (span, 2) and nests as `own`; `offsets` is (item, 2) and nests as `counted`. The
    items of `own_parent` in the one are those of `parent` in the other, and the result counts
    from their starts. It is (span, 2), int64, on the CPU. An item whose offsets are empty, such
    as a special token's (0, 0), overlaps nothing. The other items must be in order.
    """
    if len(bounds) == 0:
        return torch.empty(0, 2, dtype=torch.int64, device="cpu")
    dtype = _common_dtype(bounds, offsets)
    wanted, of_span = _pairs(bounds, dtype, own, name), _parents(own, own_parent)
    items, held, of_item = _filled(offsets, dtype, counted, parent, offsets_name)
    if own.count(own_parent) != counted.count(parent):
        raise ValueError(f"{name} and {offsets_name} have different numbers of parents")
    if wanted.dtype.kind == "i" and wanted[:, 0].min() < 0 <= held.min(initial=0):
        at = int(wanted[:, 0].argmin())
        raise ValueError(
            f"{name}{own.core.path(at)} is {_shown(bounds, at)}, but {offsets_name} start at 0; "
            "a search that found nothing gives such a negative begin"
        )
    (begins, ends), (item_begins, item_ends) = _end_to_end(wanted, of_span, held, of_item)
    first, stop = item_ends.searchsorted(begins, "right"), item_begins.searchsorted(ends)
    missed = (first >= stop) | (begins == ends)
    if missed.any():
        at = int(missed.argmax())
        raise ValueError(
            f"{name}{own.core.path(at)} is {_shown(bounds, at)}, which overlaps none of the items "
            f"in {offsets_name}; a span needs at least one, and does not include its end"
        )
    spans = np.empty((len(wanted), 2), np.int64)
    start = counted.offsets(parent, counted.depth - 1)[of_span]
    spans[:, 0], spans[:, 1] = items[first] - start, items[stop - 1] + 1 - start
    return torch.from_numpy(spans)


def covered_bounds(
    first: Integers, stop: Integers, offsets: Tensor, counted: Structure, parent: int
) -> Tensor:
    """Where the items from each of `first` to before `stop` begin and end.

    This reverses `overlapped_items`. `first` and `stop` count from the start of the batch, and no
    span is empty. Items with empty offsets are passed over, unless a span has no others.
    """
    if len(first) == 0:
        return offsets.new_empty(0, 2, device="cpu")
    items = _filled(offsets, _common_dtype(offsets, offsets), counted, parent, "offsets")[0]
    last = stop - 1
    if len(items) < len(offsets):
        low, high = items.searchsorted(first), items.searchsorted(stop)
        some, first, last = low < high, first.copy(), first.copy()
        first[some], last[some] = items[low[some]], items[high[some] - 1]
    cells = torch.from_numpy(np.stack([2 * first, 2 * last + 1], 1))
    return computable(offsets.cpu()).take(cells)


def _parents(structure: Structure, parent: int) -> Integers:
    counts = structure.counts(parent, structure.depth - 1)
    return np.arange(len(counts)).repeat(counts)


def _filled(
    offsets: Tensor, dtype: torch.dtype, counted: Structure, parent: int, name: str
) -> tuple[Integers, _Pairs, Integers]:
    """The items whose offsets are not empty, their offsets, and their parents."""
    pairs, parents = _pairs(offsets, dtype, counted, name), _parents(counted, parent)
    items = (pairs[:, 0] < pairs[:, 1]).nonzero()[0]
    if len(items) < len(pairs):
        pairs, parents = pairs.take(items, 0), parents[items]
    falls = pairs[1:] < pairs[:-1]
    behind = (falls[:, 0] | falls[:, 1]) & (parents[1:] == parents[:-1])
    if behind.any():
        before, at = items[behind.argmax() :][:2]
        raise ValueError(
            f"{name}{counted.core.path(at)} is {_shown(offsets, at)} and comes after "
            f"{_shown(offsets, before)}, but offsets must be in order. If they start again in each "
            "item of a dim, such as each sentence, give the spans that dim too"
        )
    return items, pairs, parents


def _common_dtype(bounds: Tensor, offsets: Tensor) -> torch.dtype:
    """The dtype in which to compare bounds with offsets.

    Of two floats it is the coarser, or 0.1 in float32 would overlap what begins at 0.1.
    """
    floats = [x.dtype for x in (bounds, offsets) if x.is_floating_point()]
    if len(floats) == 2:
        return min(floats, key=lambda dtype: dtype.itemsize)
    return torch.float64 if floats else torch.int64


def _pairs(values: Tensor, dtype: torch.dtype, structure: Structure, name: str) -> _Pairs:
    if len(values) == 0:
        return np.empty((0, 2), np.float64 if dtype.is_floating_point else np.int64)
    if values.shape[1:] != (2,) or values.is_complex() or values.dtype is torch.bool:
        raise ValueError(
            f"{name}{structure.core.path(0)} holds {values.dtype} of shape "
            f"{tuple(values.shape[1:])}, but must be two numbers: a begin and an end"
        )
    cast = values.cpu().to(dtype)
    pairs = (cast.double() if dtype.is_floating_point else cast).numpy(force=True)
    ordered = pairs[:, 0] <= pairs[:, 1]
    if not ordered.all():
        at = int(ordered.argmin())
        fault = "holds a NaN" if np.isnan(pairs[at]).any() else "ends before it begins"
        raise ValueError(f"{name}{structure.core.path(at)} is {_shown(values, at)}, which {fault}")
    return pairs


def _end_to_end(
    wanted: _Pairs, of_span: Integers, held: _Pairs, of_item: Integers
) -> tuple[Integers, Integers]:
    """Both sets of pairs as (2, n) integers that compare as before, parent after parent.

    One search then serves all the parents.
    """
    both = np.concatenate([wanted, held])
    low, high = both.min().item(), both.max().item()
    if both.dtype.kind == "f" or high - low >= 2**31:
        both, low, high = np.unique(both, return_inverse=True)[1].reshape(-1, 2), 0, both.size
    shifts = np.concatenate([of_span, of_item]) * (high - low + 1)
    keys = np.subtract(both.T, low, order="C")
    keys += shifts
    return keys[:, : len(wanted)], keys[:, len(wanted) :]


def _shown(pairs: Tensor, at: Any) -> tuple[Any, ...]:
    return tuple(pairs[int(at)].tolist())
