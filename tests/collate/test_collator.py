import collections
import dataclasses
import pickle
import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given

from foldedtensor import Batch, Field, FoldedTensor, Spans, fold_collate

from .. import reference as ref

DW = ("doc", "word")


def lists(batch):
    return {k: v.to_nested_lists() if isinstance(v, FoldedTensor) else v for k, v in batch.items()}


@given(ref.cases())
def test_fields_match_plain_python(case):
    fields = {"x": Field(case.names, case.data_dims, pad_value=-1), "y.z": case.names}
    samples = [{"x": s, "y": {"z": s}, "unused": object()} for s in case.nested]
    batch = fold_collate(fields, padding_side=case.side)(samples)
    assert type(batch) is Batch and list(batch) == ["x", "y.z"]
    assert batch["x"].tolist() == ref.padded(case.nested, case.data_dims, -1, case.side)
    assert batch["y.z"].tolist() == ref.padded(case.nested, range(case.depth), 0, case.side)
    assert batch["x"].lengths.structure is batch["y.z"].lengths.structure


@dataclasses.dataclass
class Sample:
    ids: list
    label: int


Pair = collections.namedtuple("Pair", ["ids", "label"])
ROWS = [{"ids": [1, 2], "label": 0}, {"label": 1, "ids": [3]}]
COLUMNS = {"ids": [[1, 2], [3]], "label": [0, 1]}


@pytest.mark.parametrize("fields", [None, {"ids": DW, "label": ("doc",)}])
@pytest.mark.parametrize(
    "samples",
    [
        ROWS,
        tuple(ROWS),
        [Sample(**row) for row in ROWS],
        [collections.UserDict(row) for row in ROWS],
        [{key: np.array(value) for key, value in row.items()} for row in ROWS],
        [{key: torch.tensor(value) for key, value in row.items()} for row in ROWS],
        COLUMNS,
        {"ids": np.array(COLUMNS["ids"], dtype=object), "label": np.arange(2)},
        pa.table(COLUMNS),
        pd.DataFrame(COLUMNS),
    ],
)
def test_every_form_of_samples(fields, samples):
    assert lists(fold_collate(fields)(samples)) == COLUMNS


def test_bare_samples_and_tuples():
    collate = fold_collate()
    assert collate([[1, 2, 3], [4, 5, 6]]).tolist() == [[1, 2, 3], [4, 5, 6]]
    assert collate([np.ones((2, 4)), np.ones((1, 4))]).lengths == [[2], [2, 1]]
    assert fold_collate(full_names=("a", "b", "c"))([[], []]).shape == (2, 0, 0)
    ids, label, text = collate([([1, 2], 0, "a"), ([3], 1, "b")])
    assert (ids.tolist(), label.tolist(), text) == ([[1, 2], [3, 0]], [0, 1], ["a", "b"])
    inputs, label = collate([(row, 5) for row in ROWS])
    assert lists(inputs) == COLUMNS and label.tolist() == [5, 5]

    pairs = [Pair(**row) for row in ROWS]
    assert collate(pairs).ids.tolist() == [[1, 2], [3, 0]]
    assert lists(fold_collate({"ids": DW})(pairs)) == {"ids": COLUMNS["ids"]}
    (ids,) = fold_collate({0: Field(DW, pad_value=9)})([tuple(pair) for pair in pairs])
    assert ids.tolist() == [[1, 2], [3, 9]]
    with pytest.raises(ValueError, match=r"samples\[1\] is not a tuple of 2"):
        collate([(1, 2), (3,)])
    with pytest.raises(ValueError, match=r"samples\[1\] does not name its fields"):
        collate([Pair(1, 2), collections.namedtuple("Other", ["label", "ids"])(1, 2)])
    assert collate([({}, 0), ({}, 1)])[1].tolist() == [0, 1]


PATIENTS = [
    {"visits": [], "name": "a"},
    {
        "visits": [{"day": 1, "codes": []}, {"day": 2, "codes": [{"value": 0.5, "unit": "g"}]}],
        "name": None,
    },
]


def test_names_come_from_the_key_paths():
    batch = fold_collate()(PATIENTS)
    assert lists(batch) == {
        "visits.day": [[], [1, 2]],
        "visits.codes.value": [[], [[], [0.5]]],
        "visits.codes.unit": [[], [[], ["g"]]],
        "name": ["a", None],
    }
    assert batch["visits.codes.value"].full_names == ("sample", "visits", "visits.codes")
    assert batch["visits.codes.value"].pool("visits").lengths == batch["visits.day"].lengths
    assert fold_collate()([{"x": [[1]], "y": [[1]]}])["y"].full_names == ("sample", "y", "y.1")
    assert fold_collate()([]) == {}


def test_full_names_apply_as_far_as_they_go():
    collate = fold_collate(full_names=("doc", "sent", "word"), data_dims=("sent", "word"))
    batch = collate(
        [{"ids": [[1], [2, 3]], "n": [1, 2], "y": 0, "v": [[[0, 0]], [[1, 1], [2, 2]]], "t": ["x"]}]
    )
    assert [x.shape for x in list(batch.values())[:4]] == [(2, 2), (2,), (1,), (2, 2, 2)]
    assert batch["n"].full_names == ("doc", "sent") and batch["t"] == [["x"]]


def test_keys_with_dots_and_dicts_of_lists():
    collate = fold_collate({"a.b": DW})
    for sample in ({"a.b": [1, 2]}, {"a": {"b": [1, 2]}}, {"a": [{"b": 1}, {"b": 2}]}):
        assert collate([sample])["a.b"].tolist() == [[1, 2]]


def test_missing_keys_and_values():
    field = Field(("patient", "visit"), missing=-1)
    samples = [{}, {"visits": None}, {"visits": [{"day": None}, None, {}, {"day": 4}]}]
    assert lists(fold_collate({"visits.day": field})(samples))["visits.day"] == [
        [],
        [],
        [-1, -1, -1, 4],
    ]


def test_missing_columns_and_strings():
    collate = fold_collate(
        {"a": ("doc",), "b": Field(DW, missing=0), "t": Field(("doc",), missing="")}
    )
    assert lists(collate({"a": [1, 2], "b": [None, None], "t": [None, "z"]})) == {
        "a": [1, 2],
        "b": [[], []],
        "t": ["", "z"],
    }


def test_a_wrong_name_is_seen_beside_an_empty_field():
    assert fold_collate(truncate={"b.c": slice(1)})([{"a": [1], "b": []}])["a"].tolist() == [[1]]
    with pytest.raises(ValueError, match="truncate names 'typo'"):
        fold_collate(truncate={"typo": slice(1)})([{"a": [1], "b": []}])


def test_declared_strings_stay_lists():
    samples = [{"words": [None, "a"], "tags": [1, 2]}, {"words": [], "tags": []}]
    assert fold_collate({"words": DW, "tags": DW})(samples)["words"] == [[None, "a"], []]


def test_label_tensors_keep_their_pad_value():
    samples = [{"y": torch.tensor([1, 2])}, {"y": torch.tensor([3])}]
    assert fold_collate({"y": Field(DW, pad_value=-100)})(samples)["y"].tolist() == [
        [1, 2],
        [3, -100],
    ]


def test_a_pooled_field_lines_up_with_its_labels():
    fields = {"ids": Field((*DW, "piece"), ("doc", "piece")), "tags": DW}
    collate = fold_collate(fields, pad_to_multiple_of=4, padding_side="left")
    batch = collate([{"ids": [[1, 3], [4]], "tags": [10, 20]}])
    assert (batch["ids"].pool("word") + batch["tags"]).tolist() == [[0, 0, 12, 24]]


@pytest.mark.parametrize(
    ("fields", "samples", "message"),
    [
        ({"ids": DW}, [{"ids": [1]}, {"ids": [2, None]}], "ids[1][1] is None, but the field holds"),
        ({"ids": DW}, [{"ids": [None]}, {"ids": [2, None]}], "ids[0][0] is None"),
        ({"ids": DW}, [{"ids": [1]}, {}], "ids[1] is absent: there is no key 'ids'"),
        (None, [{"a": 1}, {"a": 1, "b": 2}], "b[0] is absent"),
        (None, [{"a": 1}, {"a": "2"}], "a[1] is '2'"),
        (
            None,
            [{"a": "1"}, {"a": 2}],
            "a[1] is 2, but an earlier item is '1', which is not a number",
        ),
        (None, [{"a": {"b": 1}}, {"a": 2}], "a.b[1] is 2, of type int, but a dict is expected"),
        ({"a": DW}, [{"a": ["1"]}, {"a": np.array([3])}], "a[1][0] is np.int64(3)"),
        (None, {"a": [1], "b": "xy"}, "column 'b' is a single value"),
        (None, {"a": [1], "b": [1, 2]}, "b has 2 items of 'sample', but a has 1"),
        ({"ids": Field(DW, dtype=torch.long)}, [{"ids": ["1"]}], "ids[0][0] is '1'"),
        ({"ids": DW}, [{"ids": "abc"}], "ids[0] is 'abc', of type str, but a list is expected"),
        ({"x": DW}, [{"x": [[1, 2], [3]]}], "x[0][1] has a feature axis of 1 values"),
        ({"x": Field(DW, pad_value=0.5)}, [{"x": [1]}], "field 'x': pad_value is 0.5"),
        (
            {"a": DW, "b": DW},
            [{"a": [1], "b": [1]}, {"a": [1, 2], "b": [1]}],
            "b[1] has 1 items of 'word', but a[1] has 2",
        ),
        (
            {"a": ("doc", "sent", "word"), "b": DW},
            [{"a": [[1], [2]], "b": [1]}, {"a": [], "b": [2]}],
            "b[0] has 1 items of 'word', but a[0] has 2",
        ),
    ],
)
def test_errors_name_the_field_and_the_path(fields, samples, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fold_collate(fields)(samples)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Field(DW, data_dims=("doc",)),
        lambda: Field(DW, dtype=torch.uint8, pad_value=-1),
        lambda: Field(("a", "a")),
        lambda: Spans(DW, "word", keys=("a",)),
        lambda: fold_collate({}),
        lambda: fold_collate({"x": DW}, data_dims=DW[::-1]),
        lambda: fold_collate({"x": 3}),
        lambda: fold_collate({"x": Field(DW, dtype=torch.long, missing=0.5)}),
        lambda: fold_collate({"x": DW}, full_names=DW),
        lambda: fold_collate({"x": DW}, data_dims=("nope",)),
        lambda: fold_collate({"x": ("d", "a", "b"), "y": ("d", "b", "a")}),
        lambda: fold_collate({"x": DW, "s": Spans(("doc", "span"), over="nope")}),
        lambda: fold_collate(full_names=DW, data_dims=("word", "doc")),
        lambda: fold_collate(full_names=DW, truncate={"nope": slice(2)}),
        lambda: fold_collate(full_names=DW, truncate={"word": 2}),
        lambda: fold_collate(full_names=DW, truncate={"word": slice(None, None, -1)}),
        lambda: fold_collate({"x": DW, "y": ("doc", "sent", "word")}, truncate={"word": slice(2)}),
        lambda: fold_collate(padding_side="up"),
        lambda: fold_collate(pad_to_multiple_of=0),
        lambda: fold_collate(transforms=[3]),
    ],
)
def test_wrong_options_fail_at_once(build):
    with pytest.raises(ValueError):
        build()


@pytest.mark.parametrize("fields", [None, {"ids": DW}])
def test_a_collator_is_stateless(fields):
    collate = fold_collate(fields)
    before = pickle.dumps(collate)
    assert collate([{"ids": [0.5]}])["ids"].dtype == torch.float32
    assert collate([{"ids": [1]}])["ids"].dtype == torch.int64
    assert pickle.dumps(collate) == before
    assert pickle.loads(before)(ROWS)["ids"].tolist() == [[1, 2], [3, 0]]


def test_long_lists_of_dicts_of_any_make():
    class Key(str):
        pass

    makes = [
        lambda v: {"value": v},
        lambda v: {"other": 0, "".join(["val", "ue"]): v},
        lambda v: {1: 0, "value": v},
        lambda v: {Key("value"): v},
        lambda v: {**{f"val{i}": 0 for i in range(20)}, "value": v},
    ]
    values = [[at / 2 if at > 150 else at for at in range(count)] for count in (3, 200, 0, 64)]
    samples = [{"codes": [makes[int(v) // 70 % 5](v) for v in row]} for row in values]
    samples += [{"codes": [make(7) for make in makes] + [{"valve": 1}]}]
    collate = fold_collate({"codes.value": Field(("doc", "code"), missing=-1)})
    assert collate(samples)["codes.value"].to_nested_lists() == [*values, [7] * 5 + [-1]]
