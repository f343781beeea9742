"""`fold_collate` beside the collator that a user of 0.4.0 would write."""

from collections.abc import Iterator
from typing import Any

import torch

from foldedtensor import Field, Spans, fold_collate

from .data import NAMES, nested
from .harness import OLD, OURS, Contender, old_release, table

FIELDS = {
    "ids": Field(NAMES, data_dims=("sent", "piece")),
    "tags": Field(NAMES[:3], data_dims=("word",)),
    "spans": Spans(("doc", "span"), over="word"),
    "spans.label": ("doc", "span"),
}


def documents(pieces: int) -> list[dict[str, Any]]:
    return [
        {
            "ids": ids,
            "tags": [[len(word) for word in sentence] for sentence in ids],
            "spans": [{"begin": i, "end": i + 3, "label": i % 4} for i in range(len(ids))],
        }
        for ids in nested(pieces, [(3, 12), (5, 30), (1, 3)])
    ]


def old_collate(samples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    def fold(data: list[Any], dims: tuple[int, ...]) -> torch.Tensor:
        return old_release().as_folded_tensor(data, data_dims=dims, dtype=torch.long)

    spans = [sample["spans"] for sample in samples]
    return {
        "ids": fold([sample["ids"] for sample in samples], (1, 3)),
        "tags": fold([sample["tags"] for sample in samples], (2,)),
        "spans": fold([[[s["begin"], s["end"]] for s in doc] for doc in spans], (0, 1, 2)),
        "spans.label": fold([[s["label"] for s in doc] for doc in spans], (0, 1)),
    }


def cases() -> Iterator[tuple[str, dict[str, Contender]]]:
    collate = fold_collate(FIELDS)
    for pieces in (1_000, 10_000, 100_000):
        samples = documents(pieces)
        yield (
            f"{len(samples)} documents, {pieces:,} pieces",
            {
                OURS: Contender(collate, lambda samples=samples: samples),
                OLD: Contender(old_collate, lambda samples=samples: samples),
            },
        )


def main() -> None:
    table("Collating ids, tags, spans and their labels", cases())
