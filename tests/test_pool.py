import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import FoldedTensor
from foldedtensor import as_folded_tensor as F
from foldedtensor.ops.pool import MODES

from . import reference as ref

DTYPES = [torch.float64, torch.float32, torch.int64, torch.int32, torch.int8]
SW = ("s", "w")
NAN, INF = float("nan"), float("inf")


def leaves_in(item, dim, case):
    return ref.items([item], case.depth - 1 - dim)


def attend(values):
    """The leaves are their own scores."""
    return sum(x * math.exp(x) for x in values) / (sum(map(math.exp, values)) or 1)


def options_for(mode, x):
    return {"scores": x} if mode == "scores" else {"mode": mode}


def expected_of(values, mode):
    return attend(values) if mode == "scores" else ref.reduce(values, mode)


@pytest.mark.parametrize("mode", [*MODES, "scores"])
@given(case=ref.cases(), dtype=st.sampled_from(DTYPES), data=st.data())
def test_pool_matches_plain_python(backend, mode, case, dtype, data):
    dim = data.draw(st.integers(0, case.depth - 1))
    x = case.tensor(dtype)
    pooled = x.pool(case.names[dim], **options_for(mode, x))
    expected = ref.map_items(lambda i: expected_of(leaves_in(i, dim, case), mode), case.nested, dim)
    ref.assert_nested_close(pooled, expected)
    assert pooled.data_dims == (*[d for d in case.data_dims if d < dim], dim)
    assert (pooled.full_names, pooled.padding_side) == (case.names[: dim + 1], case.side)
    picks_integers = mode in ("max", "min", "first", "last") and not dtype.is_floating_point
    assert (pooled.as_tensor()[~pooled.mask] == (99 if picks_integers else 0)).all()


def spans_within(count):
    return st.lists(st.lists(st.integers(0, count), min_size=2, max_size=2).map(sorted), max_size=3)


@pytest.mark.parametrize("mode", [*MODES, "scores"])
@given(case=ref.cases(least_depth=2), dtype=st.sampled_from(DTYPES), data=st.data())
def test_folded_spans_match_plain_python(backend, mode, case, dtype, data):
    parent = data.draw(st.integers(0, case.depth - 2))
    over = data.draw(st.integers(parent + 1, case.depth - 1))
    units = ref.map_items(lambda p: ref.items(p, over - parent - 1), case.nested, parent)
    both = ref.map_items(lambda u: [(u, s) for s in data.draw(spans_within(len(u)))], units, parent)

    def expected(pair):
        unit, (begin, end) = pair
        return expected_of(ref.items(unit[begin:end], case.depth - 1 - over), mode)

    spans = F(
        ref.map_items(lambda pair: pair[1], both, parent + 1),
        data.draw(ref.data_dims_of(parent + 2)),
        (*case.names[: parent + 1], "span"),
        pad_value=-1,
    )
    x = case.tensor(dtype)
    pooled = x.pool_spans(spans, over=case.names[over], **options_for(mode, x))
    assert pooled.lengths is spans.lengths
    ref.assert_nested_close(pooled, ref.map_items(expected, both, parent + 1))


@pytest.mark.parametrize("mode", [*MODES, "scores"])
@given(case=ref.cases(), over_spans=st.booleans(), data=st.data())
def test_gradients(backend, mode, case, over_spans, data):
    dim = data.draw(st.integers(0, case.depth - 1))
    spans = data.draw(spans_within(len(ref.items(case.nested, dim))))
    fold, values = case.differentiable()

    def pooled(t):
        x = fold(torch.stack([t, -t / 2], -1))
        options = options_for(mode, fold(t.sin()))
        return (
            x.pool_spans(spans, over=dim, absolute=True, **options)
            if over_spans
            else x.pool(dim, **options)
        ) ** 2

    ref.check_gradients(pooled, values)


def test_plain_spans_count_from_the_batch(backend):
    x = F([[1, 2], [3, 4]], full_names=SW)
    pooled = x.pool_spans(
        torch.tensor([[[0, 3]], [[2, 2]]]).int(), over="w", absolute=True, mode="sum"
    )
    assert not isinstance(pooled, FoldedTensor) and pooled.tolist() == [[6], [0]]
    assert x.pool_spans([1, 2], over="s", mode="sum").tolist() == 7


def test_ties_send_the_gradient_to_the_first(backend):
    x = F([[1.0, 5.0, 5.0, 1.0], []]).requires_grad_()
    (x.pool(0, "max") + 2 * x.pool(0, "min")).sum().backward()
    assert x.grad.tolist() == [[2, 1, 0, 0], [0, 0, 0, 0]]


def test_values_that_are_not_finite(backend):
    x = F([[1.0, NAN, 3.0], [-INF, -INF], [2.0, INF]], full_names=SW)
    for pooled in (
        x.pool("s", "max"),
        x.pool_spans([[0, 3], [3, 5], [5, 7]], over="w", absolute=True, mode="max"),
    ):
        assert pooled[0].isnan() and pooled.tolist()[1:] == [-INF, INF]
    assert x.pool_spans([[0, 1], [2, 3]], over="w", absolute=True, mode="sum").tolist() == [1, 3]


def test_extreme_scores(backend):
    x = F([[1.0, 2.0], [3.0, 4.0], [5.0]], full_names=SW)
    scores = F([[1e4, 1e4], [-INF, -1e4], [-INF]])
    assert x.pool("s", scores=scores).tolist() == [1.5, 4, 0]
    assert x.pool("s", scores=scores.as_tensor()[..., None]).tolist() == [1.5, 4, 0]
    assert x.pool("s", scores=scores.refold(1)).tolist() == [1.5, 4, 0]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_floats_add_up_in_float32(backend, dtype):
    x = F([[1.0] * 3000], dtype=dtype).requires_grad_()
    assert x.pool(0, "sum").item() == torch.tensor(3000.0).to(dtype) and x.pool(0).item() == 1
    x.pool_spans([[0, 1]] * 3000, over=1, absolute=True, mode="max").sum().backward()
    assert x.grad[0, 0] == torch.tensor(3000.0).to(dtype)


def test_a_long_float32_sum_is_accurate():
    x = F(torch.full((2**22,), 0.1), data_dims=(1,), lengths=[[1], [2**22]])
    assert x.pool(0).item() == pytest.approx(0.1, rel=1e-5)


def test_integers_and_booleans(backend):
    small = F([[100, 100], [-3]], dtype=torch.int8)
    assert small.pool(0, "sum").tolist() == [200, -3]
    assert (small.pool(0, "max").dtype, small.pool(0).dtype) == (torch.int8, torch.float32)
    large = F([[2**62 + 1, 2**62 - 2], [-(2**63)]])
    assert large.pool(0, "sum").tolist() == [2**63 - 1, -(2**63)]
    assert large.pool(0, "min").tolist() == [2**62 - 2, -(2**63)]
    with pytest.raises((OverflowError, RuntimeError), match="does not fit in int64"):
        F([[2**62, 2**62]]).pool(0, "sum")
    flags = F([[True, False, True], []])
    assert flags.pool(0, "sum").tolist() == [2, 0] and flags.pool(0, "max").tolist() == [
        True,
        False,
    ]
    assert F([[1j, 3j + 2]]).pool(0).tolist() == [1 + 2j]


def test_a_span_cannot_leave_its_parent():
    x = F([[1, 2], [3, 4, 5]], full_names=SW)
    spans = F([[(0, 1), (1, 3)], []], full_names=("s", "span"))
    with pytest.raises(ValueError, match=r"spans\[0\]\[1\] is \(1, 3\), but must lie within the 2"):
        x.pool_spans(spans, over="w")


@pytest.mark.parametrize("span", [(2, 1), (-1, 1), (0, 6), (2**63 - 1, 2**63 - 1)])
def test_wrong_bounds(backend, span):
    with pytest.raises((ValueError, RuntimeError), match="span"):
        F([[1, 2], [3, 4, 5]]).pool_spans([span], over=1, absolute=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.pool("s", "median"), "mode must be one of"),
        (lambda x: x.pool_spans(F([(0, 1)] * 2, full_names="d"), over="w"), "share"),
        (lambda x: x.pool("nope"), "there is no dim 'nope'"),
        (lambda x: x.pool("s", "max", scores=x), "mode cannot be 'max'"),
        (lambda x: x.pool("s", scores=F([[1], [2, 3]])), "different lengths"),
        (lambda x: x.pool("s", scores=torch.ones(2, 2, 2)), "one real value per leaf"),
        (lambda x: (x * 1j).pool("s", "max"), "does not take torch.complex64"),
        (lambda x: x.pool_spans([[0.0, 1.0]], over="w", absolute=True), "must hold integers"),
        (lambda x: x.pool_spans([[0, 1, 2]], over="w", absolute=True), "feature axis of"),
        (
            lambda x: x.pool_spans(F([[(0, 1)]] * 3, full_names=("s", "e")), over="w"),
            "differ in 's'",
        ),
        (lambda x: x.pool_spans(F([[(0, 1)]] * 2, full_names=("d", "e")), over="w"), "share"),
    ],
)
def test_wrong_arguments(call, message):
    with pytest.raises(ValueError, match=message):
        call(F([[1.0, 2.0], [3.0]], full_names=SW))
