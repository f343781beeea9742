import enum

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor.loading.loader import reader

from .routes import by_both_routes, read

VOCAB = {"PER": 0, "LOC": 1, "é": 2}
STRINGS = [
    pa.string(),
    pa.large_string(),
    pa.string_view(),
    pa.dictionary(pa.int8(), pa.string()),
    pa.dictionary(pa.int64(), pa.large_string()),
]


@settings(max_examples=50)
@given(
    st.lists(st.text("ab\0é語😀", max_size=20), min_size=1, max_size=8, unique=True),
    st.sampled_from(STRINGS),
    st.sampled_from([None, torch.int32, torch.int16, torch.float64]),
    st.data(),
)
def test_strings_become_their_ids(words, kind, dtype, data):
    vocab = {word: 3 * at for at, word in enumerate(words[1:])}
    rows = data.draw(st.lists(st.lists(st.sampled_from([*words, None]), max_size=6), max_size=5))
    found = by_both_routes(rows, pa.list_(kind), 2, vocab=vocab, unknown=7, missing=-5, dtype=dtype)
    assert found == [[-5 if w is None else vocab.get(w, 7) for w in row] for row in rows]


def test_every_byte_of_a_string_counts():
    words = ["a" * at + "b" + "a" * (n - at - 1) for n in range(40) for at in range(n)]
    words += ["a" * n for n in range(40)]
    vocab = {word: at for at, word in enumerate(words)}
    assert by_both_routes(words, pa.string(), 1, vocab=vocab) == list(range(len(words)))
    assert read(["\ud800"], 1, vocab={chr(0xD801): 0, chr(0xD800): 1}) == [1]


@pytest.mark.parametrize("kind", STRINGS)
def test_a_string_without_an_id_is_an_error(kind):
    error = by_both_routes([["PER"], [], ["é", "ORG"]], pa.list_(kind), 2, vocab=VOCAB)
    assert error.startswith("x[2][1] is 'ORG', which the vocabulary lacks") and "unknown=" in error
    error = by_both_routes([["PER", None]], pa.list_(kind), 2, vocab=VOCAB)
    assert error == "x[0][1] is None; pass missing= to fill it in"
    assert "a list is expected" in by_both_routes(["PER"], kind, 2, vocab=VOCAB)
    error = by_both_routes(["b", "a"], kind, 1, vocab={"a": 300, "b": 0}, dtype=torch.uint8)
    assert error == "x[1] is 300, which uint8 cannot hold"
    assert by_both_routes(["é", None], kind, 1, vocab=VOCAB, missing="LOC") == [2, 1]


@pytest.mark.parametrize("kind", [pa.int8(), pa.int64(), pa.float64()])
def test_integers_must_be_ids(kind):
    assert by_both_routes([2, -100, 0], kind, 1, vocab=VOCAB) == [2, -100, 0]
    error = by_both_routes([0, 3], kind, 1, vocab=VOCAB, unknown=0)
    assert error == "x[1] is 3, which is not an id of the vocabulary: its ids are 0 to 2"
    assert "x[1] is 3" in by_both_routes([9, 3], kind, 1, vocab=VOCAB, unknown=9)
    assert "x[1] is -1, which stands for no label" in by_both_routes([0, -1], kind, 1, vocab=VOCAB)
    assert by_both_routes([0, -1], kind, 1, vocab=VOCAB, missing=-100) == [0, -100]
    assert by_both_routes([-1], kind, 1, vocab={"none": -1}) == [-1]


def test_data_as_users_hold_it():
    label = enum.Enum("Label", {"PLACE": "LOC"}, type=str)
    words = ["é", "LOC"]
    rows = [
        ("é", label.PLACE),
        np.array(words),
        np.array(words, object),
        list(np.array(words)),
        pd.Series(words),
        pd.Series(words, dtype="category"),
        pa.array(words),
        np.array([2, 1], np.uint8),
        [np.int16(2), torch.tensor(1)],
        torch.tensor([2, 1]),
        pd.Series([2.0, 1.0]),
    ]
    assert read(rows, 2, vocab=VOCAB) == [[2, 1]] * len(rows)
    assert read([np.array([], str), ["PER", np.nan]], 2, vocab=VOCAB, missing=9) == [[], [0, 9]]
    assert read([], 2, vocab=VOCAB) == []
    for leaf in (True, 0.5, b"PER", 2**70, np.datetime64(0, "s"), {}):
        assert "but a string or an id is expected" in read(["PER", leaf], 1, vocab=VOCAB)
    assert "x[0][1] is 7" in read([torch.tensor([0, 7])], 2, vocab=VOCAB)


def test_null_and_damaged_entries_in_arrow():
    entries = pa.array(["PER", None])
    array = pa.DictionaryArray.from_arrays([0, 1], entries)
    assert read(array, 1, vocab=VOCAB, missing=5) == [0, 5]
    assert "damaged" in read(
        pa.DictionaryArray.from_arrays([2], entries, safe=False), 1, vocab=VOCAB
    )
    offsets = pa.py_buffer(np.array([0, 900, 3], np.int32))
    array = pa.Array.from_buffers(pa.string(), 2, [None, offsets, pa.py_buffer(b"PER")])
    assert "damaged" in read(array, 1, vocab=VOCAB)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab": {1: 0}}, "has the key 1"),
        ({"vocab": {"a": 0.5}}, r"vocab\['a'\] must be an id"),
        ({"vocab": {}}, "vocab is empty"),
        ({"vocab": VOCAB, "unknown": 2**63}, "unknown must be an id"),
        ({"unknown": 0}, "needs vocab="),
        ({"vocab": VOCAB, "unit": "s"}, "not both"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        reader("x", **options)
