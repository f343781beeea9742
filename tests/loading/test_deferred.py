"""Values that are counted first, and written in their place afterwards."""

import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor import as_folded_tensor as F
from foldedtensor.layout.dtypes import INFERRED
from foldedtensor.layout.layout import FoldedTensorLayout as Layout
from foldedtensor.layout.padding import Padding
from foldedtensor.loading.loader import Unread, as_tensor, lay_out, load, reader
from foldedtensor.ops.select import by_slice

from .. import reference as ref

FIELD = reader("data")
LONG = 5000


def unread(data, depth):
    values, structure = load(data, FIELD, depth, INFERRED, defer=True)
    assert type(values) is Unread
    return values, structure


@settings(max_examples=150)
@given(ref.cases(), st.sampled_from([0, -7]), st.integers(1, 3), st.data())
def test_any_layout_and_any_cut(case, pad, multiple, data):
    nested, depth = case.nested, case.depth
    values, structure = load(nested, FIELD, depth, INFERRED, defer=True)
    if type(values) is Unread and data.draw(st.booleans()):
        dim, bound = data.draw(st.integers(0, depth - 1)), st.none() | st.integers(-2, 2)
        cut = slice(data.draw(bound), data.draw(bound), data.draw(st.integers(1, 2)))
        picks, structure = by_slice(structure, dim, cut).of(structure)
        values.keep(picks, structure)
        nested = ref.map_parents(lambda items: items[cut], nested, dim)
        assert as_tensor(values.read()).tolist() == ref.items(nested, depth - 1)
    layout = Layout(structure, case.data_dims, None, Padding(case.side, multiple))
    expected = ref.padded(nested, case.data_dims, pad, case.side, layout.shape)
    assert lay_out(values, layout, pad).tolist() == expected


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("features", [(), (3,)])
def test_rows_of_every_kind_and_length(side, features):
    rng = random.Random(0)
    kinds = [np.copy, torch.tensor, np.int32, np.ndarray.tolist]
    lengths = [1, *rng.choices([0, 2, 40, 700, LONG], k=30)]
    rows = [np.random.default_rng(n).integers(99, size=(n, *features)) for n in lengths]
    values, structure = unread([kinds[at % 4](row) for at, row in enumerate(rows)], 2)
    found = values.write(Layout(structure, (0, 1), None, Padding(side)), -1)
    rows = list(map(torch.tensor, rows))
    assert torch.equal(found, torch.nn.utils.rnn.pad_sequence(rows, True, -1, side))


def test_arrow_is_converted_on_the_way():
    rows = [[0.5] * n for n in (LONG, 0, 3, LONG)]
    values, structure = unread(pa.array([[9.0], *rows])[1:], 2)
    assert values.write(Layout(structure, (0, 1)), 2).tolist() == ref.padded(rows, (0, 1), 2)
    with pytest.raises(ValueError, match=r"data\[4\]\[0\] is 16777217.0, which float32 would"):
        F(pa.array([*rows, [2.0**24 + 1]]))


def test_a_late_value_corrects_the_guess():
    rows = [[1, 2], [3], [4, 5]]
    assert F([*rows, [0.5]], pad_value=1.5).tolist() == [[1, 2], [3, 1.5], [4, 5], [0.5, 1.5]]
    assert F([*rows, [None]], missing=9)[3].tolist() == [9, 0]
    assert F([*rows, [torch.ones((), requires_grad=True)]]).requires_grad
    with pytest.raises(ValueError, match=r"data\[3\]\[0\] is 'a'"):
        F([*rows, ["a"], 5])


def test_a_container_that_refills_one_row():
    class Sample:
        row = []  # noqa: RUF012

        def __init__(self, value):
            self.value = value

        def __len__(self):
            return 1

        def __getitem__(self, at):
            self.row[:] = [[self.value] * 20][at]
            return self.row

    found = F([[[0] * 20], [[0] * 20], Sample(1), Sample(2), Sample(3)])
    assert found[:, 0, -1].tolist() == [0, 0, 1, 2, 3]


@pytest.mark.parametrize(
    ("make", "edit"),
    [
        (list, lambda rows: rows.clear()),
        (list, lambda rows: rows[2].append(rows[1].pop())),
        (list, lambda rows: rows[0].clear()),
        (torch.tensor, lambda rows: rows[1].resize_(100 * LONG)),
        (np.array, lambda rows: rows[1].resize(1, refcheck=False)),
    ],
)
def test_data_that_changes_before_it_is_written(make, edit):
    rows = [make(range(LONG)) for _ in range(3)]
    values, structure = unread(rows, 2)
    edit(rows)
    with pytest.raises(ValueError, match="changed while it was being read"):
        lay_out(values, Layout(structure, (0, 1)), 0)
