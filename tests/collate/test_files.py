"""Files as people save them, through `datasets.load_dataset` and into the collator."""

import json
import re

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch.utils.data import DataLoader

from foldedtensor import ArrowDataset, Field, Spans, fold_collate

from .test_collator import lists

pytestmark = pytest.mark.slow

FIRST = {"ids": [[1, 2], [3]], "label": 0, "ents": [{"begin": 1, "end": 2, "kind": 7}]}
SECOND = {"ids": [[4]], "label": 1, "ents": [{"begin": 0, "end": 1, "kind": 8}]}
SHARED = {"ids": [[[1, 2], [3]], [[4]]], "label": [0, 1], "ents.kind": [[7], [8]]}
DECLARED = SHARED | {"ents": [[[1, 2]], [[0, 1]]]}
DISCOVERED = SHARED | {"ents.begin": [[1], [0]], "ents.end": [[2], [1]]}


def declared(**options):
    return {
        "ids": Field(("doc", "word", "piece"), dtype=torch.long, **options),
        "label": Field(("doc",), dtype=torch.long, **options),
        "ents": Spans(("doc", "ent"), over="word", **options),
        "ents.kind": Field(("doc", "ent"), dtype=torch.long, **options),
    }


def without(key):
    return {name: value for name, value in SECOND.items() if name != key}


@pytest.fixture(params=["rows", "arrow"])
def read(request, tmp_path):
    def read(path, fields=None, batch_size=2):
        kind = "parquet" if path.suffix == ".parquet" else "json"
        dataset = datasets.load_dataset(
            kind, data_files=str(path), split="train", cache_dir=tmp_path / "cache"
        )
        source = ArrowDataset(dataset) if request.param == "arrow" else dataset
        return list(DataLoader(source, batch_size, collate_fn=fold_collate(fields)))

    return read


@pytest.fixture(params=["jsonl", "parquet"])
def save(request, tmp_path):
    def save(*rows):
        path = tmp_path / f"rows.{request.param}"
        if request.param == "parquet":
            pq.write_table(pa.Table.from_struct_array(pa.array(rows)), path, row_group_size=1)
        else:
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        return path

    return save


@pytest.mark.parametrize(
    "second",
    [
        SECOND,
        {"ents": [{"kind": 8, "end": 1, "begin": 0}], "label": 1, "ids": [[4]]},
        {"ids": [[4.0]], "label": 1.0, "ents": [{"begin": 0.0, "end": 1.0, "kind": 8.0}]},
    ],
    ids=["clean", "keys in another order", "1.0 beside 1"],
)
def test_the_same_rows_give_the_same_batch(read, save, second):
    path = save(FIRST, second)
    (batch,) = read(path, declared())
    assert lists(batch) == DECLARED and {x.dtype for x in batch.values()} == {torch.int64}
    assert lists(read(path)[0]) == DISCOVERED


def test_a_dtype_keeps_ids_exact_in_a_column_that_became_floats(read, save):
    path = save({"id": 2**24 + 1}, {"id": 1.0}, {"id": 1.5})
    fields = {"id": Field(("doc",), dtype=torch.float64)}
    assert read(path, fields)[0]["id"].tolist() == [2**24 + 1, 1]
    with pytest.raises(ValueError, match=r"id\[2\] is 1\.5, which int64 cannot hold"):
        read(path, {"id": Field(("doc",), dtype=torch.long)}, batch_size=3)


@pytest.mark.parametrize(
    ("second", "place", "filled"),
    [
        (without("label"), "label[1]", {"label": [0, 0]}),
        (SECOND | {"label": None}, "label[1]", {"label": [0, 0]}),
        (SECOND | {"ids": [[None, 4]]}, "ids[1][0][0]", {"ids": [FIRST["ids"], [[0, 4]]]}),
        (SECOND | {"ids": [None, [4]]}, "ids[1][0]", {"ids": [FIRST["ids"], [[], [4]]]}),
        (without("ents"), "[1]", {"ents": [[[1, 2]], []], "ents.kind": [[7], []]}),
        (SECOND | {"ents": [{"begin": 0, "end": 1}]}, "ents.kind[1][0]", {"ents.kind": [[7], [0]]}),
        (
            {},
            "ids[1]",
            {
                "ids": [FIRST["ids"], []],
                "label": [0, 0],
                "ents": [[[1, 2]], []],
                "ents.kind": [[7], []],
            },
        ),
    ],
)
def test_absent_keys_and_nulls_are_named_or_filled_in(read, save, second, place, filled):
    path = save(FIRST, second)
    for fields in (declared(), None):
        with pytest.raises(ValueError, match=re.escape(place) + " is (None|absent).*missing="):
            read(path, fields)
    assert lists(read(path, declared(missing=0))[0]) == DECLARED | filled


def test_empty_rows_keep_their_place(read, save):
    empty = {"ids": [], "label": 2, "ents": []}
    path = save(empty, FIRST, empty, empty)
    for fields in (declared(), None):
        mixed, all_empty = read(path, fields)
        assert mixed["ids"].to_nested_lists() == [[], FIRST["ids"]]
        assert mixed["ents.kind"].to_nested_lists() == [[], [7]]
        assert all_empty["ids"].to_nested_lists() == [[], []]
    assert read(path, declared())[1]["ents"].shape == (2, 0, 2)


def test_a_file_from_windows_with_blank_lines(read, tmp_path):
    path = tmp_path / "rows.jsonl"
    path.write_bytes(f"\ufeff{json.dumps(FIRST)}\r\n\r\n{json.dumps(SECOND)}\r\n\r\n".encode())
    assert lists(read(path, declared())[0]) == DECLARED


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ([[1]], [2], "x[1][0] is a number, but a list is expected"),
        (1, "n/a", "x[1] is 'n/a'"),
        ({}, 5, "x[1] is 5"),
    ],
)
def test_a_column_of_mixed_kinds_is_refused(read, tmp_path, first, second, message):
    """Only JSON can hold one."""
    path = tmp_path / "rows.jsonl"
    path.write_text("".join(json.dumps({"x": x, "y": 0}) + "\n" for x in (first, second)))
    with pytest.raises(ValueError, match=re.escape(message)):
        read(path)
