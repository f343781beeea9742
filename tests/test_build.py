import array
import collections
import enum
import re
import sys
from decimal import Decimal
from fractions import Fraction

import datasets
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import forward_ad

from foldedtensor import FoldedTensor, FoldedTensorLengths
from foldedtensor import as_folded_tensor as F

from . import reference as ref

SW = ("s", "w")


def raises(text, kind=ValueError):
    return pytest.raises(kind, match=re.escape(text))


@given(ref.cases())
def test_lists_are_padded_like_plain_python(case):
    x = F(case.nested, case.data_dims, case.names, pad_value=-7)
    assert x.shape == ref.shape_of(case.nested, case.data_dims)
    assert x.tolist() == ref.padded(case.nested, case.data_dims, -7)
    assert x.lengths == ref.lengths_of(case.nested, case.depth)
    assert x.to_nested_lists() == case.nested
    assert (x.dtype, x.data_dims, x.full_names) == (torch.int64, case.data_dims, case.names)


@given(ref.nested_lists(3, st.integers(-(2**63), 2**63 - 1), most=9))
def test_any_int64_is_exact(nested):
    assert F(nested, (2,)).to_nested_lists() == nested


ROW_TYPES = [
    tuple,
    collections.deque,
    collections.UserList,
    lambda row: array.array("q", row),
    lambda row: np.array(row, dtype=np.int64),
    lambda row: np.array(row, dtype=">i8"),
    lambda row: np.array(row[::-1], dtype=np.int64)[::-1],
    lambda row: np.array(row, dtype=object),
    lambda row: [np.int64(x) for x in row],
    lambda row: [torch.tensor(x) for x in row],
    lambda row: torch.tensor(row, dtype=torch.int64),
    lambda row: torch.tensor(row, dtype=torch.int64).repeat_interleave(2)[::2],
    lambda row: pa.array(row, pa.int64()),
    lambda row: F(row, (0,)),
]


@given(ref.nested_lists(3), st.randoms())
def test_rows_of_any_type_give_the_same_tensor(nested, rng):
    mixed = ref.map_items(lambda row: rng.choice(ROW_TYPES)(row), nested, 1)
    x = F(mixed, (0, 1, 2))
    assert (x.to_nested_lists(), x.dtype) == (nested, torch.int64)


def test_columns_and_other_whole_batches():
    rows = [[4], [5, 6]]
    features = datasets.Features({"x": datasets.LargeList(datasets.Value("int32"))})
    jagged = torch.nested.nested_tensor(rows, layout=torch.jagged)
    for data in (
        datasets.Dataset.from_dict({"x": rows}, features)["x"],
        pa.array([[0], *rows], pa.large_list(pa.int8()))[1:],
        jagged,
        F(rows).refold(1),
    ):
        x = F(data)
        assert (x.tolist(), x.dtype) == ([[4, 0], [5, 6]], torch.int64)


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([[True], [False]], torch.bool),
        ([[True, 5]], torch.int64),
        ([[1, 2.5], [3.75]], torch.float32),
        ([[True], [2], [0.5], [1j]], torch.complex64),
        ([[], []], torch.int64),
        ([[np.int64(2**53 + 1)]], torch.int64),
        ([[2**70, 0.5]], torch.float32),
        ([[0.1, 2**24 + 1], [np.float64(1)]], torch.float64),
        ([np.array([1], np.int16), np.array([])], torch.int16),
        ([np.array([200], np.uint8), np.array([-1], np.int8)], torch.int16),
        ([np.array([1], np.int8), [300]], torch.int64),
        ([np.array([0.5], np.float16), torch.ones(1, dtype=torch.bfloat16)], torch.float32),
        ([torch.ones(1, dtype=torch.bfloat16), [3]], torch.bfloat16),
        ([torch.ones(0, dtype=torch.float16)], torch.float16),
        ([[enum.IntEnum("E", "a").a, Fraction(1, 2), Decimal("2.5")]], torch.float32),
    ],
)
def test_the_dtype_comes_from_all_values(data, dtype):
    x = F(data)
    assert x.dtype == dtype
    assert x.to_nested_lists() == [list(row) for row in data]


def test_folded_data_keeps_its_padding():
    labels = F([[1, 2], [3]], full_names=SW, pad_value=-100).refold(padding_side="left")
    for x in (F(labels, dtype=torch.int32), F(labels, lengths=labels.lengths).refold("w")):
        assert x.refold(SW).tolist() == [[1, 2], [-100, 3]]
    assert F(labels, pad_value=0).tolist() == [[1, 2], [0, 3]]


def test_nullable_pandas_columns():
    row = pd.Series([2**53 + 1, None], dtype="Int64")
    assert F([row], missing=0).tolist() == [[2**53 + 1, 0]]
    with raises("data[0][1] is None"):
        F([row])


def test_floats_follow_the_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert F([0.1]).tolist() == [0.1]
        assert F([1j]).dtype == torch.complex128
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bit_floats_round_to_nearest(dtype):
    every = torch.arange(2**15, dtype=torch.int16).view(dtype)
    every = every[every.isfinite()]
    assert torch.equal(F(every, dtype=torch.float64), every.double())
    low, high = every[:-1], every[1:]
    middle = (low.double() + high.double()) / 2
    even = torch.where(low.view(torch.int16) % 2 == 0, low, high)
    # Rounding through float32 would take the first two for ties.
    for values, expected in (
        (middle * (1 - 1e-12), low),
        (-middle * (1 + 1e-12), -high),
        (middle, even),
    ):
        assert torch.equal(F(values.tolist(), dtype=dtype), expected)
    special = F([float("inf"), float("nan")], dtype=dtype)
    assert special[0] == float("inf") and special[1].isnan()


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1.0, None]], {}, "data[0][1] is None, but the field holds numbers; pass missing="),
        ([[1], None], {"full_names": SW}, "data[1] is None, but a list is expected"),
        ([[1, "12"]], {}, "data[0][1] is '12', of type str, but a number is expected"),
        ([[1], "23"], {}, "data[1] is '23', of type str, but a list is expected"),
        ([[1], b"23"], {}, "data[1] is b'23'"),
        ([np.array(["1"])], {}, "data[0][0] is np.str_('1')"),
        ([[np.datetime64("2020")]], {}, "data[0][0] is np.datetime64"),
        ([{1, 2}], {}, "data[0] is {1, 2}"),
        ([{"a": 1}], {}, "data[0] is {'a': 1}"),
        ([(x for x in [1])], {}, "of type generator"),
        ([[8], 9], {}, "data[1] is a number, but earlier items at this depth are lists"),
        ([[], 9], {}, "data[1] is a number"),
        ([9, [8]], {}, "data[1] is a list, but earlier items at this depth are numbers"),
        ([1, 2], {"full_names": SW}, "data[0] is a number, but a list is expected"),
        (3, {}, "data is a number, but a list is expected"),
        ([[1, 300]], {"dtype": torch.uint8}, "data[0][1] is 300, which uint8 cannot hold"),
        ([[2]], {"dtype": torch.bool}, "data[0][0] is 2, which bool cannot hold"),
        ([[2.7]], {"dtype": torch.int64}, "data[0][0] is 2.7, which int64 cannot hold without"),
        ([[float("nan")]], {"dtype": torch.int64}, "data[0][0] is nan"),
        ([[2.0**63]], {"dtype": torch.int64}, "which int64 cannot hold"),
        ([[1j]], {"dtype": torch.float32}, "imaginary"),
        ([[1e5]], {"dtype": torch.float16}, "is 100000.0, which float16 cannot hold"),
        ([[Decimal("1e400")]], {}, "cannot hold"),
        ([[1e300]], {}, "which float32 cannot hold"),
        ([[2**63]], {}, "is 9223372036854775808, which int64 cannot hold"),
        ([[-(2**63) - 1]], {}, "which int64 cannot hold"),
        ([[10**5000]], {"dtype": torch.float64}, "is an integer of more than 128 bits"),
        ([[2**24 + 1], [0.5]], {}, "data[0][0] is 16777217, which float32 would round; pass dtype"),
        ([[0.5, 2**70 + 1]], {}, "would round"),
        ([np.array([[0, 1], [-2, 3]])], {"dtype": torch.uint8}, "data[0][1][0] is -2"),
        ([np.ma.array([1, 2], mask=[0, 1])], {}, "data[0][1] is None"),
        ([[1], []], {"pad_value": 0.5}, "pad_value is 0.5, which int64 cannot hold"),
        ([[True], []], {"pad_value": -100}, "pad_value is -100, which bool cannot hold"),
        ([[1]], {"pad_value": "0"}, "pad_value must be a number"),
        ([[1]], {"data_dims": (0, -5)}, "data_dims"),
        ([[1]], {"data_dims": ("s",), "full_names": SW}, "must end with the innermost dim"),
        ([[1]], {"data_dims": ("w",)}, "there is no dim 'w'"),
        ([[1]], {"full_names": ("s", "s")}, "appears twice"),
        ([[1]], {"dtype": torch.qint8}, "is not one that torch computes with"),
    ],
)
def test_errors_name_the_path_and_the_cause(data, options, message):
    with raises(message):
        F(data, **options)


def test_a_given_dtype_takes_what_it_can_hold():
    assert F([2.0, True, Decimal(2**60 + 1)], dtype=np.int64).tolist() == [2, 1, 2**60 + 1]
    assert F([2**24 + 1], dtype=torch.float32).tolist() == [2**24]
    assert F([2**64 - 1], dtype=torch.uint64).tolist() == [2**64 - 1]


def test_missing_values_and_lists():
    assert F([None, [None, 1], None], missing=-1).to_nested_lists() == [[], [-1, 1], []]
    assert F([[None], [2]], missing=0.5).tolist() == [[0.5], [2.0]]
    assert F([[None]], full_names=SW, missing=3).tolist() == [[3]]
    assert F([[None, [1, 2]]], full_names=SW, missing=0.5).tolist() == [[[0.5, 0.5], [1, 2]]]
    assert F([np.ma.array([1, 2], mask=[0, 1])], missing=9).tolist() == [[1, 9]]


def test_levels_below_the_dims_are_features():
    x = F([torch.tensor([1]), torch.tensor([3])])
    assert (x.dtype, x.shape, x.data_dims) == (torch.int64, (2, 1), (0, 1))
    x = F([np.ones((2, 5)), np.array([]), np.ones((1, 5))])
    assert (x.shape, x.lengths) == ((3, 2, 5), [[3], [2, 0, 1]])
    assert F([np.ones((2, 5))], full_names=("s", "w", "c")).lengths == [[1], [2], [5, 5]]
    assert F([torch.ones(0, 5)]).shape == (1, 0, 5)
    x = F([[[1, 2], [3]], [[]]], full_names=SW, pad_value=9)
    assert (x.tolist(), x.lengths) == ([[[1, 2], [3, 9]], [[9, 9], [9, 9]]], [[2], [2, 1]])


def test_empty_batches():
    x = F([], full_names=SW)
    assert x.shape == x.refold("w").refold("s", "w").shape == (0, 0)
    assert F([]).shape == (0,)
    assert F([[], []], pad_value=float("nan")).dtype == torch.float32


def test_tensors_keep_their_graph():
    a, b = torch.ones(2, 2, requires_grad=True), torch.ones(1, 2).double().requires_grad_()
    x = F([a * 2, [[5, 6]], b * 3])
    assert x.to_nested_lists() == [[[2, 2], [2, 2]], [[5, 6]], [[3, 3]]]
    (x * x).sum().backward()
    assert (a.grad.unique().tolist(), b.grad.unique().tolist()) == ([8], [18])


def test_tensors_keep_their_tangents():
    with forward_ad.dual_level():
        x = F([forward_ad.make_dual(torch.ones(2), torch.tensor([3.0, 4.0])), [5]])
        assert forward_ad.unpack_dual(x.as_tensor()).tangent.tolist() == [[3, 4], [0, 0]]


def test_lazily_negated_and_conjugated_tensors():
    row = torch.tensor([1 + 2j]).conj()
    assert F([row]).tolist() == [[1 - 2j]]
    assert F([row.imag]).tolist() == [[-2]]


def test_a_tensor_with_lengths_is_wrapped():
    data = torch.arange(3)
    x = F(data, lengths=[[3]])
    assert x.data_ptr() == data.data_ptr() and type(data) is torch.Tensor
    assert F(data, lengths=[[3]], dtype=torch.float64).dtype == torch.float64
    assert F(data.numpy(), lengths=[np.array([3], np.int32)]).tolist() == [0, 1, 2]

    left = F([[1, 2], [3]], full_names=SW).refold(padding_side="left", pad_to_multiple_of=4)
    y = F(torch.ones(2, 4, 7), lengths=left.lengths)
    assert y.lengths is left.lengths
    assert F([[5, 6], [7]], lengths=left.lengths).tolist() == [[0, 0, 5, 6], [0, 0, 0, 7]]
    assert F(torch.ones(2), lengths=left.lengths[:-1]).full_names is None


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (torch.ones(2, 3), {"lengths": [[2], [3, -1]]}, "lengths[1][1] is -1"),
        (torch.ones(4), {"lengths": [[3], [3, 1]], "data_dims": (1,)}, "lengths[1] has 2 entries"),
        (torch.ones(2, 4), {"lengths": [[2], [3, 1]]}, "must start with (2, 3)"),
        (torch.ones(2), {"lengths": [[2.5]]}, "must hold 64-bit integers"),
        (torch.ones(2), {"lengths": []}, "lengths is empty"),
        (torch.ones(2), {"lengths": [[2], [2**62, 2**62]]}, "overflows"),
        (torch.tensor([0.5]), {"lengths": [[1]], "dtype": torch.int64}, "its fraction"),
        ([[1], [2, 3]], {"lengths": [[2], [2, 1]]}, "does not have the given lengths"),
    ],
)
def test_lengths_are_checked(data, options, message):
    with raises(message):
        F(data, **options)


def test_the_constructor_of_0_4_0():
    x = F([[1, 2], [3]], full_names=SW)
    y = FoldedTensor(
        data=x.as_tensor(),
        lengths=x.lengths,
        data_dims=x.data_dims,
        full_names=x.full_names,
        indexer=x.indexer,
        mask=x._mask,
    )
    assert y.refold(["w"]).tolist() == [1, 2, 3]


def test_the_lengths_of_0_4_0():
    lengths = FoldedTensorLengths([[2], [2, 1]])
    inner, outer = [[1, 0, 2]], [[1]]
    assert F(torch.ones(3), (2,), lengths=lengths + inner).lengths == [[2], [2, 1], [1, 0, 2]]
    assert outer + lengths == [[1], [2], [2, 1]]


def test_endless_nesting_is_refused():
    loop, deep = [], [1]
    loop.append(loop)
    for _ in range(100_000):
        deep = [deep]
    for data in (loop, deep):
        with raises("nested more than 32 deep"):
            F(data)


def test_padding_beyond_memory_is_refused():
    with raises("The longest row of 'w' has 1000000 items", MemoryError):
        F([[]] * 10**6 + [[0] * 10**6], full_names=SW)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [[0] * 10**6] * 10**6,
        lambda: [[[[0.5] * 1000] * 1000] * 1000] * 1000,
        lambda: [[[[[]] * 1000] * 1000] * 1000] * 1000,
        lambda: [np.zeros(10**6)] * 10**6,
        lambda: [range(10**13)],
    ],
)
def test_a_few_lists_that_stand_for_too_much_are_refused(make):
    with raises("too large", MemoryError):
        F(make())


def test_a_list_that_changes_while_it_is_read():
    class Clears:
        def __index__(self):
            row.clear()
            return 1

    row = [1, Clears(), *range(1000, 1100)]
    with raises("data[0] changed while it was being read"):
        F([row])


def test_conversions_leak_no_reference():
    row = [1000, 2000]
    before = sys.getrefcount(row)
    for _ in range(100):
        F([row, row])
        with raises("data[1]"):
            F([row, "x"])
    assert sys.getrefcount(row) == before
