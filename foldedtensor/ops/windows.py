"""Cutting long rows into overlapping windows, and finding each leaf in them again."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ..slices import runs
from ..structure import Integers, Structure


class Cut(NamedTuple):
    structure: Structure
    """(window, leaf)"""
    sources: Integers
    """For each leaf of the windows: its number among the leaves, the prefix and the suffix."""
    best: Integers
    """For each original leaf: the leaf of the windows where it has most context."""


def cut_windows(offsets: Integers, size: int, step: int, prefix: int, suffix: int) -> Cut:
    """`offsets` are those of the leaves among the items. An empty item keeps one window."""
    body = size - prefix - suffix
    if body < 1:
        raise ValueError(f"a window of size {size} has no room beside its prefix and suffix")
    if not 1 <= step <= body:
        raise ValueError(
            f"step must be from 1 to {body}, the leaves that a window has room for, so that "
            f"none is skipped; it is {step}"
        )
    lengths, leaves = np.diff(offsets), offsets[-1]
    counts = 1 - (-np.maximum(lengths - body, 0) // step)
    begins = runs(offsets[:-1], counts, step)
    bodies = np.minimum(np.repeat(offsets[1:], counts) - begins, body)

    def parts(*values: Integers | int) -> Integers:
        return np.stack(np.broadcast_arrays(*values), 1).ravel()

    sources = runs(parts(leaves, begins, leaves + prefix), parts(prefix, bodies, suffix))
    widths = bodies + prefix + suffix

    # Context is the distance to the nearer edge. It peaks in one of the two windows whose
    # middles are around the leaf; the earlier one wins a tie.
    leaf = np.arange(leaves)
    rank = leaf - np.repeat(offsets[:-1], lengths)
    first, last = np.repeat(np.cumsum(counts) - counts, lengths), np.repeat(counts - 1, lengths)
    before = (rank - body // 2) // step
    earlier, later = (first + np.clip(k, 0, last) for k in (before, before + 1))

    def context(window: Integers) -> Integers:
        return np.minimum(leaf - begins[window], begins[window] + bodies[window] - 1 - leaf)

    window = np.where(context(later) > context(earlier), later, earlier)
    best = (np.cumsum(widths) - widths)[window] + prefix + leaf - begins[window]
    return Cut(Structure.from_lengths([[len(widths)], widths]), sources, best)
