"""Reductions and scans by name, and `align_as`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import awkward as ak
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

import foldedtensor

from .inputs import Input
from .recipes import Case, Recipe, Recipes, on_each_input

OF_NUMBERS = ["sum", "mean", "amax", "amin", "max", "min", "argmax", "argmin", "cumsum", "sort"]
OF_FLOATS = ["var", "std", "logsumexp", "softmax", "log_softmax"]
OF_BOOLS = ["any", "all"]


def masked(given: Input) -> dict[str, Recipe]:
    mask, counts = given.wide(given.mask), given.counts
    hole, huge = ~mask, torch.inf if given.has_gradient else 2**62
    # Sorting sends the padding to the side where it belongs.
    beyond = huge if given.side == "right" else -huge
    starts = 0 if given.side == "right" else given.wide(given.longest - given.lengths)

    def mean(x: Tensor) -> Tensor:
        return (x * mask).sum(1) / counts

    def var(x: Tensor) -> Tensor:
        return ((x - mean(x)[:, None]) * mask).square().sum(1) / (counts - 1)

    def rank(place: Tensor) -> Tensor:
        return place if given.side == "right" else place - starts

    return {
        "sum": lambda x: (x * mask).sum(1),
        "mean": mean,
        "amax": lambda x: x.masked_fill(hole, -huge).amax(1),
        "amin": lambda x: x.masked_fill(hole, huge).amin(1),
        "max": lambda x: x.masked_fill(hole, -huge).max(1).values,
        "min": lambda x: x.masked_fill(hole, huge).min(1).values,
        "argmax": lambda x: rank(x.detach().masked_fill(hole, -huge).argmax(1)),
        "argmin": lambda x: rank(x.detach().masked_fill(hole, huge).argmin(1)),
        "var": var,
        "std": lambda x: var(x).sqrt(),
        "logsumexp": lambda x: x.masked_fill(hole, -huge).logsumexp(1),
        "any": lambda x: (x & mask).any(1),
        "all": lambda x: (x | hole).all(1),
        "softmax": lambda x: x.masked_fill(hole, -huge).softmax(1),
        "log_softmax": lambda x: x.masked_fill(hole, -huge).log_softmax(1),
        "cumsum": lambda x: (x * mask).cumsum(1),
        "sort": lambda x: x.masked_fill(hole, beyond).sort(dim=1, stable=True).values,
    }


def scattered(given: Input) -> dict[str, Recipe]:
    owners, counts = given.owners, given.counts
    index = given.wide(owners).expand(-1, *given.features)

    def reduce(x: Tensor, how: str) -> Tensor:
        rows = x.new_zeros(given.rows, *given.features)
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

    def locate(x: Tensor, how: str) -> tuple[Tensor, Tensor]:
        values = reduce(x, how)
        wins = x == spread(values.detach())
        return values, reduce(given.wide(given.ranks).where(wins, given.leaves), "amin")

    def cumsum(x: Tensor) -> Tensor:
        running = x.cumsum(0, dtype=torch.float64 if given.has_gradient else None)
        return (running - (running - x).index_select(0, firsts)).to(x.dtype)

    def sort(x: Tensor) -> Tensor:
        order = x.argsort(dim=0, stable=True)
        return x.gather(0, order.gather(0, owners[order].argsort(dim=0, stable=True)))

    firsts = given.offsets[owners]
    return {
        "max": lambda x: locate(x, "amax")[0],
        "min": lambda x: locate(x, "amin")[0],
        "argmax": lambda x: locate(x.detach(), "amax")[1],
        "argmin": lambda x: locate(x.detach(), "amin")[1],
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
        "log_softmax": lambda x: x - spread(logsumexp(x)),
        "cumsum": cumsum,
        "sort": sort,
    }


def bag(given: Input, mode: str, index: Tensor, starts: Tensor) -> Recipe:
    if given.features:
        return lambda x: embedding_bag(index, x, starts, mode=mode)
    return lambda x: embedding_bag(index, x[:, None], starts, mode=mode).view(-1)


def jagged(given: Input, name: str) -> Recipe:
    bounds = {"min_seqlen": min(given.sizes), "max_seqlen": given.longest}

    def run(x: Tensor) -> Tensor:
        rows = x if given.features else x[:, None]
        nested = torch.nested.nested_tensor_from_jagged(rows, given.offsets, **bounds)
        return getattr(nested, name)(1).view(-1, *given.features)

    return run


def peers(name: str, given: Input) -> dict[str, Any]:
    """The fields of `Recipes` but for ours."""
    padded, flat = {"masked": masked(given)[name]}, {"scatter": scattered(given)[name]}
    mode = {"sum": "sum", "mean": "mean", "amax": "max"}.get(name)
    if mode and given.has_gradient:
        flat["embedding_bag"] = bag(given, mode, given.index, given.offsets[:-1])
        flat["segment_reduce"] = lambda x: torch.segment_reduce(x, mode, offsets=given.offsets)
        if given.is_padded:
            cells = bag(given, mode, given.positions, given.offsets[:-1])
            padded["embedding_bag"] = lambda x: cells(x.flatten(0, 1))
            del flat["embedding_bag"]
    # Its other operations on the jagged axis have no backward.
    if name in ("amax", "amin", "argmax", "argmin"):
        flat["jagged"] = jagged(given, name)
    function = getattr(ak, name.replace("amax", "max").replace("amin", "min"), None)
    return {"padded": padded, "flat": flat, "awkward": function and partial(function, axis=-1)}


def named(name: str, given: Input) -> Recipes | None:
    suited = OF_BOOLS if given.dtype is torch.bool else OF_NUMBERS + OF_FLOATS * given.has_gradient

    def ours(x: Any) -> Tensor:
        result = getattr(x, name)("leaf")
        return result.values if isinstance(result, tuple) else result

    if name in ("var", "std") and 1 in given.sizes:
        return None  # The variance of a single leaf is NaN in torch.
    return Recipes(ours, **peers(name, given)) if name in suited else None


def align_as(given: Input) -> Recipes:
    rows, mask = given.values(given.rows), given.wide(given.mask)
    rows.requires_grad_(given.has_gradient)
    parents = foldedtensor.as_folded_tensor(
        rows, ["row"], given.names[:-1], lengths=given.nesting[:-1]
    )
    return Recipes(
        parents.align_as,
        padded={"masked": lambda rows: rows[:, None] * mask},
        flat={"index_select": lambda rows: rows.index_select(0, given.owners)},
        awkward=lambda array: ak.broadcast_arrays(rows.numpy(), array)[0],
        operand=rows,
    )


def cases() -> Iterator[Case]:
    operations = {name: partial(named, name) for name in OF_NUMBERS + OF_FLOATS + OF_BOOLS}
    return on_each_input({**operations, "align_as": align_as})
