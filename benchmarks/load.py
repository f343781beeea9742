"""Lists to a padded tensor."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

import foldedtensor

from .data import nested
from .harness import OLD, OURS, Contender, old_release, table

SHAPES = {
    2: [(20, 200)],
    3: [(5, 30), (5, 40)],
    4: [(3, 12), (5, 30), (1, 3)],
}


def contenders(data: list[Any], depth: int, dtype: torch.dtype) -> dict[str, Contender]:
    # 0.4.0 is spared its search for the depth and the dtype; we are not.
    dims, old = tuple(range(depth)), old_release().as_folded_tensor
    found = {
        OURS: Contender(lambda _: foldedtensor.as_folded_tensor(data)),
        OLD: Contender(lambda _: old(data, data_dims=dims, dtype=dtype)),
    }
    return found | (row_peers(data) if depth == 2 else {})


def row_peers(rows: list[Any]) -> dict[str, Contender]:
    return {
        "pad_sequence": Contender(lambda _: pad_sequence(list(map(torch.as_tensor, rows)), True)),
        "jagged": Contender(
            lambda _: torch.nested.nested_tensor(rows, layout=torch.jagged).to_padded_tensor(0)
        ),
    }


def integers() -> Iterator[tuple[str, dict[str, Contender]]]:
    for depth, levels in SHAPES.items():
        for leaves in (10_000, 100_000, 1_000_000):
            data = nested(leaves, levels)
            yield f"depth {depth}, {leaves:,} ids", contenders(data, depth, torch.int64)


def others() -> Iterator[tuple[str, dict[str, Contender]]]:
    yield "4 ids", contenders([[1, 2, 3], [4]], 2, torch.int64)
    yield "300 ids", contenders(nested(300, [(5, 30)]), 2, torch.int64)
    floats = nested(100_000, SHAPES[3], lambda rng: rng.random())
    yield "depth 3, 100,000 floats", contenders(floats, 3, torch.float32)
    bools = nested(100_000, SHAPES[3], lambda rng: rng.random() < 0.5)
    yield "depth 3, 100,000 bools", contenders(bools, 3, torch.bool)
    for kind, convert in (("NumPy", np.array), ("tensor", torch.tensor)):
        rows = [convert(row) for row in nested(10_000, SHAPES[2])]
        ours = Contender(lambda _, rows=rows: foldedtensor.as_folded_tensor(rows))
        yield f"{len(rows)} {kind} rows", {OURS: ours, **row_peers(rows)}


def main() -> None:
    table("Lists of ids to a padded tensor", integers())
    table("Other inputs to a padded tensor", others())
