"""Reductions in torch operations, as merges of partial results.

A state is a tuple of (row, column) tensors. A merge combines the rows that have the same
owner, and its result can be merged again, which is what `over_spans` needs.
"""

from __future__ import annotations

from collections.abc import Callable

import torch
from torch import Tensor

State = tuple[Tensor, ...]
Merge = Callable[[State, Tensor, int], State]

_LONG = 2048


def widen(rows: Tensor) -> Tensor:
    """16-bit floats add up in float32, forwards and backwards."""
    return rows.float() if rows.dtype in (torch.float16, torch.bfloat16) else rows


def with_blank_row(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])])


def finite_below(values: Tensor) -> Tensor:
    """A shift for `exp`: subtracting it from -inf gives -inf rather than NaN."""
    return values.clamp(min=torch.finfo(values.dtype).min)


def _extreme(rows: Tensor, owners: Tensor, count: int, which: str) -> Tensor:
    blank = rows.new_zeros(count, rows.shape[1])
    return blank.scatter_reduce(
        0, owners[:, None].expand(rows.shape), rows, which, include_self=False
    )


def peak(rows: Tensor, owners: Tensor, count: int) -> Tensor:
    return _extreme(rows, owners, count, "amax")


def add(state: State, owners: Tensor, count: int) -> State:
    return tuple(
        [rows.new_zeros(count, rows.shape[1]).index_add(0, owners, rows) for rows in state]
    )


def largest(state: State, owners: Tensor, count: int) -> State:
    """(value, its leaf). NaN wins, and so does the first leaf of a tie."""
    values, leaves = state
    best = peak(values, owners, count)
    wins = (values == best.index_select(0, owners)) | (values != values)
    candidates = torch.where(wins, leaves, torch.iinfo(torch.int64).max)
    return best, _extreme(candidates, owners, count, "amin")


def rescaled(state: State, owners: Tensor, count: int) -> State:
    """(shift, sums...), where each sum stands for itself times exp(shift)."""
    shift = peak(state[0], owners, count)
    scale = (state[0] - shift.index_select(0, owners)).exp()
    return shift, *add(tuple([rows * scale for rows in state[1:]]), owners, count)


def over_items(merge: Merge, state: State, owners: Tensor, count: int, longest: int) -> State:
    """Merges the rows of each owner, which are adjacent.

    torch adds rows one after the other, and a long running sum loses its precision. So the
    rows of a long item are first merged in blocks.
    """
    if longest <= _LONG:
        return merge(state, owners, count)
    leaves = owners.shape[0]
    blocks = owners + torch.arange(leaves, device=owners.device) // _LONG
    size = count + leaves // _LONG + 1
    # A block without rows goes to a spare owner, which is then dropped.
    of_blocks = torch.full((size,), count, device=owners.device).scatter(0, blocks, owners)
    merged = merge(merge(state, blocks, size), of_blocks, count + 1)
    return tuple([rows[:count] for rows in merged])


def doublings(longest: int) -> int:
    """A count whose power of 2 exceeds `longest`, in coarse steps so that one compiled graph
    serves many batches."""
    count = 4
    while 2**count <= longest:
        count += 4
    return count


def over_spans(merge: Merge, state: State, begins: Tensor, ends: Tensor, longest: int) -> State:
    """Merges the rows from each begin to its end, where spans may overlap.

    The total length of the spans is known only on the device, so no tensor may have that
    size. Instead, level k holds the merges of aligned blocks of 2**k rows, and a span
    takes at most one block from each end of each level.
    """
    device, count = begins.device, begins.shape[0]
    depth = doublings(longest)
    level = tuple([with_blank_row(rows) for rows in state])
    levels, blocks, taken, start = [], [], [], 0
    for k in range(depth):
        size = level[0].shape[0]
        first, stop = (begins + (2**k - 1)) >> k, ends >> k
        for block, bound in ((first, first), (stop - 1, stop)):
            take = (first < stop) & (bound & 1 == 1)
            blocks.append(torch.where(take, block + start, 0))
            taken.append(take)
        levels.append(level)
        start = start + size
        if k + 1 < depth:
            pairs = torch.arange(size, device=device) >> 1
            level = merge(level, pairs, (state[0].shape[0] >> (k + 1)) + 2)

    # A block that is not taken goes to a spare owner, which is then dropped.
    spans = torch.arange(count, device=device)
    owners = torch.where(torch.stack(taken), spans, spans + count).flatten()
    index = torch.cat(blocks)
    parts = [torch.cat([level[i] for level in levels]) for i in range(len(state))]
    merged = merge(tuple([rows.index_select(0, index) for rows in parts]), owners, 2 * count)
    return tuple([rows[:count] for rows in merged])
