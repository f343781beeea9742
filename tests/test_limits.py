"""What is too deep or too large is refused early, and what is only large works."""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

from foldedtensor import _C, FoldedTensorLayout, fold_collate
from foldedtensor import as_folded_tensor as F

from . import reference as ref
from .capped import status
from .test_build import SW, raises

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parent.parent
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.fixture(scope="module")
def refusal():
    """From an expression to its error, which must come before much memory is taken."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.capped"]
    with subprocess.Popen(command, cwd=ROOT, env=environment, **pipes) as process:

        def run(expression):
            print(expression, file=process.stdin, flush=True)
            answer = json.loads(process.stdout.readline())
            assert answer["grown"] < 400 << 20, answer
            return answer["error"]

        yield run
        # A forked worker of another test may hold the pipe open.
        process.kill()


@linux_only
@pytest.mark.parametrize(
    "data",
    [
        "shared(0, M, M)",
        "shared(0.5, K, K, K, K, kind=tuple)",
        "shared(0, K, K, K, K, kind=deque)",
        "shared([], K, K, K, K)",
        "shared([], K, K, K, K), (0,)",
        "shared(None, M, M), missing=0",
        "[[0] * M] + [None] * M, (0,), missing=0",
        "[np.empty((0, M * M)), [None]], (0, 1), missing=0",
        "[[True] * M] * M",
        "[range(M)] * M",
        "[range(K * M) for _ in range(K)]",
        "[range(10**30)]",
        "shared(one, M, M)",
        "[torch.ones(M)] * M",
        "[F(shared(1, K, K))] * M",
        "[one.expand(M, M)]",
        "[one.expand(K * M)] * K",
        "[np.broadcast_to(1.0, K * M)] * K",
        "[np.broadcast_to(np.array(1, '>i8'), K * M)] * K",
        "np.broadcast_to(np.array(1, object), (K, K, K, K))",
        "[[[1]], np.empty((M * M, 0))], (0, 1, 2)",
        "[[[1]]] + [np.empty((M, 0))] * M, (0, 1, 2)",
        "[pa.array([0] * M)] * M",
        "pa.chunked_array([pa.array([[0] * 10 * M], pa.list_(pa.int8()))] * 100 * K)",
        "pa.Array.from_buffers(pa.null(), M * M, [None]), missing=0",
        "np.broadcast_to(1.0, M * M), lengths=[[M * M]]",
        "one.expand(M * M), lengths=[[M * M]], dtype=torch.int8",
    ],
)
def test_a_few_objects_that_stand_for_too_much(data, refusal):
    error = refusal(f"F({data})")
    assert error.startswith("MemoryError: data is too large: ") and "allocating" not in error


SPANS = "fold_collate({'x': Spans(('a', 'b'), 'c'), 'y': ('a', 'c')})"


@linux_only
@pytest.mark.parametrize(
    "call",
    [
        "declared(2)([{'x': [0] * M}] * M)",
        "declared(2)({'x': shared(0, M, M)})",
        "declared(2)([Sample([0] * M)] * M)",
        "declared(2)([{'x': ['word'] * M}] * M)",
        "declared(4)([{'x': shared([], M, M)}])",
        "declared(3, 'x.y')([{'x': shared({'y': 1}, M, K)}] * K)",
        "declared(3, 'x.y', missing=0)([{'x': shared({}, M, K)}] * K)",
        SPANS + "([{'x': [{'begin': 0, 'end': 0}] * M}] * M)",
        SPANS + "([{'x': {'begin': [0] * M, 'end': [0] * M}}] * M)",
        "discovered([{'x': [0] * M}] * M)",
        "discovered([{'x': one.expand(M, M)}])",
        "discovered([{'x': torch.ones(M)}] * M)",
        "discovered([{'x': range(K * M)}] * K)",
        "discovered([{'x': shared([], K, K, K)}] * K)",
        "discovered([{'x': shared({'y': 1}, K, K, K)}] * K)",
    ],
)
def test_a_few_samples_that_stand_for_too_much(call, refusal):
    error = refusal(call)
    assert error.startswith("MemoryError: x") and "this machine has" in error


UNEVEN = "[[0] * M] + [[]] * M"
FITS_FLAT = "[[0] * M] * 200 + [[]] * M"
EXPANDED = "F(one.expand(M, M), None, ('a', 'b'), lengths=[[M], [M] + [0] * (M - 1)])"


@linux_only
@pytest.mark.parametrize(
    ("call", "longest"),
    [
        (f"F({UNEVEN}, full_names=('a', 'b'))", 10**6),
        (f"F({UNEVEN}, ('b',), ('a', 'b')).refold('a', 'b')", 10**6),
        (f"declared(2)({{'x': {UNEVEN}}})", 10**6),
        (f"fold_collate(full_names=('a', 'b'))({UNEVEN})", 10**6),
        ("F([[1]] * 4, full_names=('a', 'b')).refold(pad_to={'b': M * M})", 1),
        ("F([[1]] * 4, full_names=('a', 'b')).refold(pad_to={'b': 2**62})", 1),
        ("fold_collate({'x': ('a', 'b')}, pad_to_multiple_of=2**63 - 1)([{'x': [1, 2]}])", 2),
        (f"{EXPANDED}.mask", 10**6),
        # The leaves alone would fit, and must not be read first.
        (f"F({FITS_FLAT}, full_names=('a', 'b'))", 10**6),
        (f"F([{FITS_FLAT}], ('a', 'b'), ('doc', 'a', 'b'))", 10**6),
        (f"declared(2)([{{'x': row}} for row in {FITS_FLAT}])", 10**6),
        ("F([shared(0, K, K)] * 200 + [[]] * M, ('a', 'b'), ('a', 'line', 'b'))", 10**6),
        ("F([np.zeros(M)] * 200 + [[]] * M, full_names=('a', 'b'))", 10**6),
    ],
)
def test_too_much_padding_names_the_dim_and_the_way_out(call, longest, refusal):
    error = refusal(call)
    assert error.startswith("MemoryError: ") and "allocating" not in error
    assert error.endswith(f"row of 'b' has {longest} items; use a flat layout or truncate=")


@linux_only
@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("F([np.empty((2**62, 0), bool)] * 4, (0, 1, 2))", "its size does not fit in 64 bits"),
        ("F(one, lengths=[[2], [2**62] * 2])", "the total overflows 64 bits"),
        ("F(one.expand(M * M), lengths=[[M * M]]).indexer", "MemoryError: it needs"),
        ("F(one, lengths=[shared(0, M, M)])", "lengths[0] must be a flat list"),
        (f"{EXPANDED}.refold('b')", "MemoryError: a tensor of shape (1000000, 1000000)"),
    ],
)
def test_other_sizes_beyond_reach(call, message, refusal):
    assert message in refusal(call)


def test_the_ways_out_of_too_much_padding():
    data = [[7] * 10**6] + [[]] * 10**6
    assert F(data, ("w",), SW).shape == (10**6,)
    many = [[True] * 10**6] * 70 + [[]] * 10**6
    assert F(many, ("w",), SW).shape == (70 * 10**6,)
    x = fold_collate(full_names=SW, truncate={"w": slice(2)})(data)
    assert (x.shape, x.sum().item()) == ((10**6 + 1, 2), 14)


def nested(depth, wrap=lambda item: [item], item=5):
    return wrap(nested(depth - 1, wrap, item)) if depth else item


def test_32_dims_work():
    for data in (nested(32), pa.array(nested(32))):
        x = F(data)
        assert (len(x.lengths), x.to_nested_lists()) == (32, nested(32))
    assert fold_collate()([{"x": nested(31)}])["x"].to_nested_lists() == nested(32)


@pytest.mark.parametrize(
    "convert",
    [
        lambda: F(nested(33)),
        lambda: F(nested(33), (0,)),
        lambda: F(nested(33, item=[])),
        lambda: F(nested(20, item=np.ones((1,) * 13))),
        lambda: F(torch.ones((1,) * 33)),
        lambda: F(pa.array(nested(33))),
        lambda: F(pa.array(nested(33))[:0]),
        lambda: F([], full_names=map(str, range(33))),
        lambda: F([], (32,)),
        lambda: FoldedTensorLayout([[1]] * 33),
        lambda: FoldedTensorLayout(itertools.repeat([1])),
        lambda: fold_collate({"x": SW})([{"x": nested(32)}]),
        lambda: fold_collate()([{"x": nested(32)}]),
        lambda: fold_collate()([nested(40, lambda item: {"x": item})]),
    ],
)
def test_33_dims_are_refused(convert):
    with pytest.raises(ValueError, match=r"(more than|1 to) 32"):
        convert()


@pytest.mark.parametrize(
    ("bad", "kind", "message"),
    [
        ([[1], [2, "3"]], ValueError, "x.y[1][1][1] is '3', of type str"),
        ([range(10**15)], MemoryError, "x.y is too large"),
    ],
)
def test_an_error_in_a_worker_keeps_its_type_field_and_path(bad, kind, message):
    samples = [{"x": {"y": [[1]]}}, {"x": {"y": bad}}]
    collate = fold_collate({"x.y": ref.NAMES[:3]})
    batches = iter(DataLoader(samples * 2, 2, collate_fn=collate, num_workers=1))
    for _ in range(2):
        with raises(message, kind):
            next(batches)
    assert not list(batches)


@linux_only
@pytest.mark.skipif(_C.machine_memory() < 5 << 30, reason="would be refused at once")
@pytest.mark.parametrize("row", ["[1] * 4000", "np.ones(4000)", "[1] + [None] * 3999"])
def test_ctrl_c_stops_a_long_conversion(row):
    # The input stands for 4 GB. The signal is sent when the first 100 MB have been read.
    script = f"""
import signal
import numpy as np
from foldedtensor import as_folded_tensor
from tests.capped import status

signal.signal(signal.SIGINT, signal.default_int_handler)
data = [{row}] * 10**6
print(status("VmRSS"), flush=True)
try:
    as_folded_tensor(data, (1,), dtype="uint8", missing=0)
except KeyboardInterrupt:
    print(status("VmHWM"))
"""
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE
    ) as child:
        before = int(child.stdout.readline())
        while child.poll() is None and status("VmRSS", child.pid) < before + (100 << 20):
            time.sleep(0.001)
        child.send_signal(signal.SIGINT)
        assert int(child.stdout.readline()) - before < 3 << 30


@pytest.mark.skipif(_C.machine_memory() < 8 << 30, reason="needs a tensor of 2 GiB")
def test_more_values_than_32_bits_count():
    width = 2**30 + 3
    # Pages of zeros that are only read take no memory.
    row = np.zeros(width, np.uint8)
    row[-1] = 7
    x = F([row, row, [1, 2]], ("w",), SW, torch.uint8)
    assert x.lengths == [[3], [width, width, 2]]
    assert x.as_tensor()[-4:].tolist() == [0, 7, 1, 2]
    assert x.pool("s", "last").tolist() == [7, 7, 2]
    spans = torch.tensor([[2 * width - 2, 2 * width + 1]])
    assert x.pool_spans(spans, over="w", absolute=True, mode="sum").tolist() == [8]

    del x
    last = F([[], [], [1, 2]], full_names=SW, dtype=torch.uint8)
    padded = last.refold(pad_to={"w": 2**31 // 3 + 9}, padding_side="left")
    assert padded.indexer.tolist() == [padded.numel() - 2, padded.numel() - 1]
    assert padded.numel() > 2**31 and padded.refold("w").tolist() == [1, 2]
