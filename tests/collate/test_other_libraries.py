"""Data as other libraries hand it over."""

import dataclasses
import itertools
import subprocess
import sys

import awkward
import datasets
import numpy as np
import pandas as pd
import polars
import pyarrow as pa
import pytest
import torch
from torch.utils.data import DataLoader

from foldedtensor import ArrowDataset, Field, Spans, TokenBudgetSampler, fold_collate
from foldedtensor import as_folded_tensor as F

NAMES = ("doc", "word")
ROWS = [[1, 2], [], [3]]


@pytest.mark.parametrize("form", [list, np.array, pa.array])
def test_an_inferred_dtype_moves_no_time_and_no_id(form):
    def load(values, **options):
        return F(list(form(values)) if form is list else form(values), **options).tolist()

    for values in ([1700000000.0, 1700000030.0], [1.0, 20000001.0], [1.0] * 9 + [20000001.0]):
        if form is np.array:
            assert load(values) == values  # An array keeps its own dtype.
        else:
            with pytest.raises(ValueError, match="would round; pass dtype="):
                load(values)
        assert load(values, dtype=torch.float64) == values
    assert load([0.1, 2.0**30, 1e30]) == pytest.approx([0.1, 2**30, 1e30])


class Foreign:
    def __init__(self, array):
        self.array = array

    def __arrow_c_array__(self, requested_schema=None):
        return self.array.__arrow_c_array__(requested_schema)


@pytest.mark.parametrize(
    "form",
    [
        polars.Series,
        awkward.Array,
        lambda rows: Foreign(pa.array(rows)),
        lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.int64()))),
    ],
)
def test_nested_data_with_missing_values(form):
    assert F(form([[2**53 + 1, None], [3]]), missing=0).tolist() == [[2**53 + 1, 0], [3, 0]]
    assert fold_collate()({"ids": form(ROWS)})["ids"].to_nested_lists() == ROWS


@pytest.mark.parametrize(
    "form",
    [
        polars.DataFrame,
        awkward.Array,
        lambda columns: pa.table(columns).to_reader(),
        lambda columns: pa.table(columns).to_batches(max_chunksize=2),
    ],
)
@pytest.mark.parametrize("fields", [None, {"ids": NAMES, "text": ("doc",)}])
def test_tables(form, fields):
    batch = fold_collate(fields)(form({"ids": ROWS, "text": ["a", "b", "c"]}))
    assert (batch["ids"].to_nested_lists(), batch["text"]) == (ROWS, ["a", "b", "c"])


@pytest.mark.parametrize(
    "array",
    [
        pa.array([[9], *ROWS], pa.list_view(pa.int8())),
        pa.array([[9], *ROWS], pa.large_list_view(pa.int8())),
        pa.ListViewArray.from_arrays([0, 1, 0, 0], [1, 2, 0, 1], [3, 1, 2]),
        pa.DictionaryArray.from_arrays([0, 2, 1, 0], pa.array(ROWS[::-1])),
        pa.RunEndEncodedArray.from_arrays([2, 3, 4], pa.array(ROWS)),
    ],
)
def test_every_kind_of_list(array):
    assert F(array[1:]).to_nested_lists() == ROWS
    assert F(array[2:3]).lengths == [[1], [0]]
    assert TokenBudgetSampler(array[1:], 9).lengths.tolist() == [2, 0, 1]
    table = pa.table({"a": pa.StructArray.from_arrays([array[1:]], ["b"])})
    assert fold_collate()(table)["a.b"].to_nested_lists() == ROWS


def test_maps():
    table = pa.table(
        {"m": pa.array([[(1, 2)], [], [(3, 4), (5, 6)]], pa.map_(pa.int8(), pa.int8()))}
    )
    batch = fold_collate()(table[1:])
    assert [batch[key].to_nested_lists() for key in ("m.key", "m.value")] == [
        [[], [3, 5]],
        [[], [4, 6]],
    ]


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2, 1)])
def test_tensors_of_a_fixed_shape(axes):
    values = np.arange(18).reshape(3, 2, 3).transpose(axes)
    table = pa.table({"x": pa.FixedShapeTensorArray.from_numpy_ndarray(values)})
    assert fold_collate({"x": ("doc",)})(table[1:])["x"].tolist() == values[1:].tolist()


@pytest.mark.parametrize("form", [lambda frame: frame, lambda frame: frame.iloc[0]])
def test_frames_are_never_matched_by_position(form):
    first, second = (
        form(pd.DataFrame({"a": [1], "b": [2]})),
        form(pd.DataFrame({"b": [4], "a": [3]})),
    )
    assert fold_collate()([first, first]).flatten().tolist() == [1, 2, 1, 2]
    with pytest.raises(ValueError, match=r"\[1\] has the columns \['b', 'a'\]"):
        fold_collate()([first, second])
    assert fold_collate({"a": ("doc",)})([first, second])["a"].flatten().tolist() == [1, 3]


@pytest.mark.parametrize("kind", [None, "numpy", "torch", "pandas"])
@pytest.mark.parametrize("options", [{}, {"full_names": ("doc", "word", "piece")}])
def test_each_format_gives_the_same_batch_in_any_order(kind, options):
    rows = [[[1, 2], [3, 4]], [[5], [6, 7]], [[8, 9, 10]], []]
    dataset = datasets.Dataset.from_dict({"ids": rows, "n": [0, 1, 2, 3]}).with_format(kind)
    for order in [*itertools.permutations(range(4)), (0, 2), (2, 0)]:
        loader = DataLoader(dataset, batch_sampler=[order], collate_fn=fold_collate(**options))
        (batch,) = loader
        assert batch["ids"].to_nested_lists() == [rows[at] for at in order]
        assert len(batch["ids"].lengths) == 3 and batch["n"].tolist() == list(order)


@pytest.mark.parametrize(
    "form",
    [
        list,
        pa.Table.from_pylist,
        pd.DataFrame,
        lambda rows: [row for _, row in pd.DataFrame(rows).iterrows()],
        lambda rows: ArrowDataset(pa.Table.from_pylist(rows))[:],
    ],
)
def test_a_mistyped_key_is_not_filled_in(form):
    samples = [{"ids": [1], "label": 0, "ents": [{"kind": 1}]}]
    for key, dims in (("lable", ("doc",)), ("ents.kinds", ("doc", "ent"))):
        with pytest.raises(ValueError, match=f"no sample has the field '{key}', but there is"):
            fold_collate({key: Field(dims, missing=-100)})(form(samples))
    fields = {
        "ids": NAMES,
        "label": Field(("doc",), optional=True),
        "tags": Field(NAMES, optional=True),
        "spans": Spans(("doc", "span"), "word", optional=True),
    }
    assert list(fold_collate(fields)(form(samples))) == ["ids", "label"]


def test_python_rows_may_all_lack_a_field_by_chance():
    collate = fold_collate(
        {"score": Field(("doc",), missing=-1), "tag": Field(("doc",), optional=True)}
    )
    assert collate([{"score2": 1}])["score"].tolist() == [-1]
    with pytest.raises(ValueError, match=r"tag\[0\] is absent"):
        collate([{"ids": [1]}, {"tag": 2}])


def test_a_dict_describes_a_field():
    fields = {
        "ids": {"full_names": NAMES, "pad_value": 9},
        "s": {"full_names": ("doc",), "over": "word"},
    }
    assert fold_collate(fields)({"ids": ROWS, "s": [(0, 0)] * 3})["ids"].tolist()[2] == [3, 9]
    with pytest.raises(ValueError, match="field 'ids'"):
        fold_collate({"ids": {"doc": 0, "word": 1}})


def test_text_among_numbers_is_named():
    with pytest.raises(ValueError, match="'N/A'"):
        fold_collate({"age": ("doc",)})([{"age": "N/A"}, {"age": 3}])


def test_a_record_is_read_once_for_each_field():
    reads = []

    class Counting:
        def __getattribute__(self, name):
            reads.append(name)
            return super().__getattribute__(name)

    names = [f"f{at}" for at in range(50)]
    sample = dataclasses.make_dataclass("Sample", names, bases=(Counting,))(*range(50))
    batch = fold_collate(dict.fromkeys(names, ("doc",)))([sample])
    assert [x.item() for x in batch.values()] == list(range(50)) and reads.count("f7") <= 2


def test_a_module_of_the_users_may_be_called_datasets(tmp_path):
    (tmp_path / "datasets.py").write_text("class Dataset: ...")
    program = (
        "import datasets, foldedtensor; print(foldedtensor.as_folded_tensor([range(2)]).tolist())"
    )
    assert subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path) == b"[[0, 1]]\n"
