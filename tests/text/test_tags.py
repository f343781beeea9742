import re

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from seqeval.metrics.sequence_labeling import get_entities

from foldedtensor import (
    Spans,
    as_folded_tensor,
    fold_collate,
    offsets_to_spans,
    spans_to_offsets,
    spans_to_tags,
    tags_to_spans,
)

from .. import reference as ref

NAMES = ["O", "B-0", "I-0", "B-1", "I-1"]
TAGS = ref.cases(least_depth=2, leaves=st.integers(0, 4))


def words(rows, **options):
    return as_folded_tensor(rows, full_names=("doc", "word"), **options)


def ents(rows, **options):
    return as_folded_tensor(rows, full_names=("doc", "ent"), **options)


def entities(row):
    return [([b, e + 1], int(label)) for label, b, e in get_entities([NAMES[tag] for tag in row])]


def relaid(x, data):
    dims = data.draw(ref.data_dims_of(len(x.lengths)))
    return x.refold(dims, padding_side=data.draw(st.sampled_from(["left", "right"])), pad_value=7)


@given(TAGS, st.sampled_from([torch.int64, torch.uint8]), st.data())
def test_spans_are_seqevals_entities_and_give_the_tags_back(case, dtype, data):
    within = data.draw(st.integers(0, case.depth - 2))
    sequences = ref.map_items(
        lambda item: ref.items(item, case.depth - within - 2), case.nested, within
    )
    found = ref.map_items(entities, sequences, within)
    tags = case.tensor(dtype)
    spans, labels = tags_to_spans(tags, within=None if within == case.depth - 2 else within)
    assert spans.full_names == labels.full_names == (*case.names[: within + 1], "span")
    for at, result in enumerate((spans, labels)):
        assert result.to_nested_lists() == ref.map_items(lambda x, at=at: x[at], found, within + 1)

    expected = []
    for row in ref.items(sequences, within):
        clean = [0] * len(row)
        for (begin, end), label in entities(row):
            clean[begin:end] = [2 * label + 1] + [2 * label + 2] * (end - begin - 1)
        expected += clean
    again = spans_to_tags(relaid(spans, data), relaid(labels, data), like=tags)
    nested = tags.lengths.structure.nest(expected)
    assert again.tolist() == ref.padded(nested, case.data_dims, -100, case.side)


@given(TAGS, st.sampled_from([torch.int32, torch.float64]), st.data())
def test_offsets_and_back_in_any_layout(case, dtype, data):
    leaf = case.depth - 1
    rows = ref.map_parents(
        lambda row: [(4 * i, 4 * i + 3) for i in range(len(row))], case.nested, leaf
    )
    offsets = relaid(as_folded_tensor(rows, full_names=case.names, dtype=dtype), data)
    spans = relaid(tags_to_spans(case.tensor(torch.int64))[0], data)
    bounds = spans_to_offsets(spans, offsets)
    nested = spans.to_nested_lists()
    assert bounds.dtype == dtype and bounds.shape == spans.shape
    assert bounds.to_nested_lists() == ref.map_items(
        lambda x: [4 * x[0], 4 * x[1] - 1], nested, leaf
    )
    assert offsets_to_spans(relaid(bounds, data) + 1, offsets).to_nested_lists() == nested


def test_spans_of_words_tag_pieces_in_any_order():
    collate = fold_collate({"ids": ("doc", "word", "piece"), "ents": Spans(("doc", "ent"), "word")})
    batch = collate([{"ids": [[1], [2, 3], [4, 5], [6]], "ents": [(2, 4), (1, 2)]}])
    expected = [[[0], [1, 2], [1, 2], [2]]]
    assert spans_to_tags(batch["ents"], None, batch["ids"]).to_nested_lists() == expected
    by_hand = spans_to_tags(ents([[(2, 4), (1, 2)]]), None, batch["ids"], over="word")
    assert by_hand.to_nested_lists() == expected


def test_a_batch_without_spans_has_only_outside_tags():
    like, none = words([[1, 2], []]), ents([[], []])
    assert spans_to_tags(none, none, like).to_nested_lists() == [[0, 0], []]
    for function in (offsets_to_spans, spans_to_offsets):
        assert function(none, words([[], []])).shape == (2, 0, 2)


def test_the_offsets_of_special_tokens_are_passed_over():
    offsets = words([[(0, 0), (2, 4), (5, 9), (0, 0)]])
    bounds = spans_to_offsets(ents([[(0, 4), (2, 4), (3, 4)]]), offsets)
    assert bounds.tolist() == [[[2, 9], [5, 9], [0, 0]]]


def test_results_know_what_they_count():
    tags, offsets = words([[1, 0, 3]]), words([[(0, 1), (2, 3), (4, 5)]])
    for spans in (tags_to_spans(tags)[0], offsets_to_spans(ents([[(0, 1), (4, 5)]]), offsets)):
        assert tags.pool_spans(spans, over="word", mode="sum").tolist() == [[1, 3]]
        with pytest.raises(ValueError, match="other lengths"):
            spans_to_offsets(spans, words([[(0, 1)] * 4]))
        with pytest.raises(ValueError, match="count the items of 'word'"):
            spans_to_tags(spans, None, tags.rename(word="piece"))
        with pytest.raises(ValueError, match="already spans of 'word'"):
            offsets_to_spans(spans, offsets)


def test_making_tags_reads_nothing_from_another_device():
    """Reading a tensor on `meta` is an error."""
    like = words([[1, 2, 0], [3]])
    tags = spans_to_tags(*[x.to("meta") for x in (*tags_to_spans(like), like)])
    assert tags.is_meta and tags.lengths == like.lengths


def test_a_compiled_loss_may_make_its_tags():
    spans, labels = tags_to_spans(words([[1, 2, 0], [3]]))
    logits = words(torch.arange(20.0).view(4, 5).sin().split([3, 1]), data_dims="word")

    def loss(logits):
        return torch.nn.functional.cross_entropy(logits * 2, spans_to_tags(spans, labels, logits))

    assert torch.compile(loss, backend="eager")(logits) == loss(logits)


def tagged(spans, labels=None):
    return spans_to_tags(ents([[], spans]), labels and ents([[], labels]), words([[1], [1, 2, 3]]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tagged([(1, 3), (0, 2)]), "spans[1][1] is (0, 2) and spans[1][0] is (1, 3), but"),
        (lambda: tagged([(0, 1), (0, 1)]), "cannot show spans that overlap"),
        (lambda: tagged([(1, 1)]), "spans[1][0] is (1, 1), which holds no item of 'word'"),
        (lambda: tagged([(1, 4)]), "must lie within the 3 items"),
        (lambda: tagged([(0, 1)], [-1]), "labels[1][0] is -1"),
        (lambda: tagged([(0, 1)], [2**62]), "2**61"),
        (lambda: tagged([(0, 1)], [0.5]), "labels must hold integers"),
        (lambda: tagged([(0, 1)], [0, 1]), "differ in lengths"),
        (lambda: tags_to_spans(words([[0, -100]])), "tags[0][1] is -100"),
        (lambda: tags_to_spans(words([[(0.5, 1)]])), "argmax(-1)"),
        (lambda: tags_to_spans(words([[0]]), within="word"), "outside 'word'"),
        (lambda: tags_to_spans(words([[0]]), name="word"), "pass another name="),
        (lambda: tags_to_spans(torch.zeros(2, 2)), "must be a FoldedTensor"),
        (lambda: offsets_to_spans(ents([[(1, 2)]]), words([[(0, 1)]])), "bounds[0][0] is (1, 2)"),
        (lambda: offsets_to_spans(ents([[], []]), words([[(0, 1)]])), "differ in 'doc'"),
        (lambda: spans_to_offsets(ents([[(0, 2)]]), words([[(2, 3), (0, 1)]])), "in order"),
        (lambda: spans_to_offsets(ents([[(0, 1)]]), words([[5]])), "a begin and an end"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=re.escape(message)):
        call()


def test_one_sequence_needs_no_outer_dim():
    offsets = as_folded_tensor([(0, 2), (3, 5)], full_names=("word",))
    spans = offsets_to_spans(as_folded_tensor([(4, 9)], full_names=("ent",)), offsets)
    assert spans_to_offsets(spans, offsets).tolist() == [[3, 5]]
    assert spans_to_tags(spans, None, like=offsets).tolist() == [0, 1]
