"""The path for other devices beside its peers: on CUDA if there is one, and else on the CPU.

Ours plans and sends its plan on each call. The peers have their indices ready on the device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag
from transformers import BertConfig, BertModel

from .counting import NAMES, collated, documents
from .harness import OLD, OURS, Contender, disagreeing, in_turns, old_release, on_backend, race
from .report import print_row

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
SAMPLES = documents()


def finished(result: Any) -> Any:
    torch.get_device_module(DEVICE).synchronize()
    return result


def fresh(values: Tensor) -> Callable[[], Any]:
    def make() -> tuple[Any, Any]:
        batch = collated(SAMPLES, ("piece",)).to(DEVICE)
        return finished((batch["ids"].with_data(values), batch["spans"].refold("span")))

    return make


def operations(values: Tensor) -> dict[str, dict[str, Any]]:
    """Ours takes a folded tensor and its spans, and the peers take no argument."""
    x, spans = fresh(values)()
    words, docs = x.to_nested_tensor("word").offsets(), x.to_nested_tensor("doc").offsets()
    index, longest = torch.arange(len(values), device=DEVICE), x.refold(0, 2).shape[1]
    members = x.with_data(index).take_spans(spans, over="word")
    starts, members = members.to_nested_tensor("span").offsets(), members.as_tensor()
    old = old_release().as_folded_tensor(
        values.detach().cpu(), ("piece",), NAMES, lengths=x.lengths[:]
    )
    old = old.to(DEVICE).with_data(values)

    def jagged(offsets: Tensor, **sizes: int) -> Tensor:
        return torch.nested.nested_tensor_from_jagged(values, offsets, **sizes)

    def bag(cells: Tensor, offsets: Tensor, mode: str) -> Callable[[], Tensor]:
        return lambda: embedding_bag(cells, values, offsets, mode=mode, include_last_offset=True)

    def old_mean() -> Tensor:
        rows = old.refold("word", "piece")
        return rows.as_tensor().sum(1) / rows.mask.sum(1, keepdim=True)

    return {
        "`refold` to padded": {
            OURS: lambda x, spans: x.refold("doc", "piece"),
            OLD: lambda: old.refold("doc", "piece").as_tensor(),
            "jagged": lambda: jagged(docs, max_seqlen=longest).to_padded_tensor(0),
        },
        "Mean of pieces": {
            OURS: lambda x, spans: x.pool("word"),
            OLD: old_mean,
            "embedding_bag": bag(index, words, "mean"),
            "jagged": lambda: (
                jagged(words, min_seqlen=1, max_seqlen=3).sum(1) / words.diff()[:, None]
            ),
        },
        "Max of pieces": {
            OURS: lambda x, spans: x.pool("word", "max"),
            "embedding_bag": bag(index, words, "max"),
        },
        "Mean of spans": {
            OURS: lambda x, spans: x.pool_spans(spans, over="word"),
            "embedding_bag": bag(members, starts, "mean"),
        },
    }


def kernels() -> None:
    pieces = collated(SAMPLES, ("piece",))["ids"].size("piece")
    values = torch.randn(pieces, 384, device=DEVICE, requires_grad=True)
    print(f"\n### The device path on {DEVICE.type}: {pieces:,} pieces of 384 features, in µs\n")
    peers = [OLD, "embedding_bag", "jagged"]
    print_row(["Forward and backward", "Ours", *peers, "Speed-up"], header=True)
    for name, calls in operations(values).items():
        grad = torch.ones(calls[OURS](*fresh(values)()).shape, device=DEVICE)

        def timed(call: Any, prepare: Any, grad: Tensor = grad) -> Contender:
            def run(given: Any) -> Any:
                result = call(*given).as_subclass(Tensor)
                return finished((result, *torch.autograd.grad(result, values, grad)))

            return Contender(run, prepare)

        contenders = {n: timed(c, fresh(values) if n == OURS else tuple) for n, c in calls.items()}
        left_out = disagreeing(contenders)  # They refuse the input, or give another result.
        times = race({n: c for n, c in contenders.items() if n not in left_out})
        ours = times.pop(OURS)
        print_row(
            [
                name,
                ours,
                *[times.get(peer, "") for peer in peers],
                f"{min(times.values()) / ours:.1f}x",
            ]
        )


def encoder() -> None:
    """A model with random weights: as large as BERT on CUDA, and tiny on the CPU."""
    size = {"hidden_size": 48, "intermediate_size": 96, "num_hidden_layers": 1}
    model = BertModel(
        BertConfig(max_position_embeddings=1024, **({} if DEVICE.type == "cuda" else size))
    )
    model, ids = model.to(DEVICE).eval(), collated(SAMPLES[:16], ("piece",)).to(DEVICE)["ids"]

    def run(rows: Tensor, mask: Tensor) -> Tensor:
        return model(rows, mask.long()).last_hidden_state

    def step(groups: int | None) -> Callable[[], Any]:
        return lambda: finished(ids.map_sequences("doc", run, groups=groups).sum().backward())

    def alone(shape: tuple[int, int]) -> Callable[[], Any]:
        rows = torch.ones(shape, dtype=torch.int64, device=DEVICE)
        return lambda: finished(run(rows, rows).sum().backward())

    counts = [1, 2, 4, 8, None]
    *times, call, full = in_turns([*map(step, counts), alone((1, 1)), alone((32, 256))], 3)[0]
    print(f"\n### An encoder's training step on {DEVICE.type}, in ms\n")
    print_row(
        ["One padded call", *[f"{n} groups" for n in counts[1:-1]], "The default"], header=True
    )
    print_row(times)
    print(f"\nA call costs as much as {call / full * 32 * 256:,.0f} cells; see `call_cost`.")


def main() -> None:
    with on_backend("device"):
        kernels()
        encoder()
