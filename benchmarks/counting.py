"""Counts the work that calls give to a device, on `meta`, where nothing is computed."""

import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from foldedtensor import Batch, Field, Spans, cat, fold_collate

from .report import print_row

NAMES = ("doc", "word", "piece")
Call = Callable[[Any, Batch], Any]


class Counter(TorchDispatchMode):
    """Views and empty tensors start no kernel, so they count as no operation."""

    def __init__(self) -> None:
        super().__init__()
        self.operations: list[str] = []
        self.transfers = self.bytes = 0
        self.dtypes: set[torch.dtype] = set()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), func.overloadpacket.__name__
        made = [x for x in tree_leaves(result) if isinstance(x, Tensor) and x.is_meta]
        if name == "_assert_async" or (made and not func.is_view and "unsafe" not in name):
            self.operations += [] if "empty" in name else [name]
            self.transfers += name == "_to_copy" and not args[0].is_meta
            self.bytes += 0 if func._schema.is_mutable else sum(x.nbytes for x in made)
            self.dtypes |= {x.dtype for x in made}
        return result


def documents(count: int = 32, words: int = 400) -> list[dict[str, Any]]:
    """Words of 1 to 3 pieces, and 40 spans in each document."""
    rng = random.Random(0)

    def document(length: int) -> dict[str, Any]:
        ids = [[rng.randrange(99)] * rng.choice([1, 1, 2, 3]) for _ in range(length)]
        begins = [rng.randrange(length - 8) for _ in range(40)]
        return {"ids": ids, "spans": [(begin, begin + rng.randint(1, 8)) for begin in begins]}

    return [document(rng.randint(words // 4, words)) for _ in range(count)]


def collated(samples: list[Any], data_dims: tuple[str, ...]) -> Batch:
    fields = {"ids": Field(NAMES), "spans": Spans(("doc", "span"), "word")}
    return fold_collate(fields, data_dims=data_dims)(samples)


def _of_items_and_spans(*modes: str) -> dict[str, Call]:
    calls: dict[str, Call] = {}
    for mode in modes:
        calls[f"pool {mode}"] = lambda x, batch, m=mode: x.pool(
            "word", m, scores=batch.get("scores")
        )
        for key in ("spans", "all spans"):
            calls[f"{mode} of {key}"] = lambda x, batch, m=mode, key=key: x.pool_spans(
                batch[key], over="word", mode=m, scores=batch.get("scores")
            )
    return calls


GROUPS: dict[str, dict[str, Call]] = {
    "Refolding, selection, `align_as`, `merge`": {
        "refold": lambda x, batch: x.refold(*NAMES),
        "slice": lambda x, batch: x[{"word": slice(1, None)}],
        "flip": lambda x, batch: x.flip("piece"),
        "index_select": lambda x, batch: x.index_select("word", [0, 0, -1]),
        "cat": lambda x, batch: cat([x, batch["other"]], "word"),
        "align_as": lambda x, batch: batch["rows"].align_as(x),
        "merge": lambda x, batch: batch["windows"].merge(batch["outputs"]),
        "flatten": lambda x, batch: x.flatten("word", "piece"),
        "take_spans": lambda x, batch: x.take_spans(batch["spans"], over="word"),
    },
    "Sum, mean, first and last": _of_items_and_spans("sum", "mean", "first", "last"),
    "Max and min": _of_items_and_spans("max", "min"),
    "`softmax`, `logsumexp`, `var`": {
        f"{name} of {dims}": lambda x, batch, name=name, dims=dims: getattr(x, name)(dims)
        for name in ("softmax", "log_softmax", "logsumexp", "var")
        for dims in ("piece", NAMES[1:])
    },
    "Pooling with scores": _of_items_and_spans("mean"),
    "`gather` by an index on the device": {
        "gather": lambda x, batch: x.gather("piece", batch["index"])
    },
    "`pairs`": {"pairs": lambda x, batch: x.pairs("piece", before=2)},
    "`topk`": {"topk": lambda x, batch: x.topk(2, "piece", sorted=False).values},
}


class Count(NamedTuple):
    call: str
    counter: Counter
    bytes: float
    """Those allocated, over those of the inputs and the result."""


def _fresh_batch(samples: list[Any], data_dims: tuple[str, ...], group: str) -> tuple[Any, Batch]:
    batch = collated(samples, data_dims).to("meta")

    def floats(like: Any, *features: int) -> Any:
        return like.with_data(torch.empty(*like.shape, *features, device="meta")).requires_grad_()

    ids = batch["ids"]
    batch["other"], batch["rows"] = floats(ids, 384), floats(ids.count("piece"), 384)
    batch["all spans"], batch["index"] = ids.spans("word", 8), ids.with_data(ids.as_tensor())
    if "merge" in group:
        batch["windows"] = ids.windows("doc", size=128, step=96)
        batch["outputs"] = floats(batch["windows"].inputs, 384)
    if "scores" in group:
        batch["scores"] = floats(ids)
    return floats(ids, 384), batch


def counts(group: str, samples: list[Any]) -> Iterator[Count]:
    """Forward and backward together, on a batch that has no plan yet, flat and padded."""
    for data_dims in (("piece",), ("doc", "piece")):
        for name, call in GROUPS[group].items():
            x, batch = _fresh_batch(samples, data_dims, group)
            leaves = [x, *[v for v in batch.values() if isinstance(v, Tensor) and v.requires_grad]]
            with Counter() as counter:
                results = [result.as_tensor() for result in tree_leaves(call(x, batch))]
            grads = [torch.empty_like(result) for result in results]
            with counter:
                found = torch.autograd.grad(results, leaves, grads, allow_unused=True)
            needed = sum(tensor.nbytes for tensor in (*results, *found) if tensor is not None)
            yield Count(f"{name}, {data_dims}", counter, counter.bytes / needed)


def main() -> None:
    print("\n### Work for a device, forward and backward\n")
    print_row(["Calls", "Operations", "Transfers", "Bytes, over those of input and result"], True)
    for group in GROUPS:
        found = list(counts(group, documents()))
        sizes = [len(count.counter.operations) for count in found]
        transfers = max(count.counter.transfers for count in found)
        print_row(
            [
                group,
                f"{min(sizes)} to {max(sizes)}",
                transfers,
                f"{max(c.bytes for c in found):.1f}x",
            ]
        )
