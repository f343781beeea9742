"""Operations by name, forward and backward, on rows of three kinds and of two widths.

Each contender gets the data in its own layout, with its mask, offsets or indices ready-made.
"""

import statistics
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from torch.nn.utils.rnn import pad_sequence

import foldedtensor

from .data import fresh, offsets_of, row_lengths
from .harness import OURS, Contender, print_row, race

LEAVES = 12_000
INF = float("inf")
Recipes = dict[str, Callable[[Any], Tensor]]


def uneven_lengths() -> Tensor:
    lengths = row_lengths(LEAVES // 2, (2, 10))
    lengths[::50] = 300
    return lengths


# The variance of a single leaf is 0 here and NaN in torch, so rows have at least two.
ROWS = {
    "2-4": lambda: row_lengths(LEAVES, (2, 4)),
    "150-250": lambda: row_lengths(LEAVES, (150, 250)),
    "uneven": uneven_lengths,
}


def masked(mask: Tensor, counts: Tensor) -> Recipes:
    hole = ~mask

    def mean(x: Tensor) -> Tensor:
        return (x * mask).sum(1) / counts

    def var(x: Tensor) -> Tensor:
        return ((x - mean(x)[:, None]) * mask).square().sum(1) / (counts - 1)

    return {
        "sum": lambda x: (x * mask).sum(1),
        "mean": mean,
        "amax": lambda x: x.masked_fill(hole, -INF).amax(1),
        "amin": lambda x: x.masked_fill(hole, INF).amin(1),
        "max": lambda x: x.masked_fill(hole, -INF).max(1).values,
        "min": lambda x: x.masked_fill(hole, INF).min(1).values,
        "argmax": lambda x: x.masked_fill(hole, -INF).argmax(1),
        "argmin": lambda x: x.masked_fill(hole, INF).argmin(1),
        "var": var,
        "std": lambda x: var(x).sqrt(),
        "logsumexp": lambda x: x.masked_fill(hole, -INF).logsumexp(1),
        "any": lambda x: (x & mask).any(1),
        "all": lambda x: (x | hole).all(1),
        "softmax": lambda x: x.masked_fill(hole, -INF).softmax(1),
        "align_as": lambda rows: rows[:, None] * mask,
    }


def scattered(owners: Tensor, counts: Tensor, features: tuple[int, ...]) -> Recipes:
    index = owners.view(-1, *[1] * len(features)).expand(-1, *features)

    def reduce(x: Tensor, how: str) -> Tensor:
        rows = x.new_zeros(len(counts), *features)
        if how == "sum":
            return rows.scatter_add(0, index, x)
        return rows.scatter_reduce(0, index, x, how, include_self=False)

    def spread(rows: Tensor) -> Tensor:
        return rows.index_select(0, owners)

    def var(x: Tensor) -> Tensor:
        return reduce((x - spread(reduce(x, "sum") / counts)).square(), "sum") / (counts - 1)

    def logsumexp(x: Tensor) -> Tensor:
        shift = reduce(x.detach(), "amax")
        return reduce((x - spread(shift)).exp(), "sum").log() + shift

    def softmax(x: Tensor) -> Tensor:
        weights = (x - spread(reduce(x.detach(), "amax"))).exp()
        return weights / spread(reduce(weights, "sum"))

    ranks = torch.arange(len(owners)) - offsets_of(owners.bincount())[owners]

    def locate(x: Tensor, how: str) -> tuple[Tensor, Tensor]:
        values = reduce(x, how)
        wins = x == spread(values.detach())
        return values, reduce(ranks.view(-1, *[1] * len(features)).where(wins, len(owners)), "amin")

    return {
        "max": lambda x: locate(x, "amax")[0],
        "min": lambda x: locate(x, "amin")[0],
        "argmax": lambda x: locate(x, "amax")[1],
        "argmin": lambda x: locate(x, "amin")[1],
        "sum": lambda x: reduce(x, "sum"),
        "mean": lambda x: reduce(x, "sum") / counts,
        "amax": lambda x: reduce(x, "amax"),
        "amin": lambda x: reduce(x, "amin"),
        "var": var,
        "std": lambda x: var(x).sqrt(),
        "logsumexp": logsumexp,
        "any": lambda x: reduce(x, "amax"),
        "all": lambda x: reduce(x, "amin"),
        "softmax": softmax,
        "align_as": spread,
    }


def bags(offsets: Tensor, features: tuple[int, ...]) -> Recipes:
    index = torch.arange(offsets[-1])

    def recipe(mode: str) -> Callable[[Tensor], Tensor]:
        if features:
            return lambda x: embedding_bag(index, x, offsets[:-1], mode=mode)
        return lambda x: embedding_bag(index, x[:, None], offsets[:-1], mode=mode).view(-1)

    return {"sum": recipe("sum"), "mean": recipe("mean"), "amax": recipe("max")}


def jagged(offsets: Tensor, lengths: Tensor, features: tuple[int, ...]) -> Recipes:
    """Those of its operations on the jagged axis that have a right backward, or need none."""
    bounds = {"min_seqlen": int(lengths.min()), "max_seqlen": int(lengths.max())}

    def recipe(name: str) -> Callable[[Tensor], Tensor]:
        def run(x: Tensor) -> Tensor:
            rows = x if features else x[:, None]
            result = getattr(torch.nested.nested_tensor_from_jagged(rows, offsets, **bounds), name)(
                1
            )
            return result.view(-1, *features)

        return run

    return {name: recipe(name) for name in ("amax", "amin", "argmax", "argmin")}


def contenders(name: str, lengths: Tensor, features: tuple[int, ...]) -> dict[str, Contender]:
    sizes, offsets = lengths.tolist(), offsets_of(lengths)
    mask, tail = torch.arange(max(sizes)) < lengths[:, None], [1] * len(features)
    counts = lengths.view(-1, *tail).float()
    leaves, rows = (sum(sizes), *features), (len(sizes), *features)
    # No two values tie, since the contenders share out a tie's gradient differently.
    data = torch.randperm(torch.Size(rows if name == "align_as" else leaves).numel()).float()
    data = (1 + data * 8 / len(data)).view(-1, *features)
    if name in ("any", "all"):
        data = data > (8.99 if name == "any" else 1.01)
    per_leaf = name in ("softmax", "align_as")
    grad = torch.randn(leaves if per_leaf else rows)
    has_backward = name not in ("argmax", "argmin", "any", "all")

    def pad(tensor: Tensor) -> Tensor:
        return pad_sequence(tensor.split(sizes), True) if len(tensor) == leaves[0] else tensor

    def contender(
        recipe: Callable[[Any], Tensor], given: Tensor, grad: Tensor, **options: Any
    ) -> Contender:
        given.requires_grad_(has_backward)

        def run(prepared: Any) -> tuple[Tensor, ...]:
            output = recipe(given if prepared is None else prepared)
            return (
                (output, *torch.autograd.grad(output, given, grad)) if has_backward else (output,)
            )

        return Contender(run, **options)

    def ours(x: Any) -> Tensor:
        result = x[0].align_as(x[1]) if name == "align_as" else getattr(x, name)("leaf")
        return (result.values if name in ("max", "min") else result).as_tensor()

    prepare = fresh(
        foldedtensor, torch.empty(leaves) if name == "align_as" else data, lengths, False
    )

    def parent_and_child() -> tuple[Any, Any]:
        return foldedtensor.as_folded_tensor(
            data, None, ("row",), lengths=[[len(sizes)]]
        ), prepare()

    found = {
        "masked": contender(
            masked(mask.view(*mask.shape, *tail), counts)[name],
            pad(data),
            pad(grad),
            result=lambda outputs: [x[mask] if x.ndim > data.ndim else x for x in outputs],
        )
    }
    flat_peers = {
        "scatter": scattered(torch.repeat_interleave(lengths), counts, features),
        "embedding_bag": bags(offsets, features),
        "jagged": jagged(offsets, lengths, features),
    }
    found |= {peer: contender(r[name], data, grad) for peer, r in flat_peers.items() if name in r}
    setup = parent_and_child if name == "align_as" else prepare
    return {OURS: contender(ours, data, grad, prepare=setup), **found}


def main() -> None:
    print(f"\n### Named operations on {LEAVES:,} leaves: our time (speed-up over the best peer)\n")
    shapes = [(rows, features) for features in ((), (64,)) for rows in ROWS]
    columns = [f"Rows {rows}{' x 64' if features else ''}" for rows, features in shapes]
    print_row(["Operation", *columns, "Geometric mean"], header=True)
    everything = []
    for name in masked(torch.ones(1, dtype=torch.bool), torch.ones(1)):
        cells, speed_ups = [], []
        for rows, features in shapes:
            times = race(contenders(name, ROWS[rows](), features))
            ours = times.pop(OURS)
            speed_ups.append(min(times.values()) / ours)
            cells.append(f"{ours:,.0f} ({speed_ups[-1]:.1f}x)")
        print_row([f"`{name}`", *cells, f"{statistics.geometric_mean(speed_ups):.1f}x"])
        everything += speed_ups
    mean = statistics.geometric_mean(everything)
    print(f"\nOver the fastest peer: geometric mean {mean:.1f}x, worst {min(everything):.1f}x.")
