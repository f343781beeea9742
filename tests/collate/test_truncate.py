from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import Spans, fold_collate

from .. import reference as ref

BOUND = st.none() | st.integers(-4, 4)
SLICES = st.builds(slice, BOUND, BOUND, st.none() | st.integers(1, 2))
FIELDS = {
    "ids": ("doc", "sent", "word"),
    "words": ("doc", "sent", "word"),
    "spans": Spans(("doc", "span"), over="word"),
    "spans.label": ("doc", "span"),
}


@given(ref.nested_lists(3, most=4), SLICES, SLICES, st.data())
def test_truncation_matches_plain_python(docs, sent_cut, word_cut, data):
    samples, expected = [], {key: [] for key in FIELDS}
    for doc in docs:
        numbers = iter(range(len(ref.items(doc, 1))))
        ids = ref.map_items(lambda _, numbers=numbers: next(numbers), doc, 1)
        pairs = st.lists(st.integers(0, len(ref.items(doc, 1))), min_size=2, max_size=2)
        spans = data.draw(st.lists(pairs.map(sorted), max_size=3))
        records = [{"begin": b, "end": e, "label": i} for i, (b, e) in enumerate(spans)]
        samples.append({"ids": ids, "words": ref.map_items(str, ids, 1), "spans": records})

        cut = [sentence[word_cut] for sentence in ids[sent_cut]]
        kept = ref.items(cut, 1)
        whole = [i for i, span in enumerate(spans) if set(range(*span)) <= set(kept)]
        expected["ids"].append(cut)
        expected["words"].append(ref.map_items(str, cut, 1))
        expected["spans"].append([[sum(k < x for k in kept) for x in spans[i]] for i in whole])
        expected["spans.label"].append(whole)

    batch = fold_collate(FIELDS, truncate={"sent": sent_cut, "word": word_cut})(samples)
    assert {
        k: v if isinstance(v, list) else v.to_nested_lists() for k, v in batch.items()
    } == expected
    assert (
        batch["ids"].pool_spans(batch["spans"], over="word").lengths == batch["spans.label"].lengths
    )


def test_a_field_that_skips_the_cut_dim_loses_its_items_too():
    fields = {"ids": ("doc", "sent", "word"), "tags": ("doc", "word")}
    collate = fold_collate(fields, truncate={"sent": slice(-1, None)})
    assert collate([{"ids": [[1, 2], [3]], "tags": [7, 8, 9]}])["tags"].tolist() == [[9]]


def test_undeclared_strings_are_cut_with_their_dim():
    collate = fold_collate(full_names=("doc", "word"), truncate={"word": slice(1)})
    batch = collate([{"ids": [1, 2], "words": ["a", "b"], "title": "ab"}])
    assert (batch["ids"].tolist(), batch["words"], batch["title"]) == ([[1]], [["a"]], ["ab"])


def test_relations_go_with_the_spans_that_they_join():
    fields = {
        "links": Spans(("doc", "link"), over="span"),
        "spans": Spans(("doc", "span"), over="word"),
        "ids": ("doc", "word"),
    }
    sample = {"ids": [1, 2, 3], "spans": [(0, 1), (1, 2), (2, 3)], "links": [(0, 2), (1, 3)]}
    batch = fold_collate(fields, truncate={"word": slice(1, None)})([sample])
    assert batch["spans"].tolist() == [[[0, 1], [1, 2]]] and batch["links"].tolist() == [[[0, 2]]]
