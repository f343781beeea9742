"""Pooling, forward and backward. Peers get their offsets and indices ready-made."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn.functional import embedding_bag

import foldedtensor

from .data import fresh, offsets_of, row_lengths
from .harness import COPY, OURS, Contender, table

SHAPES = [((1, 3), 384), ((5, 40), 128), ((150, 250), 128)]


def with_backward(
    forward: Callable[[Any], torch.Tensor],
    data: torch.Tensor,
    grad: torch.Tensor,
    prepare: Callable[[], Any] = lambda: None,
) -> Contender:
    def run(given: Any) -> tuple[torch.Tensor, ...]:
        output = forward(given)
        return output, *torch.autograd.grad(output, data, grad)

    return Contender(run, prepare)


def recipes(
    data: torch.Tensor, lengths: torch.Tensor, mode: str, members: torch.Tensor | None = None
) -> dict[str, Callable[[Any], torch.Tensor]]:
    """What torch offers to reduce runs of `members`, or else of the rows themselves."""
    offsets, owners = offsets_of(lengths), torch.repeat_interleave(lengths)
    index = torch.arange(len(data)) if members is None else members
    spread, longest = owners[:, None].expand(-1, data.shape[1]), int(lengths.max())
    name = "amax" if mode == "max" else mode

    def rows() -> torch.Tensor:
        return data if members is None else data.index_select(0, members)

    def jagged(_: None) -> torch.Tensor:
        nested = torch.nested.nested_tensor_from_jagged(rows(), offsets, max_seqlen=longest)
        if mode == "max":
            return nested.amax(1)
        # The sum and the mean of a jagged tensor have no backward.
        return nested.to_padded_tensor(0).sum(1) / lengths[:, None]

    return {
        "embedding_bag": lambda _: embedding_bag(index, data, offsets[:-1], mode=mode),
        "segment_reduce": lambda _: torch.segment_reduce(rows(), mode, offsets=offsets),
        "scatter_reduce": lambda _: data.new_zeros(len(lengths), data.shape[1]).scatter_reduce(
            0, spread, rows(), name, include_self=False
        ),
        "jagged": jagged,
    }


def case(leaves: int, bounds: tuple[int, int], width: int, mode: str, spans: bool) -> Any:
    lengths = row_lengths(leaves, bounds)
    data = torch.randn(int(lengths.sum()), width, requires_grad=True)
    grad = torch.randn(len(lengths), width)
    prepare, members = fresh(foldedtensor, data, lengths, padded=False), None
    if spans:
        begins = (torch.rand(len(lengths)) * (len(data) - lengths)).long()
        members = torch.cat([torch.arange(b, b + n) for b, n in zip(begins, lengths, strict=True)])
        pairs = torch.stack([begins, begins + lengths], 1)

    def ours(x: Any) -> torch.Tensor:
        if spans:
            return x.pool_spans(pairs, over="leaf", mode=mode)
        return x.pool("row", mode).as_tensor()

    peers = recipes(data, lengths, mode, members)
    return {
        OURS: with_backward(ours, data, grad, prepare),
        **{name: with_backward(recipe, data, grad) for name, recipe in peers.items()},
        COPY: Contender(lambda _: (data.detach().clone(), grad.clone())),
    }


def cases(spans: bool) -> Iterator[tuple[str, dict[str, Contender]]]:
    for leaves in (1_000, 12_000):
        for bounds, width in SHAPES:
            for mode in ("mean", "max"):
                label = f"{leaves:,} x {width}, ranges of {bounds[0]}-{bounds[1]}, {mode}"
                yield label, case(leaves, bounds, width, mode, spans)


def main() -> None:
    table("`pool` with backward (the copy clones the input and the output)", cases(spans=False))
    table("`pool_spans` with backward, on random spans that overlap", cases(spans=True))
