"""Operations that choose, reorder or join items. Peers work out the new lengths too."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import awkward as ak
import torch
from torch import Tensor

import foldedtensor
from foldedtensor import Batch, SortByLength

from .harness import COPY, OURS, Contender, Contenders, copying
from .inputs import Input, offsets_of
from .recipes import Case, Recipes, as_leaf, on_each_input, with_backward

SIZE, STEP = 16, 12


def runs(starts: Tensor, lengths: Tensor) -> Tensor:
    shifts = (starts - lengths.cumsum(0) + lengths).repeat_interleave(lengths)
    return shifts + torch.arange(len(shifts))


def last_leaves(given: Input) -> Recipes:
    def flat(x: Tensor) -> Tensor:
        lengths = given.lengths.clamp(max=8)
        return x.index_select(0, runs(given.offsets[1:] - lengths, lengths))

    def padded(x: Tensor) -> Tensor:
        lengths = given.lengths.clamp(max=8)
        if given.side == "left":
            return x[:, -8:].clone()
        ranks = torch.arange(min(8, given.longest))
        chosen = x[torch.arange(given.rows)[:, None], (given.lengths - lengths)[:, None] + ranks]
        return chosen * given.wide(ranks < lengths[:, None])

    return Recipes(
        lambda x: x[{"leaf": slice(-8, None)}],
        {"indexing": padded},
        {"index_select": flat},
        lambda array: ak.to_packed(array[:, -8:]),
    )


def filtered(given: Input) -> Recipes:
    keep = torch.rand(given.leaves) < 0.7
    folded, nested = given.fold(keep, False), given.awkward(keep)
    folded = folded.refold(-2, -1) if given.is_padded else folded

    def flat(x: Tensor) -> Tensor:
        kept = keep.nonzero()[:, 0]
        torch.searchsorted(kept, given.offsets).diff()
        return x.index_select(0, kept)

    return Recipes(
        lambda x: x.filter(folded), {}, {"index_select": flat}, lambda a: ak.to_packed(a[nested])
    )


def flipped(given: Input) -> Recipes:
    def flat(x: Tensor) -> Tensor:
        return x.index_select(
            0, (given.offsets[1:] - 1).index_select(0, given.owners) - given.ranks
        )

    def padded(x: Tensor) -> Tensor:
        ends = given.lengths if given.side == "right" else 2 * given.longest - given.lengths
        index = (ends[:, None] - 1 - torch.arange(given.longest)) % given.longest
        return x.gather(1, given.wide(index).expand(x.shape))

    return Recipes(
        lambda x: x.flip("leaf"),
        {"gather": padded},
        {"index_select": flat},
        lambda array: ak.to_packed(array[:, ::-1]),
    )


def ends_of_rows(given: Input, fills: bool) -> Recipes | None:
    if not min(given.sizes):
        return None
    ranks = torch.tensor([0, -1])

    def both_ends() -> Tensor:
        return torch.stack([given.offsets[:-1], given.offsets[1:] - 1], 1).flatten()

    def padded(x: Tensor) -> Tensor:
        cells, index = x.flatten(0, 1), given.positions.index_select(0, both_ends())
        if fills:
            return cells.index_fill(0, index, 0).view(x.shape)
        return cells.index_select(0, index).unflatten(0, (-1, 2))

    if fills:
        flat = {"index_fill": lambda x: x.index_fill(0, both_ends(), 0)}
        return Recipes(lambda x: x.index_fill("leaf", ranks, 0), {"indexing": padded}, flat)
    return Recipes(
        lambda x: x.index_select("leaf", ranks),
        {"indexing": padded},
        {"index_select": lambda x: x.index_select(0, both_ends())},
        lambda array: ak.to_packed(array[:, [0, -1]]),
    )


def joined_rows(given: Input) -> Recipes:
    def flat(x: Tensor) -> Tensor:
        index = runs(given.offsets[:-1].repeat_interleave(2), given.lengths.repeat_interleave(2))
        second = torch.arange(2 * given.rows).remainder(2) * given.leaves
        index += second.repeat_interleave(given.lengths.repeat_interleave(2))
        return torch.cat([x, x]).index_select(0, index)

    def placed(x: Tensor) -> Tensor:
        first = given.index + given.offsets.index_select(0, given.owners)
        result = x.new_empty(2 * given.leaves, *given.features).index_put_((first,), x)
        return result.index_put_((first + given.lengths.index_select(0, given.owners),), x)

    return Recipes(
        lambda x: foldedtensor.cat([x, x], "leaf"),
        flat={"index_select": flat, "index_put": placed},
        awkward=lambda array: ak.to_packed(ak.concatenate([array, array], axis=1)),
    )


def joined_batches(given: Input) -> Recipes:
    def join(x: Tensor) -> Tensor:
        offsets_of(torch.cat([given.lengths, given.lengths]))
        return torch.cat([x, x])

    return Recipes(
        lambda x: foldedtensor.cat([x, x], given.names[0]),
        {"padded cat": join},
        {"cat": join},
        lambda array: ak.concatenate([array, array]),
    )


def by_length(given: Input, as_transform: bool) -> Recipes | None:
    if not given.is_padded or given.side == "left":
        return None
    transform = SortByLength("x")

    def ours(x: Any) -> Tensor:
        return (
            transform(Batch(x=x))["x"] if as_transform else foldedtensor.sort_batch_by_length(x)[0]
        )

    def padded(x: Tensor) -> Tensor:
        _, order = given.lengths.sort(descending=True, stable=True)
        order.argsort()
        return x.index_select(0, order)

    return Recipes(ours, {"index_select": padded})


def windowed(given: Input) -> Contenders | None:
    """Cuts the rows into windows, and merges these again."""
    if given.side == "left":
        return None
    data = given.data.requires_grad_(given.has_gradient)
    grad = given.data.detach().clone() if given.has_gradient else None

    def ours(x: Any) -> Tensor:
        windows = x.windows("row", size=SIZE, step=STEP)
        return windows.merge(windows.inputs)

    def indexing(x: Tensor) -> Tensor:
        counts = 1 + (given.lengths - SIZE + STEP - 1).clamp(min=0) // STEP
        owners, firsts = torch.repeat_interleave(counts), counts.cumsum(0) - counts
        begins = (torch.arange(len(owners)) - firsts[owners]) * STEP
        ranks = begins[:, None] + torch.arange(min(SIZE, given.longest))
        present = ranks < given.lengths[owners, None]
        starts = owners * given.longest if given.is_padded else given.offsets[owners]
        cells = x.flatten(0, 1) if given.is_padded else x
        inputs = cells.index_select(0, ((starts[:, None] + ranks) * present).flatten())
        inputs = inputs * given.wide(present.flatten())
        window = ((given.ranks - (SIZE - STEP) // 2) // STEP).clamp(min=0)
        window = window.minimum(counts[given.owners] - 1)
        best = (firsts[given.owners] + window) * ranks.shape[1] + given.ranks - window * STEP
        leaves = inputs.index_select(0, best)
        if not given.is_padded:
            return leaves
        return cells.new_zeros(cells.shape).index_put_((given.positions,), leaves).view(x.shape)

    return {
        OURS: Contender(with_backward(ours, data, grad), lambda: as_leaf(given)),
        "indexing": Contender(with_backward(indexing, data, grad)),
        COPY: copying(data.nbytes * (4 if given.has_gradient else 2)),
    }


def cases() -> Iterator[Case]:
    return on_each_input(
        {
            "x[{name: slice}]": last_leaves,
            "filter": filtered,
            "flip": flipped,
            "index_select": partial(ends_of_rows, fills=False),
            "index_fill": partial(ends_of_rows, fills=True),
            "cat rows": joined_rows,
            "cat batches": joined_batches,
            "sort_batch_by_length": partial(by_length, as_transform=False),
            "SortByLength": partial(by_length, as_transform=True),
            "windows and merge": windowed,
        }
    )
