"""How full and how fast the packed sampler is."""

import gc

import numpy as np

from foldedtensor import TokenBudgetSampler

from .harness import in_turns
from .report import print_row


def main() -> None:
    print("\n### `TokenBudgetSampler(packed=True)` on log-normal lengths up to 2,048\n")
    titles = "Samples", "Budget", "Full", "To the first batch, in ms", "A whole epoch, in ms"
    print_row(titles, header=True)
    for count, budget in ((10_000, 2048), (10_000, 8192), (10_000_000, 2048), (10_000_000, 8192)):
        lengths = np.random.default_rng(1).lognormal(5, 1, count).clip(1, 2048).astype(np.int64)

        def epoch(lengths: np.ndarray = lengths, budget: int = budget) -> TokenBudgetSampler:
            return TokenBudgetSampler(lengths, budget, packed=True)

        gc.collect()
        times, (_, batches) = in_turns(
            [lambda: next(iter(epoch())), lambda: sum(1 for _ in epoch())], 3
        )
        print_row([f"{count:,}", budget, f"{lengths.sum() / (batches * budget):.1%}", *times])
