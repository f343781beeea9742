"""Spans remember the lengths that they count in, through whatever keeps them spans."""

import pickle

import pytest
import torch

from foldedtensor import PoolSpans, Spans, cat, fold_collate
from foldedtensor import as_folded_tensor as F

SAMPLES = [
    {"x": [[1, 2], [3]], "spans": [(0, 1), (1, 3)]},
    {"x": [[10], [20, 30, 40]], "spans": [(1, 4)]},
]
NAMES = ("doc", "sent", "word")
collate = fold_collate({"x": NAMES, "spans": Spans(("doc", "span"), "word")})


def sums(x, spans):
    return x.pool_spans(spans, over="word", mode="sum").refold(-1).tolist()


@pytest.mark.parametrize(
    "lose",
    [
        lambda s: s[:, :1],
        lambda s: s[s.mask],
        lambda s: s.gather(1, torch.zeros(2, 1, 2).long()),
        lambda s: s.as_tensor(),
    ],
)
def test_spans_that_lost_their_layout_are_refused(lose):
    x, spans = collate(SAMPLES).values()
    with pytest.raises(ValueError, match="absolute=True"):
        x.pool_spans(lose(spans), over="word")


def test_plain_spans():
    batch = collate(SAMPLES)
    assert batch["x"].pool_spans([(0, 1)], over="doc", mode="sum").tolist() == [6]
    with pytest.raises(ValueError, match="drop absolute=True"):
        batch["x"].pool_spans(batch["spans"], over="word", absolute=True)
    batch["spans"] = torch.tensor([(2, 4)])
    assert PoolSpans("x", "spans", "word", "sum", absolute=True)(batch)["x"].tolist() == [13]


def both(function):
    return lambda x, spans: (function(x), function(spans))


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (both(lambda t: cat([t, t.flip("doc")], "doc")), [1, 5, 90, 90, 1, 5]),
        (both(lambda t: t[{"doc": slice(1, None)}]), [90]),
        (both(lambda t: F(t)), [1, 5, 90]),
        (both(lambda t: t.rename(doc="text")), [1, 5, 90]),
        (lambda x, s: (x, cat([s, s], "span")), [1, 5, 1, 5, 90, 90]),
        (lambda x, s: (x, s.clamp(max=2)), [1, 2, 20]),
        (lambda x, s: (x, torch.where(s > 2, 2, s)), [1, 2, 20]),
        (lambda x, s: (x, torch.stack([s[..., 0], s[..., 0] + 1], -1)), [1, 2, 20]),
        (lambda x, s: (x, s.sort(-1).values), [1, 5, 90]),
        (lambda x, s: (x, torch.stack([s.amin(-1), s.amax(-1)], -1)), [1, 5, 90]),
        (lambda x, s: (x, s.flip(-1).flip(-1).int()), [1, 5, 90]),
        (lambda x, s: (x, s.pool("doc", "last")), [5, 90]),
        (lambda x, s: (x, s[{"span": slice(1)}].squeeze("span")), [1, 90]),
        (lambda x, s: (x, s.pool("doc", "first").align_as(x.pool("sent"))), None),
    ],
)
def test_spans_stay_right_and_keep_their_check(backend, change, expected):
    x, spans = pickle.loads(pickle.dumps(change(*collate(SAMPLES).values())))
    if expected is not None:
        assert sums(x, spans) == expected
        x = cat([x, x], "word")
    with pytest.raises(ValueError, match=r"other lengths|count the items of 'word' of each 'doc'"):
        sums(x, spans)


def test_spans_in_sentences_follow_their_documents():
    fields = {"x": NAMES, "spans": Spans(("doc", "sent", "span"), "word")}
    x, spans = fold_collate(fields)([{"x": [[1, 2], [3]], "spans": [[(0, 2)], [(0, 1)]]}]).values()
    for change in (lambda t: t.unbind("doc")[0], lambda t: t.squeeze("doc")):
        assert sums(change(x), change(spans)) == [3, 3]
        with pytest.raises(ValueError, match="other lengths"):
            sums(change(cat([x, x], "word")), change(spans))


def test_spans_that_were_shifted_by_hand():
    x, spans = collate(SAMPLES).values()
    assert sums(cat([x, x], "sent"), spans.with_data(spans)) == [1, 5, 90]


def test_an_index_from_spans_is_checked_too():
    x, spans = collate(SAMPLES).values()
    words = F(x.refold(-1).as_tensor(), (1,), ("doc", "word"), lengths=[[2], [3, 4]])
    assert words.index_select("word", spans[..., 0]).to_nested_lists() == [[1, 2], [20]]
    with pytest.raises(ValueError, match="other lengths"):
        words.filter(words != 10).index_select("word", spans[..., 0])


def test_an_index_is_matched_by_name():
    x = collate(SAMPLES)["x"]
    with pytest.raises(ValueError, match="must start with the dims outside it"):
        x.index_select("word", F([[1, 0], [0, 2]], full_names=("doc", "k")))
    assert x.index_select("word", F([[1, 0], [0, 2]], full_names=NAMES[:2])).size("word") == 4


@pytest.mark.parametrize(
    ("dims", "answers"), [(("doc",), [(0, 1), (0, 2)]), (("doc", "sent"), [[(0, 1)], [(0, 2)]])]
)
def test_truncate_never_deletes_the_parent_of_a_span(dims, answers):
    def cut(**options):
        fields = {"x": NAMES, "answer": Spans(dims, "word", **options)}
        columns = {"x": [[[1, 2]], [[3, 4]]], "answer": answers}
        return fold_collate(fields, truncate={"word": slice(1)})(columns)

    with pytest.raises(ValueError, match=r"answer\[1\].*missing=0"):
        cut()
    batch = cut(missing=0)
    assert batch["x"].to_nested_lists() == [[[1]], [[3]]]
    assert batch["answer"].refold(-1).tolist() == [[0, 1], [0, 0]]
