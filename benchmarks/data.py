"""Seeded, uneven inputs."""

import random
from collections.abc import Callable
from typing import Any

import torch

Bounds = tuple[int, int]
NAMES = ("doc", "sent", "word", "piece")


def nested(
    leaves: int, levels: list[Bounds], leaf: Callable[[random.Random], Any] | None = None
) -> list[Any]:
    """Samples with about `leaves` leaves in all, and lengths drawn between `levels`."""
    rng, count = random.Random(0), 0

    def draw(depth: int) -> Any:
        nonlocal count
        if depth == len(levels):
            count += 1
            return leaf(rng) if leaf else rng.randrange(30_000)
        return [draw(depth + 1) for _ in range(rng.randint(*levels[depth]))]

    samples = []
    while count < leaves:
        samples.append(draw(0))
    return samples


def row_lengths(leaves: int, bounds: Bounds) -> torch.Tensor:
    """Lengths between `bounds` that add up to about `leaves`."""
    return torch.randint(bounds[0], bounds[1] + 1, (2 * leaves // sum(bounds),))


def offsets_of(lengths: torch.Tensor) -> torch.Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def fresh(
    module: Any, data: torch.Tensor, lengths: torch.Tensor, padded: bool
) -> Callable[[], Any]:
    """Makes (row, leaf) tensors of either release, each with a new layout."""
    listed = [[len(lengths)], lengths.tolist()]
    dims = (0, 1) if padded else (1,)
    return lambda: module.as_folded_tensor(data, dims, ("row", "leaf"), lengths=listed)
