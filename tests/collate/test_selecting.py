"""`Index`, `Batch.filter` and `batch[{dim: slice}]`."""

import re

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from foldedtensor import Batch, Field, SortByLength, Spans, fold_collate
from foldedtensor import as_folded_tensor as F
from foldedtensor.collate import Index

from .. import reference as ref

DW = ("doc", "word")
FIELDS = {
    "ids": ("doc", "sent", "word"),
    "words": DW,
    "heads": Index(DW, over="word"),
    "ents": Spans(("doc", "ent"), over="word"),
    "kinds": ("doc", "ent"),
    "rels": Index(("doc", "rel"), over="ent", features=2),
    "rel_ids": ("doc", "rel"),
    "clusters": Index(("doc", "cluster", "mention"), over="ent"),
    "title": ("doc",),
}
FORMS = pytest.mark.parametrize("form", [list, pa.Table.from_pylist], ids=["python", "arrow"])


@st.composite
def documents(draw):
    sizes = draw(st.lists(st.integers(0, 3), max_size=3))
    count = sum(sizes)
    numbers = iter(range(count))
    ents = draw(st.lists(st.lists(st.integers(0, count), min_size=2, max_size=2), max_size=3))
    ent = st.integers(-1, len(ents) - 1)
    rels = draw(st.lists(st.lists(ent, min_size=2, max_size=2), max_size=2))
    return {
        "ids": [[next(numbers) for _ in range(size)] for size in sizes],
        "words": [f"w{at}" for at in range(count)],
        "heads": [draw(st.integers(-1, count - 1)) for _ in range(count)],
        "ents": list(map(sorted, ents)),
        "kinds": [f"k{at}" for at in range(len(ents))],
        "rels": rels,
        "rel_ids": list(range(len(rels))),
        "clusters": draw(st.lists(st.lists(ent, max_size=2), max_size=2)),
        "title": f"of {count}",
    }


def with_only(doc, ids):
    """The document with only these sentences of words."""
    words = ref.items(ids, 1)
    ents = [at for at, span in enumerate(doc["ents"]) if set(range(*span)) <= set(words)]
    new_word = {old: new for new, old in enumerate(words)} | {-1: -1}
    new_ent = {old: new for new, old in enumerate(ents)} | {-1: -1}
    rels = [at for at, pair in enumerate(doc["rels"]) if set(pair) <= set(new_ent)]
    return {
        "ids": ids,
        "words": [doc["words"][at] for at in words],
        "heads": [new_word.get(doc["heads"][at], -100) for at in words],
        "ents": [[sum(w < bound for w in words) for bound in doc["ents"][at]] for at in ents],
        "kinds": [doc["kinds"][at] for at in ents],
        "rels": [[new_ent[ent] for ent in doc["rels"][at]] for at in rels],
        "rel_ids": rels,
        "clusters": [[new_ent[x] for x in row if x in new_ent] for row in doc["clusters"]],
        "title": doc["title"],
    }


DOCS = st.lists(documents(), min_size=1, max_size=3)
LAYOUTS = st.fixed_dictionaries(
    {
        "data_dims": st.sampled_from([None, ("word",), ("doc",)]),
        "padding_side": st.sampled_from(["left", "right"]),
        "pad_to_multiple_of": st.sampled_from([None, 2, {"word": 4}]),
    }
)
BOUND = st.none() | st.integers(-3, 3)


def assert_is_collated(batch, docs, options):
    assert batch.unbind() == docs
    expected = fold_collate(FIELDS, **options | {"pad_to_multiple_of": None})(docs)
    for key, x in batch.items():
        if torch.is_tensor(x):
            assert torch.equal(x.refold(pad_to_multiple_of=1), expected[key])
            assert x._traits.counted_in == expected[key]._traits.counted_in


@settings(max_examples=40)
@given(DOCS, LAYOUTS, st.sets(st.integers(0, 8)))
def test_filter_matches_plain_python(docs, options, dropped):
    batch = fold_collate(FIELDS, **options)(docs)
    flags = [ref.map_items(lambda x: x not in dropped, doc["ids"], 1) for doc in docs]
    keep = F(flags, full_names=FIELDS["ids"], dtype=torch.bool)
    kept = [[[x for x in row if x not in dropped] for row in doc["ids"]] for doc in docs]
    assert_is_collated(batch.filter(keep), list(map(with_only, docs, kept)), options)
    assert batch.unbind() == docs


@settings(max_examples=40)
@given(DOCS, LAYOUTS, st.builds(slice, BOUND, BOUND, st.integers(1, 2)))
def test_slices_and_truncate_match_plain_python(docs, options, cut):
    batch = fold_collate(FIELDS, **options)(docs)
    expected = [with_only(doc, doc["ids"][cut]) for doc in docs]
    assert_is_collated(batch[{"sent": cut}], expected, options)
    assert batch[{"doc": cut}].unbind() == docs[cut]
    truncating = fold_collate(FIELDS, truncate={"sent": cut}, **options)
    assert truncating(docs).unbind() == truncating(pa.Table.from_pylist(docs)).unbind() == expected


DOC = {
    "ids": [[0, 1], [2]],
    "words": ["a", "b", "c"],
    "heads": [1, -1, 0],
    "ents": [[0, 1], [1, 2], [2, 3]],
    "kinds": ["x", "y", "z"],
    "rels": [[0, 1], [2, 1]],
    "rel_ids": [0, 1],
    "clusters": [[0, 2]],
    "title": "t",
}
WITHOUT_FIRST = with_only(DOC, [[1], [2]])


def test_strings_keep_their_dims_through_workers_and_sorting():
    collate = fold_collate(FIELDS, transforms=[SortByLength("ids")])
    (batch,) = DataLoader([DOC], collate_fn=collate, num_workers=1)
    found = Batch(dict(batch)).filter(batch["ids"] > 0).unbind()
    assert found == [WITHOUT_FIRST | {"restoration_indices": 0}]
    with pytest.raises(ValueError, match="select before sorting"):
        batch.filter([True])


def test_undeclared_strings_follow():
    batch = fold_collate(full_names=DW)([{"ids": [1, 2], "words": ["a", None], "title": "ab"}])
    assert batch.filter(batch["ids"] > 1).unbind() == [{"ids": [2], "words": [None], "title": "ab"}]


def test_whole_samples_take_any_objects_along():
    batch = fold_collate(full_names=DW)([{"tags": ["a"]}, {"tags": None}, {"tags": ("b",)}])
    assert batch[{"doc": slice(1, None)}] == {"tags": [None, ("b",)]}


def test_gradients_flow_and_plain_fields_follow_the_samples():
    weights = torch.ones(3, 2, requires_grad=True)
    x = F(weights, ("word",), DW, lengths=[[2], [2, 1]]).refold("doc", "word")
    extra = {"y": torch.tensor([5, 6]), "z": np.array([1, 2]), "names": ("a", "b")}
    batch = Batch({"x": x, "extra": extra, "step": 3})
    batch[{"word": slice(1)}]["x"].sum().backward()
    assert weights.grad.tolist() == [[1, 1], [0, 0], [1, 1]]
    last = batch.filter(torch.tensor([False, True]))
    assert last.pop("step") == 3
    assert last.unbind() == [{"x": [[1, 1]], "extra": {"y": 6, "z": 2, "names": "b"}}]


def test_pointers_on_another_device_are_renumbered_on_the_host():
    batch = fold_collate(FIELDS)([DOC])
    moved = batch.to("meta").filter(batch["ids"] > 0)
    assert all(x.is_meta for x in moved.values() if torch.is_tensor(x))
    pointers = Batch({key: moved[key] for key in ("heads", "ents", "rels")})
    assert pointers.unbind() == [{key: WITHOUT_FIRST[key] for key in pointers}]


def test_spans_follow_without_the_field_that_they_count():
    batch = fold_collate(FIELDS)([DOC])
    spans = Batch({"ents": batch["ents"].int(), "keep": batch["ids"] > 0})
    kept = spans.filter(spans["keep"])["ents"]
    assert (kept.tolist(), kept.dtype) == ([WITHOUT_FIRST["ents"]], torch.int32)


def test_a_word_stays_when_its_entity_goes():
    fields = {"ents": FIELDS["ents"], "ent_of": Index(DW, over="ent", missing=-1, pad_value=-1)}
    collate = fold_collate(fields, truncate={"ent": slice(1, None)})
    batch = collate([{"ents": [(0, 1), (2, 3)], "ent_of": [0, None, 1]}])
    assert batch.unbind() == [{"ents": [[2, 3]], "ent_of": [-1, -1, 0]}]


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("tokens", lambda batch: [["a", "b", "c"]], "'tokens' has no named dims"),
        ("logits", lambda batch: torch.ones(1, 3), "give it a layout with with_data"),
        ("ends", lambda batch: batch["ents"][..., 1], "neither Spans nor an Index"),
        ("moved", lambda batch: batch["heads"] + 2, "neither Spans nor an Index"),
        ("short", lambda batch: batch["heads"][{"word": slice(1)}], "different lengths for 'word'"),
        ("bare", lambda batch: F([[1, 2, 3]]), "bare lacks some"),
    ],
)
def test_fields_that_cannot_follow_are_refused(name, make, message):
    batch = fold_collate(FIELDS)([DOC])
    with pytest.raises(ValueError, match=message):
        Batch({**batch, name: make(batch)}).filter(batch["ids"] > 0)


@pytest.mark.parametrize(
    ("select", "message"),
    [
        (lambda batch: batch[{"token": slice(1)}], "no field of the batch has a dim 'token'"),
        (lambda batch: batch[{"sent": 1}], "a slice is expected"),
        (lambda batch: batch[{"word": slice(1)}], "different parents"),
        (lambda batch: batch.filter(batch["ids"]), "one boolean per item"),
        (lambda batch: batch.filter([True, False]), "different lengths for 'doc'"),
    ],
)
def test_wrong_selections(select, message):
    with pytest.raises(ValueError, match=message):
        select(fold_collate(FIELDS)([DOC]))


@FORMS
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"heads": [0, 3, 0]}, "heads[1][1] is 3, but its 'doc' has 3 items of 'word'"),
        ({"heads": [0, 0, -2]}, "heads[1][2] is -2"),
        ({"heads": [0, None, 0]}, "heads[1][1] is None"),
        ({"heads": [0, 0.5, 0]}, "heads[1][1] is 0.5"),
        ({"rels": [[0, 1], [1, 3]]}, "rels[1][1][1] is 3, but its 'doc' has 3 items of 'ent'"),
    ],
)
def test_wrong_indices_are_named(form, change, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        fold_collate(FIELDS)(form([DOC, DOC | change]))


def test_an_index_pads_with_no_target_and_knows_what_it_counts():
    batch = fold_collate({"x": Field(DW), "at": Index(("doc", "pick"), "word")})(
        [{"x": [7, 8], "at": np.array([1, 0], np.uint8)}, {"x": [9], "at": ()}]
    )
    assert batch["at"].tolist() == [[1, 0], [-100, -100]]
    assert batch["x"].index_select("word", batch["at"]).to_nested_lists() == [[8, 7], []]
    with pytest.raises(ValueError, match="made for other lengths"):
        batch["x"][{"word": slice(1)}].index_select("word", batch["at"] * 0)
    with pytest.raises(ValueError, match="write missing=-1"):
        Index(DW, "word", missing=0)


def test_only_what_points_at_items_is_renumbered():
    fields = {
        "ids": ("doc", "word"),
        "heads": Index(("doc", "word"), "word"),
        "ents": Spans(("doc", "ent"), "word"),
    }
    batch = fold_collate(fields)(
        [{"ids": [10, 11, 12, 13], "heads": [2, 2, -1, 2], "ents": [(1, 3)]}]
    )
    for computed in (batch["heads"] + 1, batch["ents"] + torch.tensor([-1, 1])):
        with pytest.raises(ValueError, match="compute it afterwards"):
            Batch(batch, computed=computed)[{"word": slice(3)}]

    pairs = Batch(ids=batch["ids"], ents=batch["ents"].refold(pad_value=-1))
    assert pairs[{"word": slice(3)}]["ents"].tolist() == [[[1, 3]]]
    found = Batch(ids=batch["ids"], best=batch["ids"].argmax("word"))[{"word": slice(1, None)}]
    assert found["best"].tolist() == [2]
