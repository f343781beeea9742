"""Operations that derive structure. Each peer builds its own indices from the lengths."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .harness import COPY, OURS, Contender, Contenders, copying
from .inputs import Input, between, offsets_of
from .recipes import Case, as_leaf, with_backward
from .selection import runs

WIDTH, BEFORE, BEST = 8, 5, 10
SIZES = {
    "usual": lambda: between(5, 40),
    "10x": lambda: between(5, 40, 120_000),
    "long rows": lambda: between(100, 900),
}
Recipe = Callable[[Tensor], Tensor]


def places_in(lengths: Tensor) -> Tensor:
    return runs(torch.zeros_like(lengths), lengths)


def race_on(given: Input, ours: Recipe, **peers: Recipe) -> Contenders:
    """All take and give flat tensors. A result of floats includes its backward."""
    data = given.flat.requires_grad_(given.has_gradient)
    output = ours(as_leaf(given)[0]).as_tensor()
    grad = torch.randn(output.shape) if output.requires_grad else None
    found = {OURS: Contender(with_backward(ours, data, grad), partial(as_leaf, given))}
    found |= {name: Contender(with_backward(recipe, data, grad)) for name, recipe in peers.items()}
    return found | {COPY: copying((data.nbytes + output.nbytes) // (1 if grad is not None else 2))}


def counts(lengths: Tensor) -> Contenders:
    given = Input(lengths, dtype=torch.int64, depth=3)
    rows = torch.tensor(given.nesting[1])
    return race_on(
        given,
        lambda x: x.count("leaf", per="a"),
        cumsum=lambda _: offsets_of(lengths)[offsets_of(rows)].diff(),
    )


def positions(lengths: Tensor) -> Contenders:
    given = Input(lengths, dtype=torch.int64)
    return race_on(
        given, lambda x: x.positions("leaf"), repeat_interleave=lambda _: places_in(lengths)
    )


def flattened(lengths: Tensor) -> Contenders:
    """Spans that count from their row are rebased to count from the row's parent."""
    given = Input(lengths, dtype=torch.int64, depth=3)
    spans, rows = given.fold().spans("leaf", 2), torch.tensor(given.nesting[1])
    bounds, sizes = spans.as_tensor(), spans.count("span").as_tensor()

    def by_hand(_: Tensor) -> Tensor:
        starts, firsts = offsets_of(lengths), offsets_of(rows)
        offsets_of(sizes)[firsts].diff()
        shifts = starts[:-1] - starts[firsts[:-1]].repeat_interleave(rows)
        return bounds + shifts.repeat_interleave(sizes)[:, None]

    return race_on(given, lambda _: spans.flatten("row", "span"), repeat_interleave=by_hand)


def unflattened(lengths: Tensor) -> Contenders:
    """The peer checks the counts too."""
    given = Input(lengths, dtype=torch.int64, depth=3)
    merged, sizes = given.fold().flatten("row", "leaf"), given.fold().count("leaf")
    rows, totals = torch.tensor(given.nesting[1]), merged.count("leaf").as_tensor()

    def by_hand(x: Tensor) -> Tensor:
        assert lengths.min() >= 0 and torch.equal(
            offsets_of(lengths)[offsets_of(rows)].diff(), totals
        )
        return x

    return race_on(given, lambda _: merged.unflatten("leaf", sizes), cumsum=by_hand)


def gathered(lengths: Tensor) -> Contenders:
    given, asked = Input(lengths, (64,)), Input(lengths // 2, dtype=torch.int64)
    places = (torch.rand(asked.leaves) * lengths[asked.owners]).long()
    index = asked.fold(places)

    def by_hand(x: Tensor) -> Tensor:
        return x.index_select(0, offsets_of(lengths)[:-1].repeat_interleave(asked.lengths) + places)

    return race_on(given, lambda x: x.gather("leaf", index), index_select=by_hand)


def best(lengths: Tensor) -> Contenders:
    given = Input(lengths)

    def padded(x: Tensor) -> Tensor:
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        rows = x.detach().new_full(mask.shape, -torch.inf).masked_scatter_(mask, x.detach())
        places = rows.topk(BEST).indices + offsets_of(lengths)[:-1, None]
        return x.index_select(0, places[mask[:, :BEST]])

    def by_sorting(x: Tensor) -> Tensor:
        order = x.detach().argsort(descending=True)
        order = order[torch.repeat_interleave(lengths)[order].argsort(stable=True)]
        return x.index_select(0, order[places_in(lengths) < BEST])

    return race_on(given, lambda x: x.topk(BEST, "leaf").values, topk=padded, sort=by_sorting)


def all_spans(lengths: Tensor) -> Contenders:
    def repeated(_: Tensor) -> Tensor:
        begins = places_in(lengths)
        sizes = (lengths.repeat_interleave(lengths) - begins).clamp(max=WIDTH)
        begins = begins.repeat_interleave(sizes)
        return torch.stack([begins, begins + places_in(sizes) + 1], 1)

    def masked(_: Tensor) -> Tensor:
        begins = places_in(lengths)[:, None].expand(-1, WIDTH)
        ends = begins + torch.arange(1, WIDTH + 1)
        return torch.stack([begins, ends], -1)[ends <= lengths.repeat_interleave(lengths)[:, None]]

    given = Input(lengths, dtype=torch.int64)
    return race_on(given, lambda x: x.spans("leaf", WIDTH), repeat_interleave=repeated, mask=masked)


def taken(lengths: Tensor) -> Contenders:
    given = Input(lengths, (64,))
    spans = given.fold().spans("leaf", 4)[{"span": slice(None, None, 7)}]
    bounds, sizes = spans.as_tensor(), spans.count("span").as_tensor()

    def by_hand(x: Tensor) -> Tensor:
        starts = offsets_of(lengths)[:-1].repeat_interleave(sizes) + bounds[:, 0]
        return x.index_select(0, runs(starts, bounds[:, 1] - bounds[:, 0]))

    return race_on(given, lambda x: x.take_spans(spans, over="leaf"), index_select=by_hand)


def paired(lengths: Tensor) -> Contenders:
    """The difference of the two sides is part of the work."""

    def by_hand(x: Tensor) -> Tensor:
        sizes = places_in(lengths).clamp(max=BEFORE)
        later, earlier = (
            torch.repeat_interleave(sizes),
            runs(torch.arange(len(sizes)) - sizes, sizes),
        )
        return x.index_select(0, later) - x.index_select(0, earlier)

    given = Input(lengths, (16,))
    return race_on(
        given, lambda x: torch.sub(*x.pairs("leaf", before=BEFORE)), index_select=by_hand
    )


def found(lengths: Tensor) -> Contenders:
    given, known = Input(lengths, dtype=torch.int64), Input(lengths // 4, dtype=torch.int64)
    keys = given.flat[runs(given.offsets[1:] - known.lengths, known.lengths)]
    other = known.fold(keys)

    def searched(x: Tensor) -> Tensor:
        scale = int(x.max()) + 1
        table, order = (torch.repeat_interleave(known.lengths) * scale + keys).sort(stable=True)
        wanted = torch.repeat_interleave(lengths) * scale + x
        at = torch.searchsorted(table, wanted).clamp(max=len(table) - 1)
        return torch.where(table[at] == wanted, places_in(known.lengths)[order[at]], -1)

    return race_on(given, lambda x: x.find(other), searchsorted=searched)


OPERATIONS: dict[str, Any] = {
    "count": counts,
    "positions": positions,
    "flatten of spans": flattened,
    "unflatten": unflattened,
    "gather": gathered,
    "topk": best,
    "spans": all_spans,
    "take_spans": taken,
    "pairs": paired,
    "find": found,
}


def cases() -> Iterator[Case]:
    for name, operation in OPERATIONS.items():
        for label, lengths in SIZES.items():
            yield name, label, lambda operation=operation, lengths=lengths: operation(lengths())
