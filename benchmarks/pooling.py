"""`pool` and `pool_spans`, and their transforms."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from foldedtensor import Batch, Pool, PoolSpans

from .inputs import Input
from .named import bag, masked, peers, scattered
from .recipes import Case, Recipes, on_each_input


def pool(mode: str, given: Input, as_transform: bool = False) -> Recipes | None:
    if given.dtype is torch.bool:
        return None
    transform = Pool("x", "row", mode)
    return Recipes(
        (lambda x: transform(Batch(x=x))["x"]) if as_transform else lambda x: x.pool("row", mode),
        **peers("amax" if mode == "max" else mode, given),
    )


def pool_first(given: Input) -> Recipes:
    firsts = given.offsets[:-1].clamp(max=given.leaves - 1)
    present = given.wide(given.lengths > 0)

    def take(x: Tensor, index: Tensor) -> Tensor:
        rows = x.index_select(0, index)
        return rows if min(given.sizes) else rows * present

    cells = given.positions[firsts]
    return Recipes(
        lambda x: x.pool("row", "first"),
        padded={"indexing": lambda x: take(x.flatten(0, 1), cells)},
        flat={"index_select": lambda x: take(x, firsts)},
    )


def pool_scores(given: Input) -> Recipes | None:
    if not given.features:
        return None
    one = Input(given.lengths, dtype=given.dtype, is_padded=given.is_padded, side=given.side)
    on_padded, on_flat = masked(one)["softmax"], scattered(one)["softmax"]
    flat, padded, starts = one.flat, one.padded, given.offsets[:-1]

    def weighted(x: Tensor) -> Tensor:
        return embedding_bag(given.index, x, starts, mode="sum", per_sample_weights=on_flat(flat))

    return Recipes(
        lambda x: x.pool("row", scores=one.data),
        padded={"bmm": lambda x: (on_padded(padded).nan_to_num()[:, None] @ x)[:, 0]},
        flat={"embedding_bag": weighted},
    )


def pool_spans(mode: str, given: Input, as_transform: bool = False) -> Recipes | None:
    """Spans as long as the rows, at random places, so that they overlap."""
    if not given.has_gradient:
        return None
    begins = (torch.rand(given.rows) * (given.leaves - given.lengths)).long()
    members, starts = begins[given.owners] + given.ranks, given.offsets[:-1]
    spans = torch.stack([begins, begins + given.lengths], 1)
    transform = PoolSpans("x", "spans", "leaf", mode, absolute=True)
    cells = bag(given, mode, given.positions[members], starts)
    reduce = scattered(given)["amax" if mode == "max" else mode]
    return Recipes(
        (lambda x: transform(Batch(x=x, spans=spans))["x"])
        if as_transform
        else lambda x: x.pool_spans(spans, over="leaf", absolute=True, mode=mode),
        padded={"padded embedding_bag": lambda x: cells(x.flatten(0, 1))},
        flat={
            "embedding_bag": bag(given, mode, members, starts),
            "scatter": lambda x: reduce(x.index_select(0, members)),
            "segment_reduce": lambda x: torch.segment_reduce(
                x.index_select(0, members), mode, offsets=given.offsets
            ),
        },
    )


def cases() -> Iterator[Case]:
    return on_each_input(
        {
            "pool mean": partial(pool, "mean"),
            "pool max": partial(pool, "max"),
            "pool first": pool_first,
            "pool scores": pool_scores,
            "pool_spans mean": partial(pool_spans, "mean"),
            "pool_spans max": partial(pool_spans, "max"),
            "Pool": partial(pool, "mean", as_transform=True),
            "PoolSpans": partial(pool_spans, "mean", as_transform=True),
        }
    )
