from collections import namedtuple

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from .routes import by_both_routes, read

KIND = pa.struct({"ents": pa.list_(pa.list_(pa.int32()))})
PAIR = ("begin", "end")


@settings(max_examples=40)
@given(st.lists(st.lists(st.lists(st.integers(0, 9), min_size=2, max_size=4), max_size=4)))
def test_a_path_picks_from_rows_and_spans_start_them(docs):
    samples = [{"ents": doc} for doc in docs]
    third = [[row[2] if len(row) > 2 else -1 for row in doc] for doc in docs]
    assert by_both_routes(samples, KIND, 2, "ents.2", missing=-1) == third
    bounds = [[row[:2] for row in doc] for doc in docs]
    assert by_both_routes(samples, KIND, 2, "ents", pair_keys=PAIR) == bounds


def test_the_dims_say_which_list_is_the_row():
    samples = [{"ents": [[1, 2], [3, 4]]}]
    assert by_both_routes(samples, KIND, 2, "ents.1") == [[2, 4]]
    assert by_both_routes(samples, KIND, 1, "ents.1") == [[3, 4]]
    assert by_both_routes(samples, KIND, 1, "ents.1.0") == [3]
    assert "a row or a dict is expected" in by_both_routes(samples, KIND, 3, "ents.1")
    error = by_both_routes([{"ents": [[0, 1, 2], [0, 1]]}], KIND, 2, "ents.2")
    assert error == "ents.2[0][1] is absent: its row has 2 values; pass missing= to fill it in"
    error = by_both_routes([{"ents": [[0, 1, 2], [0, None, 1]]}], KIND, 2, "ents", pair_keys=PAIR)
    assert error == "ents[0][1][1] is None, but a span needs both of its bounds"


def test_a_real_key_wins():
    samples = [{"ents": [{"1": 5, "a": 0}, {"1": 6, "a": 7}]}]
    assert by_both_routes(samples, None, 2, "ents.1") == [[5, 6]]
    assert by_both_routes(samples, None, 1, "ents.1") == [[5, 6]]
    samples = [{"ents": [{"a": 0}, {"a": 7}]}]
    assert by_both_routes(samples, None, 1, "ents.1.a") == [7]


def test_labels_in_rows():
    samples = [{"ents": [[0, 2, "PER"], (2, 3, "LOC")]}, {"ents": []}]
    assert read(samples, 2, "ents.2") == [["PER", "LOC"], []]
    assert read(samples, 2, "ents.2", vocab={"PER": 0, "LOC": 1}) == [[0, 1], []]
    assert read(samples, 2, "ents", pair_keys=PAIR) == [[[0, 2], [2, 3]], []]


@pytest.mark.parametrize(
    "convert",
    [
        np.array,
        torch.tensor,
        lambda rows: list(np.array(rows)),
        lambda rows: [namedtuple("Ent", "begin end label")(*row) for row in rows],
        lambda rows: pa.array(rows, pa.list_(pa.int64(), 3)),
    ],
)
def test_rows_as_users_hold_them(convert):
    samples = [{"ents": convert([[0, 2, 7], [2, 3, 8]])}]
    assert read(samples, 2, "ents.2") == [[7, 8]]
    assert read(samples, 2, "ents", pair_keys=PAIR) == [[[0, 2], [2, 3]]]
