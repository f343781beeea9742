"""The peak memory of one call of a collator, each in a new process. Needs Linux."""

import multiprocessing
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from foldedtensor import Field, fold_collate

from .data import NAMES, nested
from .report import print_row

# levels, data_dims, leaf
CASES: dict[str, tuple[Any, ...]] = {
    "ids, depth 2, almost no padding": ([(990, 1000)], None, None),
    "ids, depth 2, flat": ([(20, 200)], (1,), None),
    "floats, depth 3, padded": ([(25, 30), (35, 40)], None, lambda rng: rng.random()),
    "ids, depth 4, as (sent, piece)": ([(3, 12), (5, 30), (1, 3)], (1, 3), None),
    "bools, depth 4, padded": ([(11, 12), (28, 30), (1, 2)], None, lambda rng: rng.random() < 0.5),
}
# How the samples hold the ids, in rows of 180 to 200.
FORMS: dict[str, Callable[[list[Any]], Any]] = {
    "ids, NumPy rows": lambda rows: [{"x": np.array(row)} for row in rows],
    "ids, tensor rows": lambda rows: [{"x": torch.tensor(row)} for row in rows],
    "ids, Arrow": lambda rows: pa.table({"x": pa.array(rows, pa.list_(pa.int32()))}),
}


def resident(key: str) -> float:
    return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def peak_of(function: Callable[[], Any]) -> tuple[Any, float]:
    """Its result, and by how many MiB it raised the resident set."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = resident("VmRSS")
    return function(), resident("VmHWM") - before


def in_new_process(function: Callable[..., Any], *args: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def measure(label: str) -> tuple[float, float]:
    """MiB: the batch's values and offsets, and the rise of the resident set."""
    levels, data_dims, leaf = CASES.get(label, ([(180, 200)], None, None))
    # The lists stay alive, so that the call cannot use their memory.
    rows = nested(4_000_000, levels, leaf)
    samples = FORMS[label](rows) if label in FORMS else [{"x": row} for row in rows]
    collate = fold_collate({"x": Field(NAMES[: len(levels) + 1], data_dims)})
    collate(samples[:1])
    tensor, peak = peak_of(lambda: collate(samples)["x"])
    return (tensor.nbytes + 8 * sum(map(len, tensor.lengths))) / 2**20, peak


def main() -> None:
    print("\n### Peak memory of collating 4,000,000 leaves, in MiB\n")
    print_row(["Case", "Batch", "Peak", "Peak / batch"], header=True)
    for label in (*CASES, *FORMS):
        batch, peak = in_new_process(measure, label)
        print_row([label, batch, peak, f"{peak / batch:.2f}"])
