"""Refolding and pooling under `torch.compile`, beside the same calls without it."""

from typing import Any

import torch
from torch._dynamo.testing import CompileCounterWithBackend

from .counting import NAMES, collated, documents
from .harness import Contender, agreed_race
from .report import print_row

CALLS = {
    "`refold`": lambda x, spans: x.refold("doc", "piece"),
    "`pool`, mean": lambda x, spans: x.pool("word"),
    "`pool`, max": lambda x, spans: x.pool("word", "max"),
    "`pool_spans`": lambda x, spans: x.pool_spans(spans, over="word"),
    "`softmax`": lambda x, spans: x.softmax(NAMES[1:]),
}
SIZES = {"4": (32, 64), "21": (32, 384), "83": (32, 1536)}
"""By about how many MiB they hold: the number of documents, and of features."""


def inputs(samples: list[Any], features: int) -> Any:
    """Makes tensors with a new structure on each call, as a training loop does."""
    values = torch.randn(collated(samples, ("piece",))["ids"].size("piece"), features)

    def make() -> tuple[Any, Any]:
        batch = collated(samples, ("piece",))
        return batch["ids"].with_data(values).requires_grad_(), batch["spans"]

    return make


def contender(call: Any, make: Any) -> Contender:
    grad = torch.ones(call(*make()).shape)

    def run(given: tuple[Any, Any]) -> Any:
        result = call(*given)
        return result, *torch.autograd.grad(result, given[0], grad)

    return Contender(run, make)


def main() -> None:
    print("\n### Under `torch.compile`, forward and backward, in µs\n")
    titles = [
        "Call",
        "MiB",
        "Eager",
        "Compiled",
        "Compiled / eager",
        "Compilations in 50 batches",
    ]
    print_row(titles, header=True)
    samples = documents(82)
    for name, call in CALLS.items():
        for size, (count, features) in SIZES.items():
            torch.compiler.reset()
            counter = CompileCounterWithBackend("inductor")
            compiled = torch.compile(call, fullgraph=True, backend=counter)
            for at in range(50):
                compiled(*inputs(samples[at : at + 2 + at % 5], features)())
            make = inputs(samples[:count], features)
            eager, ours = agreed_race(
                {"eager": contender(call, make), "ours": contender(compiled, make)}
            ).values()
            print_row([name, size, eager, ours, f"{ours / eager:.2f}", counter.frame_count])
