import itertools
import math
import statistics

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import as_folded_tensor as F
from foldedtensor import cat, flat_dot

from .. import reference as ref

SW = ("s", "w")
INF = float("inf")
DTYPES = st.sampled_from([torch.float64, torch.float32, torch.int64, torch.int8])


def logsumexp(values):
    return math.log(sum(map(math.exp, values))) if values else -INF


REDUCTIONS = {
    "sum": sum,
    "mean": lambda v: ref.reduce(v, "mean"),
    "amax": lambda v: max(v, default=0),
    "amin": lambda v: min(v, default=0),
    "argmax": lambda v: v.index(max(v)) if v else -1,
    "argmin": lambda v: v.index(min(v)) if v else -1,
    "var": lambda v: statistics.variance(v) if len(v) > 1 else 0,
    "std": lambda v: statistics.stdev(v) if len(v) > 1 else 0,
    "logsumexp": logsumexp,
    "any": any,
    "all": all,
}
SCANS = {
    "softmax": lambda v: [math.exp(x - logsumexp(v)) for x in v],
    "log_softmax": lambda v: [x - logsumexp(v) for x in v],
    "cumsum": lambda v: list(itertools.accumulate(v)),
}


@st.composite
def innermost(draw):
    """A case, the first of the dims to name, and those names."""
    case = draw(ref.cases())
    dim = draw(st.integers(0, case.depth - 1))
    return case, dim, case.names[-1] if dim == case.depth - 1 else case.names[dim:]


def per_parent(function, case, dim):
    return ref.map_parents(lambda p: function(ref.items(p, case.depth - 1 - dim)), case.nested, dim)


def per_leaf(function, case, dim):
    values = iter(ref.items(per_parent(function, case, dim), dim))
    return ref.map_items(lambda _: next(values), case.nested, case.depth - 1)


@pytest.mark.parametrize("name", REDUCTIONS)
@given(drawn=innermost(), dtype=DTYPES)
def test_reductions_match_plain_python(backend, name, drawn, dtype):
    case, dim, names = drawn
    found = getattr(case.tensor(dtype), name)(names)
    ref.assert_nested_close(found, per_parent(REDUCTIONS[name], case, dim))


@pytest.mark.parametrize("name", ["max", "min"])
@given(drawn=innermost(), dtype=DTYPES)
def test_extremes_match_plain_python(backend, name, drawn, dtype):
    case, dim, names = drawn
    found = getattr(case.tensor(dtype), name)(dim=names)
    assert (found.values.dtype, found.indices.dtype) == (dtype, torch.int64)
    ref.assert_nested_close(found.values, per_parent(REDUCTIONS[f"a{name}"], case, dim))
    ref.assert_nested_close(found.indices, per_parent(REDUCTIONS[f"arg{name}"], case, dim))


@pytest.mark.parametrize("name", SCANS)
@given(drawn=innermost(), dtype=DTYPES)
def test_scans_match_plain_python(backend, name, drawn, dtype):
    case, dim, names = drawn
    x = case.tensor(dtype)
    found = getattr(x, name)(names)
    assert found.lengths is x.lengths and not found.as_tensor()[~x.mask].any()
    ref.assert_nested_close(found, per_leaf(SCANS[name], case, dim))


@given(drawn=innermost(), descending=st.booleans())
def test_sort_matches_plain_python(backend, drawn, descending):
    case, dim, names = drawn
    values, indices = case.tensor().sort(names, descending=descending)
    assert values.to_nested_lists() == per_leaf(lambda v: sorted(v, reverse=descending), case, dim)
    assert indices.to_nested_lists() == per_leaf(
        lambda v: sorted(range(len(v)), key=v.__getitem__, reverse=descending), case, dim
    )


@pytest.mark.parametrize(
    "name", ["sum", "mean", "amax", "amin", "max", "min", "var", "std", "logsumexp", "sort", *SCANS]
)
@given(drawn=innermost())
def test_gradients(backend, name, drawn):
    case, _, names = drawn
    fold, values = case.differentiable()

    def function(t):
        x = fold(torch.stack([t, -t / 2], -1)).refold(pad_value=float("nan"))
        result = getattr(x, name)(names)
        result = result[0] if isinstance(result, tuple) else result
        return result.nan_to_num(neginf=0).sin()

    ref.check_gradients(function, values)


def test_a_number_means_torch():
    x = F([[-3.0, -1.0], [-2.0]], full_names=SW)
    assert (x.amax(1).tolist(), x.amax("w").tolist()) == ([-1, 0], [-1, -2])
    assert (x.mean(dim=1).tolist(), x.mean(dim="w").tolist()) == ([-2, -1], [-2, -2])
    assert torch.nn.functional.softmax(x, dim="w")[1].tolist() == [1, 0]


def test_variance_and_softmax_are_stable(backend):
    x = F([[1e7 + 1, 1e7 + 2, 1e7 + 4], [-1e30, -1e30]], full_names=SW)
    assert x.var("w").tolist() == pytest.approx([7 / 3, 0])
    assert x.var("w", unbiased=False)[0].item() == pytest.approx(14 / 9)
    assert x.std("w", correction=5).tolist() == [0, 0]
    expected = torch.tensor([1.0, 2, 4]).softmax(0).tolist()
    assert x.softmax("w").tolist() == [pytest.approx(expected), [0.5, 0.5, 0]]
    assert F([[2**40, 2**40 + 2]], full_names=SW).var("w").item() == 2


def test_infinities(backend):
    x = F([[-INF, -INF], [-INF, 0.0], [INF, 0.0], [float("nan"), 0.0]], full_names=SW)
    expected = x.as_tensor().logsumexp(1)
    torch.testing.assert_close(x.logsumexp("w").as_tensor(), expected, equal_nan=True)
    assert x.softmax("w")[:2].tolist() == [[0, 0], [0, 1]] and x.softmax("w")[3].isnan().all()
    assert x.log_softmax("w")[:2].tolist() == [[-INF, -INF], [-INF, 0]]
    assert x.cumsum("w")[1:3].tolist() == [[-INF, -INF], [INF, INF]]


def test_float32_exponentials_are_accurate(vectors):
    gaps = torch.linspace(-87, 87, 20001)
    pairs = torch.stack([gaps, torch.zeros_like(gaps)])
    x = F(pairs[None], full_names=SW, lengths=[[1], [2]])
    for name in ("softmax", "logsumexp"):
        expected = getattr(pairs.double(), name)(0)
        found = getattr(x, name)("w")[0].double()
        torch.testing.assert_close(
            found, expected, rtol=5e-7, atol=0 if name == "softmax" else 2e-7
        )


def test_keepdim_broadcasts_against_a_padded_tensor():
    x = F([[[1.0, 3.0], [8.0]]], full_names=("d", "s", "w"))
    assert (x - x.mean("w", keepdim=True)).to_nested_lists() == [[[-1, 1], [0]]]
    assert (x - x.mean(("s", "w"), True)).to_nested_lists() == [[[-3, -1], [4]]]
    assert x.sum(x.full_names, keepdim=True).shape == (1, 1, 1)
    flat = x.refold("w")
    with pytest.raises(ValueError, match="align_as"):
        flat - flat.mean("w", keepdim=True)


def test_dtypes():
    x = F([[100, 100]], full_names=SW, dtype=torch.int8)
    assert x.cumsum("w").tolist() == [[100, 200]]
    assert (
        x.sum("w", dtype=torch.float64).dtype
        == x.softmax("w", torch.float64).dtype
        == torch.float64
    )
    with pytest.raises((OverflowError, RuntimeError), match="does not fit in int64"):
        F([[2**62, 2**62]], full_names=SW).cumsum("w")
    assert F([[2**62], [2**62], [2**62]], full_names=SW).cumsum("w").tolist() == [[2**62]] * 3


@pytest.mark.parametrize("name", [*REDUCTIONS, *SCANS, "max", "sort"])
def test_an_outer_dim_alone_says_what_to_write(name):
    x = F([[[1]]], full_names=("d", "s", "w"))
    with pytest.raises(ValueError, match=rf"write {name}\(\('s', 'w'\)\), or first pool\('s'\)"):
        getattr(x, name)("s")
    for dims in ("nope", ("d", "w"), ("w", "w"), ("w", 1)):
        with pytest.raises(ValueError):
            getattr(x, name)(dims)


def test_memory_follows_the_leaves():
    """Padded, this would be 10**12 cells."""
    x = F(torch.ones(10**6), (1,), SW, lengths=[[10**6], [10**6] + [0] * (10**6 - 1)])
    for name in (*REDUCTIONS, *SCANS, "flip"):
        assert getattr(x, name)("w").shape == (10**6,)
    assert x.sum("w").align_as(x).shape == x.sort("w").values.shape == (10**6,)


@pytest.mark.parametrize(
    "call",
    [
        lambda: F([[0.5]], full_names=SW).to(torch.float8_e4m3fn).sum("w"),
        lambda: F([[0.5]], full_names=SW).to(torch.float8_e4m3fn).argmax("w"),
        lambda: F([[0.5]], full_names=SW).to(torch.float8_e4m3fn).pool("s", "first"),
        lambda: F([[1, 2]], full_names=SW).mean("w", dtype=torch.int64),
        lambda: F([[200, 200]], full_names=SW).sum("w", dtype=torch.uint8),
        lambda: F([[1]], full_names=SW).index_fill("w", [0], torch.tensor(2.7)),
        lambda: cat([F([2**24 + 1], full_names="s"), F([0.5], full_names="s")], "s"),
        lambda: flat_dot(torch.tensor([2**62]), torch.tensor([4])),
    ],
)
def test_a_result_that_would_be_wrong_is_an_error(call):
    with pytest.raises((ValueError, RuntimeError), match=r"does not (take|fit)"):
        call()


def test_large_integers_keep_their_differences(backend):
    x = F([[2**62 + 1, 2**62 + 3], [2**63 - 1, -(2**63)], [2**62, 2**62 + 2**40]], full_names=SW)
    assert x.var("w").tolist() == pytest.approx([2, 2.0**127, 2.0**79])
    assert x.softmax("w")[0].tolist() == pytest.approx([0.1192029, 0.8807971])
    assert x.mean("w").tolist() == pytest.approx(
        [2.0**62, -0.5, 2.0**62 + 2**39], abs=0.5, rel=1e-6
    )
