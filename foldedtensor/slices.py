"""Python's slices, applied to the items of every parent at once."""

from __future__ import annotations

import operator

import numpy as np

from .structure import Integers

_HUGE = 2**62


def check_slice(cut: slice) -> slice:
    """The same slice, with a step, and with bounds that int64 arithmetic can take."""
    if not isinstance(cut, slice):
        raise ValueError(f"a slice is expected, not {cut!r}")
    start, stop, step = (
        None if bound is None else max(-_HUGE, min(operator.index(bound), _HUGE))
        for bound in (cut.start, cut.stop, cut.step)
    )
    if step == 0:
        raise ValueError("the step of a slice cannot be zero")
    return slice(start, stop, step or 1)


def runs(starts: Integers, lengths: Integers, step: int = 1) -> Integers:
    """`length` numbers from each start, one run after the other."""
    ranks = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return np.repeat(starts, lengths) + ranks * step


def slice_items(offsets: Integers, cut: slice) -> tuple[Integers, Integers]:
    """The items that a checked slice keeps, and how many of them each parent has."""
    lengths, forwards = np.diff(offsets), cut.step > 0
    lowest, highest = (0 * lengths, lengths) if forwards else (0 * lengths - 1, lengths - 1)

    def place(bound: int | None, default: Integers) -> Integers:
        if bound is None:
            return default
        return np.clip(lengths + bound if bound < 0 else bound, lowest, highest)

    start = place(cut.start, lowest if forwards else highest)
    stop = place(cut.stop, highest if forwards else lowest)
    counts = np.maximum(-((start - stop) // cut.step), 0)
    return runs(offsets[:-1] + start, counts, cut.step), counts
