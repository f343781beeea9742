"""Seeded, uneven lists."""

import random
from collections.abc import Callable
from typing import Any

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
