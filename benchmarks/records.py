"""Strings and times, beside a Python comprehension that is followed by our collator."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any

import pyarrow as pa

from foldedtensor import Field, fold_collate
from foldedtensor.collate import ArrowDataset

from .collate import versus
from .data import nested
from .harness import Contenders
from .recipes import Case

NAMES = ("patient", "visit", "event")
EPOCH, SECOND = datetime(1970, 1, 1), timedelta(seconds=1)
Patients = list[list[list[Any]]]


def contenders(
    patients: Patients, field: Field, by_hand: Callable[[Patients], Patients], in_arrow: bool
) -> Contenders:
    collate = fold_collate({"x": NAMES})
    if in_arrow:
        table = pa.table({"x": patients})
        samples, column = ArrowDataset(table)[:], lambda _: table["x"].to_pylist()
    else:
        samples, column = [{"x": x} for x in patients], lambda rows: [row["x"] for row in rows]
    return versus(
        fold_collate({"x": field}),
        samples,
        comprehension=lambda rows: collate({"x": by_hand(column(rows))}),
    )


def strings(words: int, leaves: int, in_arrow: bool) -> Contenders:
    def by_hand(patients: Patients) -> Patients:
        return [[[vocab[code] for code in visit] for visit in visits] for visits in patients]

    # Each leaf is a string of its own, as it is in data that was read from a file.
    vocab = {f"ICD/{at}": at for at in range(words)}
    patients = nested(leaves, [(2, 30), (1, 20)], lambda rng: f"ICD/{rng.randrange(words)}")
    return contenders(patients, Field(NAMES, vocab=vocab), by_hand, in_arrow)


def times(leaves: int, in_arrow: bool) -> Contenders:
    def by_hand(patients: Patients) -> Patients:
        return [[[(t - EPOCH) // SECOND for t in visit] for visit in visits] for visits in patients]

    patients = nested(leaves, [(2, 30), (1, 20)], lambda rng: EPOCH + rng.random() * 17e8 * SECOND)
    return contenders(patients, Field(NAMES, unit="s"), by_hand, in_arrow)


def cases() -> Iterator[Case]:
    fields = {"vocab of 20": partial(strings, 20), "vocab of 20,000": partial(strings, 20_000)}
    for route, in_arrow in (("Python", False), ("Arrow", True)):
        for name, make in (*fields.items(), ("unit", times)):
            for label, leaves in (("tiny", 500), ("usual", 10_000), ("10x", 100_000)):
                yield f"Field, {name}, from {route}", label, partial(make, leaves, in_arrow)
