"""Fields as data has them: offsets, inclusive ends, rows with labels, strings and times."""

import datetime
import re

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from foldedtensor import ArrowDataset, Field, Refold, Spans, fold_collate

DW, DE = ("doc", "word"), ("doc", "ent")
FORMS = pytest.mark.parametrize("form", [list, pa.Table.from_pylist], ids=["python", "arrow"])


def refused(message):
    return pytest.raises(ValueError, match=re.escape(message))


def entity_collator(**options):
    fields = {
        "ids": ("doc", "word", "piece"),
        "offsets": DW,
        "ents": Spans(DE, over="word", offsets="offsets", optional=True),
        "ents.label": Field(DE, vocab=["PER", "LOC"], optional=True),
    }
    return fold_collate(fields, data_dims=("piece",), **options)


TEXT = {"ids": [[1, 2], [3], [4]], "offsets": [[0, 3], [4, 6], [7, 12]]}
ENTS = [{"begin": 1, "end": 5, "label": "PER"}, {"begin": 7, "end": 12, "label": "LOC"}]


def test_one_collator_serves_training_and_inference():
    def batches(rows):
        dataset = ArrowDataset(datasets.Dataset.from_list(rows))
        (batch,) = DataLoader(dataset, batch_size=8, collate_fn=entity_collator())
        assert batch.unbind() == entity_collator()(rows).unbind()
        return batch.unbind()

    empty = {"ids": [], "offsets": []}
    assert batches([TEXT | {"ents": ENTS}, empty | {"ents": []}]) == [
        TEXT | {"ents": [[0, 2], [2, 3]], "ents.label": [0, 1]},
        empty | {"ents": [], "ents.label": []},
    ]
    assert batches([TEXT]) == [TEXT]
    assert entity_collator()([empty])["offsets"].shape == (0, 2)
    cut = entity_collator(truncate={("word", "piece"): slice(3)})([TEXT | {"ents": ENTS}])
    assert (cut["ents"].tolist(), cut["ents.label"].tolist()) == ([[0, 2]], [0])


@settings(max_examples=40)
@given(st.lists(st.text("a ", max_size=8), max_size=3), st.booleans(), st.data())
def test_offsets_match_plain_python(texts, inclusive, data):
    samples, expected = [], []
    for text in texts:
        words = [list(match.span()) for match in re.finditer("a+", text)]
        pairs = [(b, e) for e in range(len(text) + 1) for b in range(e) if "a" in text[b:e]]
        spans = data.draw(st.lists(st.sampled_from([None, *pairs]), max_size=3))
        rows = [span and [span[0], span[1] - inclusive] for span in spans]
        samples.append({"offsets": words, "ents": rows})
        touched = [
            [at for at, (b, e) in enumerate(words) if span and b < span[1] and span[0] < e]
            for span in spans
        ]
        expected.append([[own[0], own[-1] + 1] if own else [0, 0] for own in touched])
    spans = Spans(DE, "word", offsets="offsets", inclusive=inclusive, missing=0)
    collate = fold_collate({"offsets": DW, "ents": spans})
    assert collate(samples)["ents"].to_nested_lists() == expected
    if samples:
        assert collate(pa.Table.from_pylist(samples))["ents"].to_nested_lists() == expected


@FORMS
@pytest.mark.parametrize("dtype", [None, torch.float32, torch.float64])
def test_offsets_in_seconds(form, dtype):
    fields = {"at": Field(DW, dtype=dtype), "turn": Spans(("doc",), "word", offsets="at")}
    sample = {"at": [[0.0, 0.1], [0.1, 0.7], [0.7, 1.0]], "turn": [0.1, 0.7]}
    assert fold_collate(fields)(form([sample]))["turn"].tolist() == [[1, 2]]


@FORMS
def test_offsets_that_are_times(form):
    first, second, third = [datetime.datetime(2020, 1, day) for day in (1, 2, 3)]
    fields = {"at": Field(DW, unit="s"), "stay": Spans(("doc",), "word", offsets="at")}
    sample = {"at": [[first, second], [second, third]], "stay": [second, third]}
    assert fold_collate(fields)(form([sample]))["stay"].tolist() == [[1, 2]]


@FORMS
def test_a_span_that_overlaps_nothing_is_named(form):
    fields = {"offsets": DW, "ents": Spans(DE, "word", offsets="offsets", missing=0)}
    for before in ([0, 1], None):
        with refused("ents[0][1] is (3, 4), which overlaps none"):
            fold_collate(fields)(form([TEXT | {"ents": [before, [3, 4]]}]))


SCIERC = {
    "sentences": [["We", "parse", "text"], ["It", "works"]],
    "ner": [[[1, 2, "Task"]], [[3, 3, "Method"]]],
}


def scierc(dim, **options):
    names = ("doc", dim, "ent")
    return fold_collate(
        {
            "sentences": ("doc", "sent", "word"),
            "ner": Spans(names, over="word", **options),
            "ner.2": Field(names, vocab=["Task", "Method"], optional=True),
        }
    )


@pytest.mark.parametrize("form", [list, datasets.Dataset.from_list], ids=["python", "arrow"])
def test_inclusive_rows_that_count_in_the_document_load_right_or_are_refused(form):
    # Arrow's lists have one type, so there the labels are ids.
    rows = form([SCIERC if form is list else SCIERC | {"ner": [[[1, 2, 0]], [[3, 3, 1]]]}])
    batch = scierc("group", inclusive=True)(rows)
    assert batch["ner"].to_nested_lists() == [[[[1, 3]], [[3, 4]]]]
    assert batch["ner.2"].to_nested_lists() == [[[0], [1]]]
    with refused("give 'sent' another name"):
        scierc("sent", inclusive=True)(rows)
    for options in ({}, {"missing": 0}):
        with refused("ner[0][1][0] is (3, 3), which is empty and yet has a label; pass inclusive"):
            scierc("group", **options)(rows)
    assert scierc("group", inclusive=False)(rows)["ner"].tolist() == [[[[1, 2]], [[3, 3]]]]


@FORMS
def test_rows_without_labels_and_backward_spans(form):
    collate = scierc("group", inclusive=True)
    assert list(collate(form([SCIERC | {"ner": [[], [[3, 3]]]}]))) == ["sentences", "ner"]
    with refused("ner[0][0][0] is (3, 2), which ends before it begins"):
        collate(form([SCIERC | {"ner": [[[3, 2]]]}]))


def test_inclusive_ends_leave_the_samples_as_they_are():
    rows = np.array([[[0, 0]]])
    assert scierc("group", inclusive=True)([SCIERC | {"ner": rows}])["ner"].sum() == 1
    assert not rows.any()


@FORMS
@pytest.mark.parametrize(
    "vocab",
    [
        ["?", "a", "b"],
        np.array(["?", "a", "b"]),
        {"b": 2, "?": 0, "a": np.int32(1)},
        datasets.ClassLabel(names=["?", "a", "b"]),
    ],
)
def test_every_form_of_vocabulary(form, vocab):
    rows = form([{"x": ["b", "c", None]}, {"x": []}])
    field = Field(DW, vocab=vocab, unknown="?", missing="a", pad_value=-1)
    assert fold_collate({"x": field})(rows)["x"].tolist() == [[2, 0, 1], [-1, -1, -1]]
    with pytest.raises(ValueError, match=r"x\[0\]\[1\] is 'c'.*unknown="):
        fold_collate({"x": Field(DW, vocab=vocab, missing=0)})(rows)


@FORMS
def test_times_become_counts(form):
    rows = form([{"at": datetime.datetime(1970, 1, 3)}])
    assert fold_collate({"at": Field(("doc",), unit="h")})(rows)["at"].tolist() == [48]


@FORMS
def test_features_are_there_without_a_value_to_show_them(form):
    collate = fold_collate({"x": Field(DW, features=(1, 2), missing=float("nan"))})
    assert collate(form([{"x": []}]))["x"].shape == (1, 0, 1, 2)
    assert collate(form([{"x": [None]}]))["x"].isnan().tolist() == [[[[True, True]]]]
    assert collate(form([{"x": [[[1, 2]]]}]))["x"].tolist() == [[[[1, 2]]]]
    for value, shape in ((1, "()"), ([1, 2], "(2,)")):
        with refused(f"x[0][0] has shape {shape}, but each value of this field must have shape"):
            collate(form([{"x": [value]}]))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Field(DW, vocab={"a", "b"}), "write sorted(labels) for a set"),
        (lambda: Field(DW, vocab=["a", "a"]), "holds 'a' more than once"),
        (lambda: Field(DW, vocab=[1]), "must list strings"),
        (lambda: Field(DW, vocab={0: "a"}), "must map strings to ids"),
        (lambda: Field(DW, vocab=["a"], unknown="?"), "as in unknown=1"),
        (lambda: Field(DW, unknown=0), "needs vocab="),
        (lambda: Field(DW, unit="seconds"), "unit"),
        (lambda: Field(DW, features="wide"), "as in features=(2,)"),
        (lambda: Spans(DE, "word", inclusive="end"), "True or False"),
        (
            lambda: fold_collate({"x": DW, "ents": Spans(DE, "word", offsets="at")}),
            "add 'at': ('doc', 'word') to the fields",
        ),
        (lambda: fold_collate({"x": DW}, pad_to=8), "as in {'word': 128}"),
        (lambda: fold_collate({"x": DW}, pad_to={"row": 8}), "pad_to names 'row'"),
        (lambda: fold_collate({"x": DW}, data_dims="word", pad_to={"doc": 8}), "to data_dims"),
        (lambda: Refold(pad_to={"word": 8}, pad_to_multiple_of={"word": 2}), "keep one of them"),
    ],
)
def test_a_wrong_option_says_what_to_write(build, message):
    with refused(message):
        build()


@FORMS
def test_widths_by_dim(form):
    fields = {"ids": Field(DW, pad_value=9), "flat": Field(DW, ("word",)), "y": ("doc",)}
    rows = form([{"ids": [1, 2, 3], "flat": [1, 2, 3], "y": 1}, {"ids": [4], "flat": [4], "y": 2}])

    def shapes(**options):
        batch = fold_collate(fields, **options)(rows)
        refolded = Refold(**options)(fold_collate(fields)(rows))
        assert all(torch.equal(x, refolded[key]) for key, x in batch.items())
        assert batch.unbind() == fold_collate(fields)(rows).unbind()
        return [tuple(x.shape) for x in batch.values()]

    assert shapes(pad_to={"word": 5}) == [(2, 5), (5,), (2,)]
    assert shapes(pad_to_multiple_of={"word": 3}) == [(2, 3), (6,), (2,)]
    assert shapes(pad_to={"doc": 3}, pad_to_multiple_of=2) == [(3, 4), (4,), (3,)]
    left = fold_collate({"ids": fields["ids"]}, pad_to={"word": 4}, padding_side="left")
    assert left(rows)["ids"].tolist() == [[9, 1, 2, 3], [9, 9, 9, 4]]
    with refused("has 3 items; cut the rows with truncate="):
        fold_collate(fields, pad_to={"word": 2})(rows)
