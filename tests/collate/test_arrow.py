"""Arrow data gives what its Python rows give."""

import datetime
import decimal
import gc
import pickle

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor import Field, FoldedTensor, Spans, fold_collate
from foldedtensor import as_folded_tensor as F
from foldedtensor.collate import ArrowDataset
from foldedtensor.loading.arrow import Rows

from .. import reference as ref

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
LEAVES = {
    pa.bool_(): st.booleans(),
    pa.float16(): st.floats(width=16, allow_nan=False),
    pa.float32(): st.floats(width=32, allow_nan=False),
    pa.float64(): st.floats(-9, 9) | st.floats(allow_nan=False),
    **{
        getattr(pa, name)(): st.integers(0, 9) | st.integers(np.iinfo(name).min, np.iinfo(name).max)
        for name in INTEGERS
    },
}


def fixed_list(kind):
    return pa.list_(kind, 2)


def struct(kind):
    return pa.struct({"other": pa.int8(), "k": kind})


def values_of(kind, nulls):
    if pa.types.is_struct(kind):
        values = st.fixed_dictionaries({f.name: values_of(f.type, nulls) for f in kind})
    elif pa.types.is_nested(kind):
        size = getattr(kind, "list_size", None)
        values = st.lists(values_of(kind.value_type, nulls), min_size=size or 0, max_size=size or 3)
    else:
        values = LEAVES[kind]
    return st.integers(0, 5).flatmap(lambda n: values if n < 5 else st.none()) if nulls else values


@st.composite
def chunked(draw, kind):
    """Chunks that are slices of longer arrays, some of them empty."""
    rows = st.lists(values_of(kind, draw(st.booleans())), max_size=5)
    chunks = [pa.array(chunk, kind) for chunk in draw(st.lists(rows, min_size=1, max_size=3))]
    return pa.chunked_array([chunk[draw(st.integers(0, 2)) :] for chunk in chunks], kind)


@st.composite
def columns(draw, wrappers=(pa.list_, pa.large_list, fixed_list, struct)):
    """A column, its type of leaf, its path and its depth."""
    kind = leaf = draw(st.sampled_from(list(LEAVES)))
    around = draw(st.lists(st.sampled_from(wrappers), max_size=3))
    for wrap in around:
        kind = wrap(kind)
    structs = around.count(struct)
    return draw(chunked(kind)), leaf, "x" + ".k" * structs, 1 + len(around) - structs


def gathered(data, table):
    chosen = data.draw(st.lists(st.integers(0, len(table) - 1), max_size=20)) if len(table) else []
    rows = table.to_pylist()
    return ArrowDataset(table).__getitems__(chosen), [rows[at] for at in chosen]


def outcome(function, *args):
    try:
        result = function(*args)
    except ValueError as error:
        return str(error)
    return {key: described(x) for key, x in result.items()}


def described(x):
    if not isinstance(x, FoldedTensor):
        return x
    return x.tolist(), x.shape, x.dtype, list(x.lengths), x.full_names


def kind_of(leaf):
    floats = torch.float32 if pa.types.is_floating(leaf) else torch.int64
    return torch.bool if leaf == pa.bool_() else floats


def count_values(value, key="x"):
    if isinstance(value, dict):
        return count_values(value.get("k", value.get(key)))
    return sum(map(count_values, value)) if isinstance(value, list) else value is not None


@settings(max_examples=400)
@given(columns(), st.data())
def test_a_field_equals_that_of_the_python_rows(column, data):
    array, leaf, path, depth = column
    rows, python = gathered(data, pa.table({"x": array}))
    options = data.draw(st.sampled_from([{}, {"missing": 1}, {"missing": 0.5}]))
    dtype = data.draw(st.sampled_from([None, None, torch.uint8, torch.float64, torch.bfloat16]))
    if dtype is torch.uint8:
        options = {"missing": 1}
    has_values = count_values(python)
    dims = data.draw(st.integers(1, depth)) if has_values else depth
    collate = fold_collate({path: Field(ref.NAMES[:dims], dtype=dtype, **options)})
    found, expected = outcome(collate, rows), outcome(collate, python)
    if has_values or dtype is not None:
        # With two faults, each walk may meet another one first.
        either = dims < depth or (dtype is None and not options)
        assert found == expected or (either and type(found) is type(expected) is str)
    elif not options and not isinstance(expected, str) and isinstance(expected[path], tuple):
        assert found[path] == (*expected[path][:2], kind_of(leaf), *expected[path][3:])


@settings(max_examples=150)
@given(columns(), st.data())
def test_fields_are_found_as_in_the_python_rows(column, data):
    array, leaf, path, depth = column
    rows, python = gathered(data, pa.table({"x": array}))
    found, expected = outcome(fold_collate(), rows), outcome(fold_collate(), python)
    if "None" in repr(python):
        assert "is None" in found or "cannot hold" in found
    elif count_values(python):
        assert found == expected
    elif not isinstance(found, str):
        assert (found[path][2], len(found[path][3])) == (kind_of(leaf), depth)


@given(columns((pa.list_, pa.large_list, fixed_list)), st.data())
def test_as_folded_tensor(column, data):
    array, leaf, _, depth = column
    dims = data.draw(st.integers(1, depth))

    def build(given):
        return {"x": F(given, full_names=ref.NAMES[:dims], missing=False)}

    if count_values(array.to_pylist()):
        assert outcome(build, array) == outcome(build, array.to_pylist())
    else:
        x = F(array, missing=False)
        assert (x.dtype, len(x.lengths)) == (kind_of(leaf), depth)


SPAN = {"begin": pa.int8(), "end": pa.uint32()}


@pytest.mark.parametrize(
    "kind",
    [
        pa.list_(pa.struct(SPAN)),
        pa.struct({key: pa.list_(kind) for key, kind in SPAN.items()}),
        pa.list_(pa.list_(pa.int16(), 2)),
    ],
    ids=str,
)
@given(data=st.data())
def test_spans(kind, data):
    bounds = st.sampled_from([(0, 2), (1, 1), (1, 3), (0, 3), (2, 4), (None, 2)])
    docs = data.draw(st.lists(st.none() | st.lists(bounds, max_size=3), min_size=2, max_size=5))
    if pa.types.is_struct(kind):
        docs = [(d and dict(zip(SPAN, zip(*d, strict=True), strict=True))) or None for d in docs]
    table = pa.table({"ids": [[1, 2, 3]] * len(docs), "spans": pa.array(docs, kind)})[1:]
    options = data.draw(st.sampled_from([{}, {"missing": 0}]))
    collate = fold_collate({"ids": ("d", "w"), "spans": Spans(("d", "s"), "w", **options)})
    assert outcome(collate, table) == outcome(collate, table.to_pylist())


def test_uneven_lists_of_begins_and_ends():
    table = pa.table(
        {"ids": [[1], [1]], "s": [{"begin": [], "end": []}, {"begin": [0], "end": []}]}
    )
    table = table.cast(
        table.schema.set(1, pa.field("s", pa.struct(dict.fromkeys(SPAN, pa.list_(pa.int8())))))
    )
    with pytest.raises(ValueError, match=r"s\[1\] has 1 begins but 0 ends"):
        fold_collate({"ids": ("d", "w"), "s": Spans(("d", "s"), "w")})(table)


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a", None, "é"]),
        pa.array([["a"], [], ["b", "c"]], pa.large_list(pa.large_string())),
        pa.array([b"a", b"", b"c"]),
        pa.array([datetime.date(2020, 1, day) for day in (1, 2, 3)]),
        pa.array([decimal.Decimal("1.5")] * 3),
        pa.array([7, 8, 7]).dictionary_encode(),
        pa.array([[1], [], [2, 3]], pa.list_view(pa.int32())),
        pa.array([[{"n": 1, "s": "a"}], [], [{"n": 2, "s": "b"}]]),
        pa.array([[], [], []]),
        pa.array([None, None, None]),
        pa.ExtensionArray.from_storage(pa.bool8(), pa.array([0, 2, 1], pa.int8())),
    ],
    ids=lambda array: str(array.type),
)
def test_other_types(array):
    table = pa.table({"x": pa.chunked_array([array[:1], array[:0], array[1:]]), "n": [1, 2, 3]})
    rows = ArrowDataset(table).__getitems__([2, 0, 1])
    python = [table.to_pylist()[at] for at in (2, 0, 1)]
    assert outcome(fold_collate(), rows) == outcome(fold_collate(), python)
    assert isinstance(outcome(fold_collate(), rows), dict)


def test_the_type_fixes_depth_and_kind():
    kinds = {"f": pa.list_(pa.list_(pa.float64(), 3)), "s": pa.list_(pa.string())}
    table = pa.table({key: pa.array([[]], kind) for key, kind in kinds.items()})
    batch = fold_collate({"f": ("doc", "word"), "s": ("doc", "word")})(table)
    assert (batch["f"].shape, batch["f"].dtype, batch["s"]) == ((1, 0, 3), torch.float32, [[]])
    assert len(F(pa.array([], pa.list_(pa.list_(pa.null())))).lengths) == 3


def test_numbers_never_become_python_objects(monkeypatch):
    monkeypatch.delattr(Rows, "column")
    spans = [[{"begin": 0, "end": 1, "text": "a"}], None]
    table = pa.table({"ids": [[1, None], [2]], "spans": spans, "text": ["a", "b"]})
    fields = {"ids": Field(("d", "w"), missing=9), "spans": Spans(("d", "s"), "w", missing=0)}
    assert fold_collate(fields)(table)["ids"].tolist() == [[1, 9], [2, 0]]
    assert fold_collate()(table[1:].select(["ids"]))["ids"].tolist() == [[2]]


def test_every_way_to_hand_arrow_over():
    table = pa.table({"ids": [[1, 2], [3]], "meta": [{"n": 4}, {"n": 5}]})
    expected = outcome(fold_collate(), table.to_pylist())
    by_column = dict(zip(table.column_names, table.columns, strict=True))
    rows = list(ArrowDataset(table))
    for given_as in (table.to_batches()[0], by_column, [table[:1], table[1:]], rows):
        assert outcome(fold_collate(), given_as) == expected
    assert pickle.loads(pickle.dumps(rows)) == rows == table.to_pylist()
    assert fold_collate()(table["ids"]).tolist() == [[1, 2], [3, 0]]
    assert fold_collate()([pa.array([1, 2]), pa.array([3])]).tolist() == [[1, 2], [3, 0]]
    assert F([[1.5], pa.array([2, 3])]).tolist() == [[1.5, 0], [2, 3]]


def test_a_null_list_hides_the_values_beneath_it():
    array = pa.ListArray.from_arrays([0, 2, 3], [1, 2, 3], mask=pa.array([True, False]))
    assert F(array, missing=0).to_nested_lists() == [[], [3]]


def test_long_runs_of_booleans():
    values = [at % 3 == 0 for at in range(2000)]
    assert F(pa.array(values)[5:]).tolist() == values[5:]


@pytest.mark.parametrize("offsets", [[0, 3, 1, 4], [0, 1, 2, 9], [0, 9, 9, 4], [-4, 1, 2, 3]])
def test_damaged_offsets_are_refused(offsets):
    memory = np.array([0, 1, 2, 4], np.int32)
    buffers = [None, pa.py_buffer(memory)]
    array = pa.Array.from_buffers(pa.list_(pa.int64()), 3, buffers, children=[pa.array([1] * 4)])
    dataset = ArrowDataset(pa.table({"x": array}))
    memory[:] = offsets
    for chosen in ([0, 1, 2], [2, 1, 0]):
        with pytest.raises(ValueError, match="damaged"):
            fold_collate()(dataset.__getitems__(chosen))


def test_arrow_memory_is_held_while_needed_and_no_longer():
    gc.collect()
    before = pa.total_allocated_bytes()
    rows = ArrowDataset(pa.table({"x": [[1] * 1000, [None]]})).__getitems__([0, 1])
    assert pa.total_allocated_bytes() > before
    assert "x[1][0] is None" in outcome(fold_collate(), rows)
    del rows
    assert pa.total_allocated_bytes() == before


@given(ref.cases(), st.sampled_from([torch.int64, torch.float32, torch.bfloat16]))
def test_to_arrow_goes_back(case, dtype):
    array = case.tensor(dtype).to_arrow()
    array.validate(full=True)
    assert array.to_pylist() == case.nested
    assert F(array).lengths == ref.lengths_of(case.nested, case.depth)


def test_to_arrow_with_features():
    x = F([[[[1.0, 2.0]], [[3.0, 4.0]]], []], ("word",), ("doc", "word")).requires_grad_()
    array = x.to_arrow()
    x.detach().zero_()
    assert array.type == pa.large_list(pa.list_(pa.list_(pa.float32(), 2), 1))
    assert F(array, ("word",), ("doc", "word")).tolist() == [[[1, 2]], [[3, 4]]]
    assert F([[True], []]).to_arrow().to_pylist() == [[True], []]
    with pytest.raises(ValueError, match="no complex numbers"):
        F([[1j]]).to_arrow()
