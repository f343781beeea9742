"""How much work each operation gives a device, counted on `meta`."""

import re
from pathlib import Path

import pytest
import torch

import foldedtensor
from benchmarks.counting import GROUPS, Counter, collated, counts, documents
from foldedtensor import as_folded_tensor as F

from .test_devices import OPERATIONS, run

SAMPLES = documents(4, 60)
# The most operations, transfers and bytes, in the order of `GROUPS`.
BUDGETS = [
    (8, 1, 2),
    (8, 1, 2),
    (16, 1, 4),
    (24, 1, 6),
    (32, 2, 6),
    (19, 3, 3),
    (9, 2, 2),
    (30, 6, 18),
]


@pytest.mark.parametrize(("group", "budget"), list(zip(GROUPS, BUDGETS, strict=True)))
def test_each_call_keeps_to_its_budget(group, budget):
    for call, counter, size in counts(group, SAMPLES):
        found = len(counter.operations), counter.transfers, size
        assert all(map(float.__le__, map(float, found), map(float, budget))), (
            call,
            found,
            counter.operations,
        )
        if "Max" not in group and "`gather`" not in group and "topk" not in group:
            assert not re.search("index_add|scatter_add|index_put", " ".join(counter.operations))


def test_a_batch_moves_in_one_transfer_for_each_dtype():
    batch = collated(SAMPLES, ("doc", "piece"))
    batch |= {"a": batch["ids"] / 2, "b": {"c": torch.ones(3, 2).double()}, "d": batch["ids"] > 9}
    with Counter() as counter:
        moved = batch.to("meta", torch.float16)
    assert counter.operations == ["_to_copy"] * 3
    assert (moved["a"].dtype, moved["b"]["c"].shape) == (torch.float16, (3, 2))
    assert moved["ids"].lengths is batch["ids"].lengths


def test_layers_and_fields_share_their_plans():
    batch = collated(SAMPLES, ("doc", "piece")).to("meta")
    for expected in (3, 0):
        x = batch["ids"].float()
        with Counter() as counter:
            x.pool("word"), x.refold("piece"), x.pool_spans(batch["spans"], over="word")
        assert counter.transfers == expected


def test_nothing_needs_float64():
    integers = F([[1, 2], [3]], full_names=("doc", "word")).to("meta")
    with Counter() as counter:
        for operation in OPERATIONS.values():
            run(operation, (0, 2), "meta")
        for name in ("sum", "mean", "amax", "var", "logsumexp", "softmax", "cumsum"):
            getattr(integers, name)("word")
        foldedtensor.flat_dot(integers, integers)
    assert torch.float64 not in counter.dtypes and "scatter_reduce" not in counter.operations


def test_private_names_of_torch_stay_in_one_module():
    package = Path(foldedtensor.__file__).parent
    private = re.compile(r"\btorch(\.\w+)*\._(?!_)|from torch\S* import .*\b_[a-zA-Z]|torch\.ops\.")
    users = [path.name for path in package.rglob("*.py") if private.search(path.read_text())]
    assert users == ["_torch.py"]
