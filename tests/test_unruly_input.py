"""Input that changes while it is read, lies about itself, or lies oddly in memory."""

import collections.abc
import gc
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import torch

from foldedtensor import Field, Spans, fold_collate
from foldedtensor import as_folded_tensor as F
from foldedtensor.collate import ArrowDataset

from . import reference as ref
from .test_build import SW, raises

CHANGED = "changed while it was being read"


def calls(method, action, result):
    """An object with one special method, which runs `action` and returns `result`."""
    return type("Unruly", (), {method: lambda *_: (action(), result)[1]})()


def long_row():
    """Its items are freed with it, unlike small integers."""
    return [at + 0.5 for at in range(1000)]


EDITS = {
    "clear": list.clear,
    "pop": list.pop,
    "grow": lambda row: row.extend(row * 50),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
@pytest.mark.parametrize(
    ("method", "result"), [("__index__", 1), ("__float__", 1.0), ("__array__", np.array(1))]
)
@pytest.mark.parametrize("outer", [False, True])
def test_a_number_that_edits_a_list_around_it(method, result, edit, outer):
    row = long_row()
    data = [long_row(), row, long_row()]
    row[5] = calls(method, lambda: edit(data if outer else row), result)
    with raises(f"data {CHANGED}" if outer else f"data[1] {CHANGED}"):
        F(data)


def test_an_item_whose_finalizer_empties_its_list():
    class Leaves:
        def __index__(self):
            row[1] = 0.5
            return 1

        def __del__(self):
            row.clear()

    row = long_row()
    row[1] = Leaves()
    with raises(f"data[0] {CHANGED}"):
        F([row])


@pytest.mark.parametrize("method", ["__eq__", "__hash__"])
@pytest.mark.parametrize("declared", [False, True])
def test_a_key_that_empties_the_batch(method, declared):
    samples = []

    class Key:
        def __hash__(self):
            if method == "__hash__":
                samples.clear()
            return 0

        def __eq__(self, other):
            samples.clear()
            return True

    collate = fold_collate({Key(): SW} if declared else None)
    samples += [{Key(): long_row()} for _ in range(3)]
    if declared:
        with raises(CHANGED):
            collate(samples)
    else:
        # They are gone before the reading starts.
        assert [x.numel() for x in collate(samples).values()] == [0]


def test_a_key_that_empties_its_dict():
    class Key:
        __hash__ = lambda _: hash("x")  # noqa: E731
        __eq__ = lambda *_: sample.clear()  # noqa: E731

    sample = {Key(): long_row()}
    with raises("x[0] is absent"):
        fold_collate({"x": SW})([sample])


def test_a_list_that_changes_between_two_readings():
    # The float calls for a second reading, which then finds a complex number.
    row = [1, 0.5]
    row.append(calls("__index__", lambda: row.__setitem__(0, 1j), 1))
    with raises(f"data[0] {CHANGED}"):
        F(row)


@pytest.mark.parametrize("make", [np.ones, torch.ones, lambda n: torch.ones(n, requires_grad=True)])
def test_a_collection_at_any_moment_that_resizes_the_array(make):
    def resize(phase, _):
        nonlocal countdown
        countdown -= phase == "start"
        if countdown == 0 and isinstance(array, np.ndarray):
            array.resize(3, refcheck=False)
        elif countdown == 0:
            array.data = torch.ones(3)

    thresholds, countdown = gc.get_threshold(), -1
    gc.callbacks.append(resize)
    try:
        for moment in range(1, 30):
            array, countdown = make(100_000), moment
            gc.set_threshold(1)
            try:
                x = F([array], (1,))
            finally:
                gc.set_threshold(*thresholds)
            assert len(x) in (3, 100_000) and x.all()
    finally:
        gc.callbacks.remove(resize)


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_a_list_that_another_thread_edits(frequent_switches):
    row, done = [], threading.Event()

    def edit():
        while not done.is_set():
            row.extend([Decimal(7), 7.0] * 20)
            row.clear()

    with ThreadPoolExecutor(1) as pool:
        editor, refusals = pool.submit(edit), 0
        try:
            while refusals < 20 and not editor.done():
                try:
                    assert (F([row], dtype=torch.float32) == 7).all()
                except ValueError as error:
                    assert CHANGED in str(error)
                    refusals += 1
        finally:
            done.set()
    assert refusals == 20


@pytest.mark.parametrize("fields", [None, {"x": ("s", "w", "c")}])
@pytest.mark.parametrize("arrow", [False, True])
def test_threads_share_a_collator(fields, arrow, frequent_switches):
    samples = [{"x": [[at, Decimal(at)][: at % 3]] * (at % 4 + 1)} for at in range(1, 41)]
    plain = [ref.map_items(int, sample["x"], 1) for sample in samples]
    dataset = ArrowDataset(pa.table({"x": plain}))
    collate = fold_collate(fields)

    def convert(start):
        chosen = [(start + 7 * step) % 40 for step in range(5)]
        batch = dataset.__getitems__(chosen) if arrow else [samples[at] for at in chosen]
        return collate(batch)["x"].to_nested_lists() == [plain[at] for at in chosen]

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(convert, range(400)))


class Lies(collections.abc.Sequence):
    def __init__(self, claimed, real):
        self.claimed, self.real = claimed, real

    def __len__(self):
        return self.claimed

    def __getitem__(self, at):
        if at >= self.real:
            raise IndexError(at)
        return at


@pytest.mark.parametrize(("claimed", "real"), [(5, 2), (2, 5), (0, 1), (3, float("inf"))])
def test_a_sequence_with_a_wrong_length(claimed, real):
    with raises(f"data[1] cannot be read: a Lies does not have the {claimed} items"):
        F([[1], Lies(claimed, real)])
    with raises(f"x[0] cannot be read: a Lies does not have the {claimed} items"):
        fold_collate({"x": SW})([{"x": Lies(claimed, real)}])


def test_subclasses_of_list_with_a_wrong_length():
    for base in (list, tuple):
        with raises("data[0] cannot be read: a Longer does not have the 9 items"):
            F([type("Longer", (base,), {"__len__": lambda _: 9})([1, 2])])
    with raises("data[0] cannot be read: __len__() should return >= 0"):
        F([Lies(-1, 0)])


def test_a_generator_is_a_batch_but_never_a_row():
    collate = fold_collate({"x": SW})
    assert collate({"x": [at]} for at in range(2))["x"].tolist() == [[0], [1]]
    row = iter([1, 2])
    with raises("x[0] is <list_iterat"):
        collate([{"x": row}])
    assert list(row) == [1, 2]


def test_an_error_of_the_users_own_type_passes():
    def fail():
        raise KeyError("mine")

    with raises("mine", KeyError):
        F([[1, calls("__index__", fail, 1)]])


def test_a_number_that_has_only_float():
    assert F([calls("__float__", int, 2.0)]).tolist() == [2.0]


@pytest.mark.parametrize("filler", [None, np.ma.masked, np.ma.array(1, mask=True)])
def test_a_filler_that_is_missing_itself(filler):
    with raises("data[0][1] is None, and so is missing="):
        F([[1, None]], missing=filler)


def test_a_batch_whose_only_spans_are_missing():
    collate = fold_collate({"ids": SW, "spans": Spans(("s", "span"), "w", missing=0)})
    for spans in ([None], [None, None]):
        batch = collate([{"ids": [1], "spans": spans}])
        assert batch["spans"].tolist() == [[[0, 0]] * len(spans)]


@pytest.mark.parametrize(
    ("dtype", "bits", "precision"),
    [
        (torch.bfloat16, 60, 8),
        (torch.bfloat16, 63, 8),
        (torch.bfloat16, 100, 8),
        (torch.float32, 100, 24),
        (torch.float64, 100, 53),
    ],
)
def test_large_integers_are_rounded_once(dtype, bits, precision):
    low, step = 2**bits, 2 ** (bits + 1 - precision)
    tie = low + step // 2
    for sign in (1, -1):
        x = F([sign * (tie - 1), sign * tie, sign * (tie + 1)], dtype=dtype)
        assert x.tolist() == [sign * low, sign * low, sign * (low + step)]


def unaligned(array):
    """It is read-only too."""
    return np.frombuffer(b"0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


ARRANGEMENTS = {
    "unaligned": unaligned,
    "swapped": lambda a: unaligned(a.astype(a.dtype.newbyteorder())),
    "transposed": lambda a: a.T,
    "reversed": lambda a: a[::-1, ::-2],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "overlapping": lambda a: np.lib.stride_tricks.sliding_window_view(a.ravel(), 5),
    "field": lambda a: np.rec.fromarrays([a.astype(np.int8), a]).view(np.ndarray)["f1"],
    "objects": lambda a: a.astype(object).T,
}


@pytest.mark.parametrize("arrange", ARRANGEMENTS.values(), ids=ARRANGEMENTS)
@pytest.mark.parametrize("stored", [np.int16, np.uint64, np.float16, np.float64])
@pytest.mark.parametrize("dtype", [None, torch.float32])
def test_arrays_in_any_arrangement(arrange, stored, dtype):
    array = arrange(np.arange(12, dtype=stored).reshape(3, 4))
    assert F([array, array], dtype=dtype).tolist() == [array.tolist()] * 2
    assert F(array, lengths=[[len(array)]], dtype=dtype).tolist() == array.tolist()


def test_unaligned_lengths():
    x = F(torch.arange(3), (1,), lengths=[[2], unaligned(np.array([1, 2]))])
    assert x.to_nested_lists() == [[0], [1, 2]]


def test_an_array_of_objects_that_holds_itself():
    array = np.empty(1, object)
    array[0] = array
    with raises("nested more than 32 deep"):
        F(array)


@pytest.mark.parametrize("strides", [(0, 0), (1, 0), (0, 1), (1, 1), (1, 2)])
def test_overlapping_tensors(strides):
    tensor = torch.arange(9.0).as_strided((2, 3), strides, 1)
    first, second = tensor.tolist()
    assert F([tensor, tensor[1:]]).to_nested_lists() == [[first, second], [second]]
    x = F(tensor, lengths=[[2], [3, 1]])
    assert x.refold(1).tolist() == [*first, second[0]]
    assert x.pool(0, "sum").tolist() == [sum(first), second[0]]


@pytest.mark.parametrize("shape", [(1,), (2, 2), (3, 3), (0,)])
def test_a_folded_tensor_whose_data_is_resized(shape):
    x = F([[1.0, 2.0, 3.0], [4.0]], full_names=SW)
    torch.Tensor.set_(x, torch.ones(shape))
    for use in (lambda: x.refold("w"), lambda: x.pool("s"), lambda: x.softmax("w"), lambda: F([x])):
        with raises("does not match its layout"):
            use()


@pytest.mark.parametrize("part", [slice(None), slice(5, None), slice(1, None, 2)])
@pytest.mark.parametrize("size", [0, 4, 4 * 99])
def test_a_tensor_whose_storage_is_shrunk(part, size):
    tensor = torch.ones(100)[part]
    x = F(tensor, (1,), SW, lengths=[[2], [len(tensor) - 1, 1]])
    tensor.untyped_storage().resize_(size)
    with raises("data[0] cannot be read: the tensor's storage has been freed or shrunk"):
        F([tensor])
    for use in (lambda: x.refold(SW), lambda: x.pool("s"), lambda: x.softmax("w")):
        with raises("the tensor's storage has been freed or shrunk"):
            use()


def test_a_tensor_that_is_resized_after_it_was_read():
    tensor = torch.ones(3)
    x = F([tensor, [calls("__index__", lambda: tensor.resize_(10**6), 2)]])
    assert x.tolist() == [[1, 1, 1], [2, 0, 0]]


def jagged(offsets, lengths=None):
    lengths = lengths and torch.tensor(lengths)
    return torch.nested.nested_tensor_from_jagged(torch.arange(4), torch.tensor(offsets), lengths)


@pytest.mark.parametrize("offsets", [[0, 3, 1, 4], [-1, 2, 4], [-3, -1], [0, 2, 9]])
def test_damaged_jagged_offsets(offsets):
    for data, dims in ((jagged(offsets), None), (jagged(offsets), (1,)), ([jagged(offsets)], None)):
        with raises("the offsets of a jagged tensor must increase within its 4 values"):
            F(data, dims)


def test_a_jagged_tensor_inside_a_list():
    assert F([jagged([1, 2, 4])]).to_nested_lists() == [[[1], [2, 3]]]
    assert F([jagged([0, 2, 4], [1, 2])]).to_nested_lists() == [[[0], [2, 3]]]
    for damaged in (jagged([0, 2, 4], [1, -1]), jagged([-2, 2, 4], [1, 1]), jagged([0, 4], [5])):
        with raises("data[0] cannot be read: torch cannot find its rows"):
            F([damaged])


def test_an_empty_arrow_array_before_lists():
    for depth in range(2, 8):
        kind, row = pa.int64(), 5
        for _ in range(depth):
            kind, row = pa.list_(kind), [row, row]
        assert F([pa.array([], kind.value_type), row]).to_nested_lists() == [[], row]


def large_lists(offsets):
    """pyarrow checks offsets when it makes an array, so they are written afterwards."""
    memory = np.frombuffer(bytearray(1 + 8 * len(offsets)), np.int64, offset=1)
    kind, buffers = pa.large_list(pa.int8()), [None, pa.py_buffer(memory)]
    values = pa.array([1, 2, 3, 4], pa.int8())
    array = pa.Array.from_buffers(kind, len(offsets) - 1, buffers, children=[values])
    memory[:] = offsets
    return array


def test_unaligned_arrow_offsets():
    assert F(large_lists([0, 1, 4])).to_nested_lists() == [[1], [2, 3, 4]]


@pytest.mark.parametrize(
    "offsets",
    [
        [0, 3, 1, 4],
        [0, -1, 4],
        [-1, 2, 4],
        [0, 2, 5],
        # Each difference of these is positive once it has wrapped around.
        [0, 2**63 - 1, -2, 4],
        [0, 2**62, -(2**63), -(2**62), 0],
    ],
)
def test_damaged_arrow_offsets(offsets):
    array = large_lists(offsets)
    with raises("the Arrow data is damaged"):
        F(array, (1,))
    with raises("the Arrow data is damaged"):
        fold_collate({"x": Field(("s",))})({"x": array})


def test_an_arrow_file_that_claims_more_values_than_it_has():
    table, sink = pa.table({"x": pa.array([1] * 77, pa.int64())}), io.BytesIO()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    stream = sink.getvalue().replace((77).to_bytes(8, "little"), (10**7).to_bytes(8, "little"))
    with raises("the Arrow data is damaged"):
        fold_collate()(pa.ipc.open_stream(stream).read_all())
