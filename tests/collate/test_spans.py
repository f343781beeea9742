import collections
import re

import numpy as np
import pyarrow as pa
import pytest

from foldedtensor import Spans, fold_collate
from foldedtensor import as_folded_tensor as F

Span = collections.namedtuple("Span", ["label", "end", "begin"])
FIELDS = {"x": ("doc", "sent", "word"), "spans": Spans(("doc", "span"), over="word")}


def collate(*spans):
    return fold_collate(FIELDS)([{"x": [[1, 2], [3]], "spans": of_doc} for of_doc in spans])


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 3), [1, 1]],
        [{"begin": 0, "end": 3, "label": "x"}, {"end": 1, "begin": 1}],
        {"begin": [0, 1], "end": np.array([3, 1])},
        np.array([[0, 3], [1, 1]], np.uint8),
        [Span("x", 3, 0), Span("y", 1, 1)],
    ],
)
def test_every_form_of_spans(spans):
    batch = collate([], spans)
    assert batch["spans"].to_nested_lists() == [[], [[0, 3], [1, 1]]]
    pooled = batch["x"].pool_spans(batch["spans"], over="word", mode="sum")
    assert pooled.to_nested_lists() == [[], [6, 0]]


def test_no_spans_at_all():
    batch = collate([], [])
    assert batch["spans"].shape == (2, 0, 2)
    assert batch["x"].pool_spans(batch["spans"], over="word").shape == (2, 0)


def test_other_keys_and_absent_spans():
    fields = FIELDS | {"spans": Spans(("doc", "span"), "word", ("a", "b"), missing=0)}
    batch = fold_collate(fields)([{"x": [[1]]}, {"x": [[1]], "spans": [{"a": 0, "b": 1}, None]}])
    assert batch["spans"].to_nested_lists() == [[], [[0, 1], [0, 0]]]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([(0, 1), (1, 4)], "spans[1][1] is (1, 4), but must lie within the 3 items"),
        ([(2, 1)], "spans[1][0] is (2, 1), which ends before it begins"),
        ([(0,)], "spans[1][0] has shape (1,)"),
        ([0, 1], "spans[1][0] is one number"),
        ([(0, 1.5)], "spans[1][0][1] is 1.5"),
        ([{"begin": 0}], "spans[1][0] has no key 'end'"),
        ({"begin": [0], "end": []}, "spans[1] has 1 begins but 0 ends"),
        ({"begin": 0, "end": 1}, "spans[1] is one span"),
    ],
)
def test_wrong_spans_are_named(spans, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        collate([], spans)


def test_spans_refuse_a_tensor_that_counts_otherwise():
    batch = collate([(0, 1)])
    spans = batch["spans"].int().refold("span")
    assert F([[7, 8, 9]], full_names=("doc", "word")).pool_spans(spans, over="word").item() == 7
    with pytest.raises(ValueError, match="made for other lengths"):
        F([[7, 8]], full_names=("doc", "word")).pool_spans(spans, over="word")
    with pytest.raises(ValueError, match="count the items of 'word' of each 'doc'"):
        batch["x"].pool_spans(spans, over="sent")


def test_spans_that_count_in_sentences_need_sentences():
    fields = FIELDS | {"spans": Spans(("doc", "sent", "span"), over="word")}
    batch = fold_collate(fields)([{"x": [[1, 2], [3]], "spans": [[], [(0, 1)]]}])
    assert batch["x"].pool_spans(batch["spans"], over="word").to_nested_lists() == [[[], [3]]]
    with pytest.raises(ValueError, match="of each 'sent'"):
        F([[1, 2, 3]], full_names=("doc", "word")).pool_spans(batch["spans"], over="word")


@pytest.mark.parametrize("form", [list, pa.Table.from_pylist])
def test_missing_never_makes_up_one_bound(form):
    collate = fold_collate(FIELDS | {"spans": Spans(("doc", "span"), "word", missing=0)})

    def spans(*given):
        return collate(form([{"x": [[1], [2]], "spans": list(given)}]))["spans"].tolist()

    whole = {"begin": 1, "end": 2}
    assert spans(whole, {"begin": None, "end": None}) == [[[1, 2], [0, 0]]]
    for given in ([whole, {"begin": None, "end": 2}], [[1, 2], [None, 2]]):
        with pytest.raises(ValueError, match=r"spans\[0\]\[1\]\[0\] is None, but a span needs"):
            spans(*given)
