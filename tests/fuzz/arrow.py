"""Arrow arrays that are built from their buffers: sliced, unaligned, with nulls, or damaged."""

import numpy as np
import pyarrow as pa

from foldedtensor import Field, Spans, as_folded_tensor, fold_collate
from foldedtensor.collate import ArrowDataset

from .. import reference as ref
from . import oracle
from .choices import Choices

NAMES = ("a", "b", "c", "d", "e")
NUMBERS = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]
LEAVES = [pa.from_numpy_dtype(np.dtype(code)) for code in NUMBERS]
WRAPPERS = [
    pa.list_,
    pa.large_list,
    lambda kind: pa.list_(kind, 2),
    lambda kind: pa.list_(kind, 0),
    lambda kind: pa.struct({"other": pa.int8(), "k": kind}),
]


class Maker:
    def __init__(self, choose: Choices):
        self.choose, self.offsets = choose, []
        self.has_nulls, self.is_wild = choose.one_in(2), choose.one_in(3)

    def memory(self, values):
        """Exactly as large as it must be, so that the sanitizer sees any read beyond it."""
        start = self.choose.below(2)
        memory = np.frombuffer(bytearray(start + values.nbytes), values.dtype, len(values), start)
        memory[:] = values
        return memory

    def bits(self, count):
        return pa.py_buffer(self.choose.raw((count + 7) // 8))

    def array(self, kind, length):
        choose = self.choose
        skipped = choose.among([0, 0, 1, 9]) if length < 20 else 0
        count, children = skipped + length, None
        buffers = [self.bits(count) if self.has_nulls and choose.one_in(3) else None]
        if pa.types.is_struct(kind):
            children = [self.array(field.type, count) for field in kind]
        elif pa.types.is_fixed_size_list(kind):
            children = [self.array(kind.value_type, count * kind.list_size)]
        elif pa.types.is_nested(kind):
            steps = [choose.below(3) for _ in range(count + 1)]
            width = np.int64 if pa.types.is_large_list(kind) else np.int32
            self.offsets.append(offsets := self.memory(np.cumsum(steps).astype(width)))
            buffers.append(pa.py_buffer(offsets))
            children = [self.array(kind.value_type, sum(steps) + choose.below(2))]
        elif pa.types.is_boolean(kind):
            buffers.append(self.bits(count))
        else:
            dtype = np.dtype(NUMBERS[LEAVES.index(kind)])
            if self.is_wild:
                values = np.frombuffer(choose.raw(count * dtype.itemsize), dtype)
            else:
                values = np.array([choose.below(4) for _ in range(count)], dtype)
            buffers.append(pa.py_buffer(self.memory(values)))
        return pa.Array.from_buffers(kind, length, buffers, offset=skipped, children=children)

    def column(self, kind):
        lengths = [self.choose.below(5) for _ in range(self.choose.below(3) + 1)]
        return pa.chunked_array([self.array(kind, length) for length in lengths], kind)

    def damage(self):
        """Returns whether it changed an offset."""
        choose = self.choose
        if not self.offsets or not choose.one_in(4):
            return False
        offsets = choose.among(self.offsets)
        for _ in range(choose.below(3) + 1):
            value = choose.int64() if choose.one_in(2) else choose.below(12) - 2
            offsets[choose.below(len(offsets))] = np.int64(value).astype(offsets.dtype)
        return True


def without_keys(value):
    if isinstance(value, dict):
        return without_keys(value["k"])
    return list(map(without_keys, value)) if isinstance(value, list) else value


def chosen_rows(choose, table):
    """Some rows as Arrow data, and their numbers."""
    if not len(table) or choose.one_in(3):
        return table, range(len(table))
    chosen = [choose.below(len(table)) for _ in range(choose.length())]
    return ArrowDataset(table).__getitems__(chosen), chosen


def is_valid(column):
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def assert_consistent(x):
    """Damage where nobody reads is harmless, but the kernels must be able to trust the result."""
    nested = x.to_nested_lists()
    assert x.lengths == ref.lengths_of(nested, len(x.lengths))


def check_spans(choose, maker):
    begin, end = choose.among(LEAVES), choose.among(LEAVES)
    kinds = [
        pa.list_(pa.struct({"begin": begin, "end": end})),
        pa.struct({"begin": pa.list_(begin), "end": pa.large_list(end)}),
        pa.list_(pa.list_(begin, 2)),
    ]
    column = maker.column(choose.among(kinds))
    table = pa.table(
        {"ids": pa.array([[0] * 3] * len(column), pa.list_(pa.int8())), "spans": column}
    )
    rows, chosen = chosen_rows(choose, table)
    maker.damage()
    collate = fold_collate({"ids": NAMES[:2], "spans": Spans(("a", "s"), "b", missing=0)})

    def outcome(samples):
        try:
            return collate(samples)["spans"].to_nested_lists()
        except ValueError:
            return None

    found = outcome(rows)
    if is_valid(column):
        python = table.to_pylist()
        assert found == outcome([python[at] for at in chosen])


def check(choose: Choices):
    maker = Maker(choose)
    if choose.one_in(6):
        return check_spans(choose, maker)
    kind, depth, path = choose.among(LEAVES), 1, "x"
    for _ in range(choose.below(4)):
        kind = choose.among(WRAPPERS)(kind)
        depth, path = (depth, f"{path}.k") if pa.types.is_struct(kind) else (depth + 1, path)
    dims = choose.below(depth) + 1
    names, data_dims = NAMES[:dims], choose.data_dims(dims)
    dtype = choose.among(oracle.DTYPES) if choose.one_in(2) else None
    missing = choose.among([None, 0, 1])
    options = {"dtype": dtype, "pad_value": oracle.PAD}
    if missing is not None:
        options["missing"] = missing
    is_bare = path == "x" and choose.one_in(2)

    column = maker.column(kind)
    rows, chosen = (
        (column, range(len(column))) if is_bare else chosen_rows(choose, pa.table({"x": column}))
    )
    plain = None
    if not maker.damage() or is_valid(column):
        python = without_keys(column.to_pylist())
        plain = [python[at] for at in chosen]
    is_uneven = not is_bare and oracle.is_uneven_below(plain, dims)
    try:
        if is_bare:
            x = as_folded_tensor(rows, data_dims, names, **options)
        else:
            x = fold_collate({path: Field(names, data_dims, **options)})(rows)[path]
    except ValueError:
        assert plain is None or is_uneven or oracle.may_be_refused(plain, dtype, missing)
        return
    if plain is None:
        assert_consistent(x)
    else:
        assert not is_uneven
        oracle.assert_holds(x, plain, dtype, missing)
