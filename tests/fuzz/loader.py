"""Nested Python objects of every kind, some of them wrong and some that edit their lists."""

import collections
import dataclasses
import math

import numpy as np
import pyarrow as pa
import torch

from foldedtensor import Field, Spans, as_folded_tensor, fold_collate

from .. import reference as ref
from . import oracle
from .choices import Choices

NAMES = ("a", "b", "c", "d", "e")
ARRAYS = [
    "?",
    "i1",
    "u1",
    "i2",
    ">u2",
    "i4",
    "u4",
    "i8",
    ">i8",
    "u8",
    "f2",
    "f4",
    ">f8",
    "f8",
    "c8",
]
LISTS = [list, list, list, tuple, collections.deque, collections.UserList]


@dataclasses.dataclass
class Record:
    k: object


class Number:
    """An integer that runs one function when it is read, and another when it is freed."""

    def __init__(self, value, on_read=int, on_free=int):
        self.value, self.on_read, self.on_free = value, on_read, on_free

    def __index__(self):
        self.on_read()
        return self.value

    def __del__(self):
        self.on_free()


class Maker:
    """Makes (what the loader gets, the same as plain lists and numbers)."""

    def __init__(self, choose: Choices):
        self.choose, self.lists, self.budget = choose, [], 300
        kinds = [choose.small, choose.real, choose.integer, self.boolean, self.complex]
        self.kinds = [choose.among(kinds), choose.among(kinds)]
        self.oddity = choose.among([None, None, self.absent, self.absent, self.wrong, self.unruly])
        self.is_wrong = self.is_unruly = False

    def boolean(self):
        return self.choose.one_in(2)

    def complex(self):
        return complex(self.choose.real(), self.choose.below(2))

    def nested(self, depth):
        choose = self.choose
        self.budget -= 1
        if self.oddity and choose.one_in(12):
            return self.oddity(depth)
        if choose.one_in(10):
            return self.array(depth)
        if depth == 0:
            value = self.kinds[choose.one_in(8)]()
            return Number(value) if type(value) is int and choose.one_in(20) else value, value
        if depth <= 2 and choose.one_in(20):
            rows = [[choose.small()] * choose.below(3) for _ in range(choose.below(3))]
            kind, plain = (
                (pa.int8(), oracle.leaves(rows)) if depth == 1 else (pa.list_(pa.int8()), rows)
            )
            return pa.array(plain, kind), plain
        items = [self.nested(depth - 1) for _ in range(min(choose.length(), self.budget))]
        given = choose.among(LISTS)(item for item, _ in items)
        if type(given) is list:
            self.lists.append(given)
        return given, [plain for _, plain in items]

    def array(self, depth):
        choose, dtype = self.choose, np.dtype(self.choose.among(ARRAYS))
        shape = [choose.below(4) for _ in range(depth)]
        count, start = int(np.prod(shape)), choose.below(2)
        if dtype.kind == "b" or not choose.one_in(4):
            memory = np.array([choose.small() for _ in range(count)]).astype(dtype).tobytes()
        else:
            memory = choose.raw(count * dtype.itemsize)
        # Read-only, and unaligned if it starts at 1.
        array = np.frombuffer(bytes(start) + memory, dtype, count, start).reshape(shape)
        if depth:
            array = choose.among([array, array.T, array[::-1], array[..., ::2]])
        form = choose.below(6)
        if form == 1 and depth:
            return array.astype(object), array.tolist()
        if form in (2, 3):
            tensor = torch.from_numpy(array.astype(dtype.newbyteorder("="), order="C"))
            tensor = tensor.transpose(0, -1) if choose.one_in(2) else tensor
            return tensor.requires_grad_(form == 3 and dtype.kind == "f"), tensor.tolist()
        return array[()] if form == 4 else array, array.tolist()

    def absent(self, depth):
        return self.choose.among([None, np.ma.masked]), None

    def wrong(self, depth):
        self.is_wrong = True
        if self.choose.one_in(2):
            return self.nested(self.choose.below(depth + 2))
        return self.choose.among(["1", b"1", {"k": 1}, {1}, iter([1]), np.str_("1")]), "no number"

    def unruly(self, depth):
        self.is_unruly = True
        choose, lists = self.choose, self.lists

        def editor():
            at, edit = choose.below(256), choose.below(5)

            def run():
                if lists:
                    row = lists[at % len(lists)]
                    row[:] = [[], row[1:], [*row, 0.5], [1] * len(row), [[None]] * len(row)][edit]

            return run

        item = Number(1, editor(), editor())
        for _ in range(depth):
            lists.append(item := [item, *[[]] * choose.below(2)])
        return item, None


def as_records(choose, given, depth):
    """Puts each item at this depth under the key "k"."""
    if depth == 0 or type(given) is not list:
        return choose.among([dict, Record, collections.UserDict])(k=given)
    return [as_records(choose, item, depth - 1) for item in given]


def check_spans(choose):
    docs = [
        [[choose.below(3), choose.below(4) + 1] for _ in range(choose.below(4))]
        for _ in range(choose.below(4) + 1)
    ]
    forms = [
        lambda doc: doc,
        lambda doc: np.array(doc, np.int8).reshape(-1, 2),
        lambda doc: [{"begin": begin, "end": end} for begin, end in doc],
        lambda doc: {"begin": [span[0] for span in doc], "end": tuple(span[1] for span in doc)},
        lambda doc: doc or None,
    ]
    samples = [{"ids": [0] * 3, "spans": choose.among(forms)(doc)} for doc in docs]
    collate = fold_collate({"ids": NAMES[:2], "spans": Spans(("a", "s"), "b", missing=0)})
    is_valid = all(begin <= end <= 3 for doc in docs for begin, end in doc)
    try:
        found = collate(samples)["spans"].to_nested_lists()
    except ValueError:
        assert not is_valid
    else:
        assert is_valid and found == docs


def check_objects(choose):
    words = ["", "word", b"x", None, (1,), {"k": 1}]
    docs = [["first"], *[[choose.among(words) for _ in range(choose.below(4))] for _ in range(2)]]
    collate = fold_collate({"k": NAMES[:2]} if choose.one_in(2) else None)
    assert collate([Record(doc) for doc in docs])["k"] == docs


def check(choose: Choices):
    if choose.one_in(16):
        return choose.among([check_spans, check_objects])(choose)
    depth, maker = choose.below(4) + 1, Maker(choose)
    dims = choose.below(depth) + 1
    names, data_dims = NAMES[:dims], choose.data_dims(dims)
    dtype = choose.among(oracle.DTYPES) if choose.one_in(2) else None
    missing = choose.among([None, 0, 7, 0.5])
    options = {"dtype": dtype, "pad_value": oracle.PAD}
    if missing is not None:
        options["missing"] = missing
    way = choose.below(3)
    given, plain = maker.nested(depth)
    if math.prod(max(lengths) + 1 for lengths in oracle.lengths_by_depth(plain)) > 50_000:
        return  # So much padding is only slow.
    # Only `as_folded_tensor` pads feature axes.
    is_uneven = way == 2 and oracle.is_uneven_below(plain, dims)
    try:
        if way == 0:
            x = as_folded_tensor(given, **options)
        elif way == 1:
            x = as_folded_tensor(given, data_dims, names, **options)
        else:
            if dtype is not None and missing and oracle.stored(missing, dtype) is None:
                return
            collate = fold_collate({"k": Field(names, data_dims, **options)})
            outside = choose.below(dims + 1) if type(given) is list else 0
            x = collate(as_records(choose, given, outside) if outside else {"k": given})["k"]
    except ValueError:
        assert (
            maker.is_wrong
            or maker.is_unruly
            or is_uneven
            or oracle.may_be_refused(plain, dtype, missing)
        )
        return
    finally:
        maker.lists.clear()
    if isinstance(x, list):
        assert maker.is_wrong or maker.is_unruly
    elif maker.is_unruly:
        assert x.lengths == ref.lengths_of(x.to_nested_lists(), len(x.lengths))
    else:
        assert not is_uneven
        oracle.assert_holds(x, plain, dtype, missing)
