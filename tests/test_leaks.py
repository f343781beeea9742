"""Conversions give back all that they take, whether they succeed or fail."""

import ctypes
import gc
import sys

import numpy as np
import pyarrow as pa
import pytest
import torch

from foldedtensor import Field, Spans, fold_collate
from foldedtensor import as_folded_tensor as F

pytestmark = pytest.mark.slow

CONVERSIONS = 100_000


class MallocInfo(ctypes.Structure):
    _fields_ = (("counts", ctypes.c_size_t * 10),)


def malloc_bytes():
    """Resident memory is too coarse to show a small leak."""
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    _, _, _, _, mapped, _, _, in_use, _, _ = mallinfo().counts
    return in_use + mapped


def parts(item):
    inner = item.values() if type(item) is dict else item if type(item) in (list, tuple) else ()
    return [item, *[part for each in inner for part in parts(each)]]


@pytest.mark.skipif(not hasattr(ctypes.CDLL(None), "mallinfo2"), reason="needs glibc 2.33")
@pytest.mark.parametrize("fails", [False, True])
def test_conversions_leak_nothing(fails):
    def either(good, bad):
        return bad if fails else good

    filler, words = float("0.5"), ["a word", "another"]
    collate = fold_collate(
        {"x.k": Field(("s", "w"), missing=filler), "spans": Spans(("s", "span"), "w")}
    )
    span = {"begin": 0, "end": either(1, "one")}
    cases = [
        (F, [[1000, 2000], (3000.5, either(1j, None))]),
        (F, [[2**70], [either(0.25, 2**2000)]]),
        (F, [np.ones(4)[::2], np.ones(2, ">i4"), [np.int8(1), either(np.float32(2), [3])]]),
        (F, [torch.ones(2, requires_grad=True), torch.ones(either(3, (3, 1)))]),
        (F, [range(1000, 1002), range(either(2, 10**15))]),
        (F, pa.array([[1], [2, either(3, None)]])),
        (collate, [{"x": [{"k": 1000}, {}], "spans": [span]}]),
        (fold_collate({"w": ("s", "w")}), [{"w": words}, {"w": [either(words[0], 1000)]}]),
    ]

    def run(rounds):
        failures = 0
        for _ in range(rounds):
            for convert, data in cases:
                try:
                    convert(data)
                except (ValueError, MemoryError):
                    failures += 1
        assert failures == fails * rounds * len(cases)

    # Small integers and None are shared with all of Python, so their counts drift.
    watched = [x for x in parts(cases) if x is not None and (type(x) is not int or x > 256)]
    watched.append(filler)

    def usage():
        gc.collect()
        sizes = malloc_bytes(), sys.getallocatedblocks(), pa.total_allocated_bytes()
        return [sys.getrefcount(item) for item in watched], np.array(sizes)

    run(200)
    references, before = usage()
    rounds = CONVERSIONS // len(cases)
    run(rounds)
    references_after, after = usage()
    assert references_after == references
    # One case that leaked the smallest block would take 32 bytes, or one block, in each round.
    assert all(after - before < [8 * rounds, rounds / 4, 1])
