import re
from itertools import accumulate

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor.layout.structure import Structure
from foldedtensor.ops.overlaps import overlapped_items


def overlapped(bounds, offsets, dtypes=(torch.int64, torch.int64)):
    operands = []
    for rows, dtype in zip((bounds, offsets), dtypes, strict=True):
        structure = Structure.from_lengths([[len(rows)], [len(row) for row in rows]])
        operands += [torch.tensor([x for row in rows for x in row], dtype=dtype), structure, 0]
    return operands[1].nest(overlapped_items(*operands, "ents").tolist())


def expected_span(bounds, items):
    hit = [i for i, (b, e) in enumerate(items) if max(b, bounds[0]) < min(e, bounds[1])]
    return [hit[0], hit[-1] + 1] if hit else None


@st.composite
def documents(draw):
    """Items with gaps, overlaps and special tokens, and bounds that overlap one or more."""
    steps = draw(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), max_size=6))
    begins = list(accumulate(step for step, _ in steps))
    ends = accumulate([b + width for b, (_, width) in zip(begins, steps, strict=True)], max)
    items = [(b, e) if b < e else (0, 0) for b, e in zip(begins, ends, strict=True)]
    bounds = draw(st.lists(st.tuples(st.integers(0, 12), st.integers(0, 20)), max_size=6))
    return [pair for pair in bounds if expected_span(pair, items)], items


@settings(max_examples=60)
@given(
    st.lists(documents(), max_size=4),
    st.sampled_from(
        [
            (1, torch.int32, torch.uint8),
            (2**58, torch.int64, torch.int64),
            (1, torch.int64, torch.bfloat16),
            (0.1, torch.float64, torch.float32),
            (0.1, torch.float32, torch.float64),
        ]
    ),
)
def test_a_span_is_the_items_that_it_overlaps(docs, numbers):
    scale, *dtypes = numbers
    scaled = [[[(b * scale, e * scale) for b, e in doc[at]] for doc in docs] for at in (0, 1)]
    expected = [[expected_span(pair, items) for pair in bounds] for bounds, items in docs]
    assert overlapped(*scaled, dtypes) == expected


@pytest.mark.parametrize(
    ("bounds", "items", "message"),
    [
        ((3, 4), [(0, 3), (4, 6)], "ents[1][0] is (3.0, 4.0), which overlaps none"),
        ((1, 1), [(0, 3)], "ents[1][0] is (1.0, 1.0), which overlaps none"),
        ((0, 2), [], "overlaps none"),
        ((2, 1), [(0, 3)], "ents[1][0] is (2.0, 1.0), which ends before it begins"),
        ((0, float("nan")), [(0, 3)], "holds a NaN"),
        ((0, 1), [(3, 0)], "offsets[1][0] is (3.0, 0.0), which ends before"),
        ((0, 1), [(0, 3), (4, 6), (0, 0), (0, 2)], "offsets[1][3] is (0.0, 2.0) and comes after"),
        ((0, 1, 2), [(0, 3)], "a begin and an end"),
    ],
)
def test_errors_give_the_path(bounds, items, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        overlapped([[], [bounds]], [[(0, 9)], items], (torch.float32, torch.float32))


def test_the_begin_of_a_failed_search_is_refused():
    with pytest.raises(ValueError, match="negative begin"):
        overlapped([[(-1, 2)]], [[(0, 3)]])
    assert overlapped([[(-1, 2)]], [[(-5, -3), (0, 3)]]) == [[[1, 2]]]
