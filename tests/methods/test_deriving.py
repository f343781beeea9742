"""New structure, against plain Python over nested lists."""

import inspect
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import FoldedTensor, Spans, cat, fold_collate, spans_to_offsets
from foldedtensor import as_folded_tensor as F

from .. import reference as ref

DW, DSW = ("doc", "word"), ("doc", "sent", "word")


def dims_of(data, case, count):
    return sorted(
        data.draw(st.lists(st.integers(0, case.depth - 1), min_size=count, max_size=count))
    )


def leaves_in(item, levels):
    return ref.items([item], levels)


def like(data, nested, names):
    """Integers in any layout, with padding that would show."""
    x = F(nested, full_names=names, dtype=torch.int64)
    side = data.draw(st.sampled_from(["left", "right"]))
    return x.refold(data.draw(ref.data_dims_of(len(names))), padding_side=side, pad_value=99)


def check_gradients(case, function):
    fold, values = case.differentiable()
    ref.check_gradients(lambda v: function(fold(v)).refold(-1).as_tensor(), values)


@given(ref.cases(least_depth=2), st.data())
def test_counts_and_positions(backend, case, data):
    outer = data.draw(st.integers(0, case.depth - 2))
    inner, x = data.draw(st.integers(outer + 1, case.depth - 1)), case.tensor()
    counts = ref.map_items(lambda item: len(leaves_in(item, inner - outer)), case.nested, outer)
    assert x.count(inner, per=outer).to_nested_lists() == counts

    def numbered(item):
        numbers = iter(range(99))
        return ref.map_items(lambda _: next(numbers), item, inner - outer - 1)

    places = x.positions(case.names[inner], within=case.names[outer])
    assert places.to_nested_lists() == ref.map_items(numbered, case.nested, outer)
    assert places.lengths == x.pool(inner).lengths and x.count(0) == len(case.nested)


@given(ref.cases(least_depth=2), st.data())
def test_flatten_and_unflatten(backend, case, data):
    (first, last), x = dims_of(data, case, 2), case.tensor()
    merged = x.flatten(case.names[first], case.names[last])
    expected = ref.map_parents(lambda row: ref.items(row, last - first), case.nested, first)
    assert merged.to_nested_lists() == expected
    assert merged.full_names == case.names[:first] + case.names[last:]
    if last == first + 1:
        counts = x.count(last)
        back = merged.unflatten(case.names[last], counts)
        assert back.to_nested_lists() == case.nested and back.full_names == case.names
        check_gradients(
            case,
            lambda x: x.flatten(*case.names[first : last + 1]).unflatten(case.names[last], counts),
        )


@given(ref.cases(least_depth=2), st.data())
def test_gather_and_take_spans(backend, case, data):
    parent, name, x = data.draw(st.integers(0, case.depth - 2)), case.names[-1], case.tensor()
    rows = ref.map_items(lambda item: leaves_in(item, case.depth - 1 - parent), case.nested, parent)

    def draw_places(row):
        return data.draw(st.lists(st.integers(0, len(row) - 1), max_size=3)) if row else []

    places = ref.map_items(draw_places, rows, parent)
    index = like(data, places, (*case.names[: parent + 1], "k"))
    pairs = list(zip(ref.items(rows, parent), ref.items(places, parent), strict=True))
    found = x.gather(name, index)
    assert found.lengths is index.lengths
    assert ref.items(found.to_nested_lists(), parent) == [[r[at] for at in own] for r, own in pairs]
    check_gradients(case, lambda x: x.gather(name, index))
    before = x.gather(name, index - 1, missing=7).to_nested_lists()
    assert ref.items(before, parent) == [[[7, *r][at] for at in own] for r, own in pairs]

    spans = torch.stack([index // 2, index + 1], -1)
    taken = x.take_spans(spans, over=name).to_nested_lists()
    assert ref.items(taken, parent) == [[r[at // 2 : at + 1] for at in own] for r, own in pairs]
    check_gradients(case, lambda x: x.take_spans(spans, over=name))
    ends = x.gather(name, torch.stack([index, index // 2], -1)).to_nested_lists()
    assert ref.items(ends, parent) == [[[r[at], r[at // 2]] for at in own] for r, own in pairs]


@given(ref.cases(), st.integers(1, 4), st.data())
def test_all_spans_and_the_items_that_they_hold(backend, case, width, data):
    (over,), x = dims_of(data, case, 1), case.tensor()

    def spans_of(row):
        return [[b, e] for b in range(len(row)) for e in range(b + 1, min(b + width, len(row)) + 1)]

    spans = x.spans(case.names[over], width)
    assert spans.to_nested_lists() == ref.map_parents(spans_of, case.nested, over)
    expected = ref.map_parents(lambda row: [row[b:e] for b, e in spans_of(row)], case.nested, over)
    assert x.take_spans(spans, over=over).to_nested_lists() == expected


def best_of(row, k, largest, by_value):
    places = sorted(range(len(row)), key=lambda at: -row[at] if largest else row[at])[:k]
    return places if by_value else sorted(places)


@given(ref.cases(), st.integers(0, 4), st.booleans(), st.booleans())
def test_topk(backend, case, k, largest, by_value):
    x, name, leaf = case.tensor(), case.names[-1], case.depth - 1
    values, places = x.topk(k, name, largest, by_value)
    expected = ref.map_parents(lambda row: best_of(row, k, largest, by_value), case.nested, leaf)
    assert places.to_nested_lists() == expected
    assert values.to_nested_lists() == x.gather(name, places).to_nested_lists()
    wide = torch.stack([x, -x], -1).topk(k, name, largest, by_value).indices
    assert wide[..., 0].to_nested_lists() == expected
    check_gradients(case, lambda x: x.topk(k, dim=name, sorted=by_value).values)
    if leaf:
        halves = ref.map_parents(
            lambda row: best_of(row, len(row) // 2, True, True), case.nested, leaf
        )
        assert x.topk(x.count(name) // 2, name).indices.to_nested_lists() == halves


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.bfloat16])
@pytest.mark.parametrize("k", [1, 70, 600])
def test_topk_of_long_rows(vectors, dtype, k):
    generator = torch.Generator().manual_seed(0)
    rows = [torch.randint(-99, 99, (n,), generator=generator).tolist() for n in (65, 0, 3000, 64)]
    x = F(rows, (1,), DW, dtype)
    for options in ((True, True), (False, True), (True, False)):
        expected = [best_of(row, k, *options) for row in rows]
        assert x.topk(k, "word", *options).indices.to_nested_lists() == expected
    odd = F([[1, math.inf, math.nan, -math.inf] * 20], (1,), DW).topk(21, "word").indices
    assert odd.tolist() == [*range(2, 80, 4), 1]


@given(ref.cases(), st.none() | st.integers(0, 3))
def test_pairs_of_one_tensor(backend, case, before):
    name, leaf = case.names[-1], case.depth - 1

    def partners(row):
        return [row if before is None else row[max(at - before, 0) : at] for at in range(len(row))]

    def repeats(row):
        return [[value] * len(own) for value, own in zip(row, partners(row), strict=True)]

    left, right = case.tensor().pairs(name, before=before)
    assert left.to_nested_lists() == ref.map_parents(repeats, case.nested, leaf)
    assert right.to_nested_lists() == ref.map_parents(partners, case.nested, leaf)
    check_gradients(case, lambda x: torch.mul(*x.pairs(name, before=before)))


@given(ref.cases(least_depth=2), st.data())
def test_pairs_and_find_with_another_tensor(backend, case, data):
    parent, x = data.draw(st.integers(0, case.depth - 2)), case.tensor()
    lists = ref.map_items(lambda _: data.draw(ref.nested_lists(2)), case.nested, parent)
    other = like(data, lists, (*case.names[: parent + 1], "group", "key"))
    keys = [ref.items(own, 1) for own in ref.items(lists, parent)]

    def expected(function):
        return [
            ref.map_items(
                lambda value, own=own: function(value, own), item, case.depth - 2 - parent
            )
            for item, own in zip(ref.items(case.nested, parent), keys, strict=True)
        ]

    right = x.pairs(case.names[-1], other)[1]
    assert ref.items(right.to_nested_lists(), parent) == expected(lambda value, own: own)
    places = expected(lambda value, own: own.index(value) if value in own else -1)
    assert ref.items(x.find(other).to_nested_lists(), parent) == places


def test_find_compares_as_python_does(backend):
    wanted = F([[[0.0, 1.0], [math.nan, 1.0], [1.0, 0.0]]], full_names=DW)
    known = F([[[math.nan, 1.0], [-0.0, 1.0], [0.0, 1.0]]], full_names=("doc", "key"))
    assert wanted.find(known).tolist() == [[1, -1, -1]]
    assert wanted.find(F([[]], full_names=("doc", "key"))).tolist() == [[-1, -1, -1]]
    many = F([list(range(0, 2**52, 2**40))], full_names=DW)
    assert many.flip("word").find(many).tolist() == [list(range(4095, -1, -1))]


WORDS = [[[1, 2], [3, 4, 5]], [[6]]]


def test_spans_stay_right(backend):
    x = F(WORDS, full_names=DSW)
    spans = x.spans("word", 2)
    sums = x.pool_spans(spans, over="word", mode="sum").flatten("sent", "span")
    merged = spans.flatten("sent", "span")
    assert merged.to_nested_lists()[0][3:5] == [[2, 3], [2, 4]]
    for tensor in (x, x.flatten("sent", "word")):
        assert torch.equal(tensor.pool_spans(merged, over="word", mode="sum"), sums)

    best = sums.topk(1, "span")
    for source in (spans, merged):
        kept = source.gather("span", best.indices)
        assert x.pool_spans(kept, over="word", mode="sum").tolist() == [[9], [6]]
    earlier = merged.pairs("span", before=1)[1]
    assert x.pool_spans(earlier, over="word", mode="sum").to_nested_lists()[0][:3] == [[], [1], [3]]
    by_sentence = spans.flatten("doc", "sent")
    assert x.flatten("doc", "sent").pool_spans(by_sentence, over="word").size("span") == 9
    again = by_sentence.unflatten("sent", x.count("sent"))
    assert torch.equal(x.pool_spans(again, over="word"), x.pool_spans(spans, over="word"))

    fields = {"x": DSW, "gold": Spans(("doc", "ent"), "word")}
    gold = fold_collate(fields)([{"x": WORDS[0], "gold": [(2, 4)]}, {"x": WORDS[1], "gold": []}])[
        "gold"
    ]
    assert spans.find(gold).to_nested_lists() == [[[-1] * 3, [-1, 0, -1, -1, -1]], [[-1]]]
    places = x.find(F([[[2], [5, 4]], [[]]], full_names=("doc", "sent", "key"))).flatten(
        "sent", "word"
    )
    assert places.to_nested_lists() == [[-1, 0, -1, 2, 1], [-1]]


def test_widths_are_not_rebased():
    spans = F(WORDS, full_names=DSW).spans("word", 2)
    widths = (spans[..., 1] - spans[..., 0]).flatten("sent", "span")
    assert widths.to_nested_lists() == [[1, 2, 1, 1, 2, 1, 2, 1], [1]]


def test_the_best_word_of_the_best_sentence():
    x = F(WORDS, full_names=DSW)
    best = x.argmax("word").gather("sent", x.amax("word").argmax("sent"))
    assert x.gather("word", best).tolist() == [5, 6]


def lost(spans):
    return spans.with_data(spans).flatten("sent", "span")


MISUSES = {
    "unknown where": [
        lambda x, s: x.pool_spans((s + 0).flatten("sent", "span"), over="word"),
        lambda x, s: x.pool_spans(s.with_data(s).flatten("sent", "span"), over="word"),
        lambda x, s: x.pool_spans(s.pool("doc", "last"), over="word"),
        lambda x, s: x.gather("word", s[..., 0].amax(("sent", "span"))),
    ],
    "unknown where they": [
        lambda x, s: x.take_spans(cat([s.flatten("sent", "span"), lost(s)], "span"), over="word"),
        lambda x, s: spans_to_offsets(lost(s), torch.stack([x, x + 1], -1)),
        lambda x, s: lost(s).find(s.flatten("sent", "span")),
        lambda x, s: x.gather("word", x.positions("word", within="doc")),
        lambda x, s: x.gather("word", x.sort(("sent", "word")).indices),
    ],
    "of each 'sent'": [lambda x, s: x.flatten("sent", "word").gather("word", x.argmax("word"))],
    "other lengths": [
        lambda x, s: x.filter(x != 2).gather("word", x.argmax("word")),
        lambda x, s: x.filter(x != 2).take_spans(s, over="word"),
        lambda x, s: x.filter(x != 2).gather("word", x.topk(1, "word").indices),
    ],
    "cannot be used on": [lambda x, s: s.gather("span", x.topk(1, "word").indices)],
    "names? no item": [
        lambda x, s: x.gather("word", (x + 9).find(x)),
        lambda x, s: x.index_select("word", (x + 9).find(x)),
    ],
    "different items": [lambda x, s: s.find(x.filter(x != 2).spans("word", 1))],
    "cannot rebase": [lambda x, s: (s + 0).find(s.flatten("sent", "span"))],
    r"index\[1\]\[0\] is 1": [
        lambda x, s: x.gather("word", F([[4], [1]], full_names=("doc", "k")))
    ],
    "a dim that they share": [lambda x, s: x.gather("word", F([[0], [0]], full_names=("a", "b")))],
    "add up to 3, but it has 2": [
        lambda x, s: x.unflatten("sent", F([[3], [1]], full_names=("doc", "part")))
    ],
    "is negative": [
        lambda x, s: x.unflatten("sent", F([[3, -1], [1]], full_names=("doc", "part")))
    ],
    "must hold integers": [lambda x, s: x.topk(x.count("word") * 0.4, "word")],
    "one number for each parent": [lambda x, s: x.topk(x.count("sent"), "word")],
    "innermost dim": [lambda x, s: x.topk(1, "sent"), lambda x, s: x.pairs("sent")],
    "must be outside": [lambda x, s: x.count("sent", per="word")],
    "appears twice": [lambda x, s: x.pairs("word", name="sent")],
    "same lengths": [lambda x, s: x.pairs("word", s, before=1)],
    "feature axes": [lambda x, s: x.find(s.with_data(s))],
}


@pytest.mark.parametrize(
    ("message", "call"), [(m, x) for m, calls in MISUSES.items() for x in calls]
)
def test_misuse_is_an_error(message, call):
    x = F(WORDS, full_names=DSW)
    with pytest.raises((ValueError, IndexError), match=message):
        call(x, x.spans("word", 2))


def test_a_result_too_large_for_memory_is_refused():
    x = F(torch.zeros(10**6), (1,), DW, lengths=[[1], [10**6]])
    spans = F([[(0, 10**6)] * 10**5], (1,), ("doc", "span"))
    for call in (
        lambda: x.pairs("word"),
        lambda: x.spans("word", 10**6),
        lambda: x.take_spans(spans, over="word"),
    ):
        with pytest.raises(MemoryError):
            call()


def test_a_number_still_means_torch():
    x = F([[1, 5], [4]], full_names=DW)
    plain, index = x.as_tensor(), torch.tensor([[1], [0]])
    assert torch.equal(x.flatten(), plain.flatten()) and torch.equal(
        x.gather(1, index), plain.gather(1, index)
    )
    assert x.topk(1).values.tolist() == x.topk(1, dim=1).values.tolist() == [[5], [4]]
    assert x.unflatten(1, (2, 1)).shape == (2, 2, 1)


def test_no_method_hides_its_return_type():
    ours = [base for base in FoldedTensor.__mro__ if base.__module__.startswith("foldedtensor")]
    methods = {
        n: m
        for base in ours
        for n, m in vars(base).items()
        if inspect.isfunction(m) and n[0] != "_"
    }
    untyped = {
        name for name, method in methods.items() if method.__annotations__["return"] == "Any"
    }
    # These return what the user's function does, or a type of an optional package.
    assert untyped == {"map_sequences", "reduce_sequences", "to_arrow"}
