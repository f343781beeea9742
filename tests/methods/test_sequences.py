from collections import namedtuple
from itertools import accumulate, combinations, pairwise

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from foldedtensor import _C
from foldedtensor import as_folded_tensor as F

from .. import reference as ref

NAMES = ("doc", "word")


def sequences_of(case, dim):
    return [ref.items([item], case.depth - 1 - dim) for item in ref.items(case.nested, dim)]


def vectors(lengths, width=8):
    torch.manual_seed(0)
    return F([torch.randn(n, width) for n in lengths], ("word",), NAMES)


def calls_of(x, **options):
    seen = []
    x.map_sequences(0, lambda values, mask: seen.append(mask.sum(1).tolist()) or values, **options)
    return seen


@given(case=ref.cases(), data=st.data())
def test_it_matches_plain_python(backend, case, data):
    dim = data.draw(st.integers(0, case.depth - 1))
    choices = [{}, {"pad": False}, {"groups": 1}, {"groups": 2}, {"groups": 5}]
    options = data.draw(st.sampled_from(choices))
    rows, x, calls = sequences_of(case, dim), case.tensor(pad=9), []
    doubled, totals = (x * 2).refold(-1), x.pool(dim, "sum")

    def running(values, twice, total, mask):
        calls.append(mask)
        assert type(values) is torch.Tensor and mask[:, 0].all() and (values[~mask] == 9).all()
        assert mask.all() or options.get("pad", True)
        return values.cumsum(1) + twice + total[:, None]

    # With the innermost dim, a row per sequence is also a row per leaf.
    step = running if dim < case.depth - 1 else lambda v, d, t, m: running(v, d, t[:, 0], m)
    result = x.map_sequences(dim, step, doubled, totals, **options)
    expected = [
        s + 2 * v + sum(row) for row in rows for s, v in zip(accumulate(row), row, strict=True)
    ]
    assert result.lengths is x.lengths and result.refold(-1).tolist() == expected
    assert len(calls) == options.get("groups", len(calls))

    def squares(values, mask):
        return (values * values).where(mask, 0).sum(1) + 1

    reduced = x.reduce_sequences(dim, squares, **options)
    assert (reduced.lengths, reduced.data_dims) == (totals.lengths, totals.data_dims)
    assert reduced.refold(-1).tolist() == [sum(v * v for v in row) + bool(row) for row in rows]

    fold, values = case.differentiable()
    ref.check_gradients(
        lambda t: fold(t).map_sequences(dim, lambda v, _: v.cumsum(1) ** 2, **options), values
    )
    ref.check_gradients(lambda t: fold(t).reduce_sequences(dim, squares, **options), values)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=9), st.integers(0, 50), st.integers(0, 5))
def test_no_other_groups_cost_less(lengths, call_cost, calls):
    core = F([[0] * n for n in lengths]).lengths.structure.core
    shapes = _C.Groups(np.array(lengths), call_cost, min(calls, len(lengths)), True).shapes(core, 0)
    falling, count = sorted(lengths, reverse=True), len(lengths)
    costs = [
        sum(call_cost + falling[a] * (b - a) for a, b in pairwise([0, *cuts, count]))
        for groups in ([min(calls, count)] if calls else range(1, count + 1))
        for cuts in combinations(range(1, count), groups - 1)
    ]
    assert sum(call_cost + rows * width for rows, width in shapes) == min(costs)


def test_how_batches_are_split():
    uneven = F([[0] * n for n in [2] * 50 + [900]])
    assert calls_of(uneven) == [[900], [2] * 50]
    assert calls_of(F([[0] * n for n in (5, 6, 5)])) == [[6, 5, 5]]
    assert calls_of(F([[0] * 2, []]), groups=3) == [[2], [2], [2]]
    assert calls_of(F([[], []], full_names=NAMES), groups=2) == [[1], [1]]


@pytest.mark.parametrize(("short_rows", "calls"), [(10, 1), (100, 2)])
def test_another_device_splits_only_for_a_large_saving(short_rows, calls):
    x, seen = F([[0.0] * n for n in [2] * short_rows + [500]]).to("meta"), []
    x.map_sequences(0, lambda values, mask: seen.append(mask) or values)
    assert len(seen) == calls


def models():
    torch.manual_seed(0)
    layer = nn.TransformerEncoderLayer(8, 2, 16, dropout=0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2)
    lstm, conv = nn.LSTM(8, 4, batch_first=True, bidirectional=True), nn.Conv1d(8, 4, 3, padding=1)
    return {
        "transformer": (encoder, lambda v, mask: encoder(v, src_key_padding_mask=~mask), True),
        "lstm": (lstm, lambda v, mask: lstm(v)[0], False),
        "convolution": (conv, lambda v, mask: conv(v.mT).mT, True),
    }


@pytest.mark.filterwarnings("ignore:.*nested tensors")
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", ["transformer", "lstm", "convolution"])
def test_torchs_layers_see_each_sequence_as_alone(name, training):
    (model, function, pad), x = models()[name], vectors([3, 150, 0, 3, 1, 40])
    model.train(training)
    with torch.set_grad_enabled(training):
        found = x.map_sequences("doc", function, pad=pad).as_tensor()
        rows = [row[None] for row in x.unbind("doc") if len(row)]
        expected = torch.cat([function(row, row[..., 0] == row[..., 0])[0] for row in rows])
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-5)
    if training:
        grads = [torch.autograd.grad(y[:, 0].sum(), model.parameters()) for y in (found, expected)]
        torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-3)


def test_a_batch_without_leaves_gives_each_weight_a_gradient_of_zero():
    layer = nn.Linear(8, 3)
    y = vectors([0, 0]).map_sequences(
        "doc", lambda v, mask: layer(v / v.norm(dim=-1, keepdim=True))
    )
    y.sum().backward()
    assert y.shape == (0, 3) and layer.weight.grad.tolist() == [[0] * 8] * 3


def test_tuples_dicts_and_edits_in_place():
    pair = namedtuple("pair", "same more")
    x = F([[1.0, -2.0], [3.0]], full_names=NAMES).requires_grad_()
    result = x.map_sequences(
        "doc", lambda v, mask: {"a": pair(v.relu_(), [v + 1]), "b": None}, groups=2
    )
    assert result["a"].same.to_nested_lists() == [[1, 0], [3]] and result["b"] is None
    assert result["a"].more[0].to_nested_lists() == [[2, 1], [4]]
    assert x.to_nested_lists() == [[1, -2], [3]]
    assert torch.autograd.grad(result["a"].same.sum(), x)[0].tolist() == [[1, 0], [1, 0]]


def test_the_result_is_a_copy():
    weight = torch.ones(2, 2)
    F([[1, 2], [3, 4]]).map_sequences(0, lambda values, mask: weight).add_(1)
    assert weight.tolist() == [[1, 1], [1, 1]]


def test_vmap():
    x = F([[1.0, 2.0], [3.0]], (1,))

    def sums(values):
        return x.with_data(values).map_sequences(0, lambda v, mask: v.cumsum(1)).as_tensor()

    assert torch.vmap(sums)(torch.ones(2, 3)).tolist() == [[1, 2, 1]] * 2


def test_others_may_lack_a_dim_between():
    x = F([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
    other = F([[10, 20, 30], [40]], full_names=NAMES)
    result = x.map_sequences("sent", lambda values, more, mask: values + more, other)
    assert result.to_nested_lists() == [[[11], [22, 33]], [[44]]]


def test_autocast_and_checkpointing():
    (model, function, _), x = models()["transformer"], vectors([3, 150, 0, 9]).requires_grad_()

    def gradients(run):
        with torch.autocast("cpu", torch.bfloat16):
            y = run(x)
        return y.as_tensor(), torch.autograd.grad(y[:, 0].sum(), [x, *model.parameters()])

    def plain(x):
        return x.map_sequences("doc", function)

    def inside(x):
        return x.map_sequences(
            "doc", lambda *args: checkpoint(function, *args, use_reentrant=False)
        )

    expected = gradients(plain)
    torch.testing.assert_close(expected[0].float(), plain(x).as_tensor(), rtol=0.1, atol=0.1)
    torch.testing.assert_close(gradients(inside), expected)
    torch.testing.assert_close(
        gradients(lambda x: checkpoint(plain, x, use_reentrant=False)), expected
    )


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled(fullgraph):
    torch.compiler.reset()
    layer, counter = nn.Linear(8, 3), CompileCounterWithBackend("aot_eager")

    def model(x):
        def mix(values, total, mask):
            return layer(values + total[:, None]).cumsum(1) / mask.sum(1)[:, None, None]

        y = (x * 2).map_sequences("doc", mix, x.pool("doc"))
        return y.reduce_sequences("doc", lambda v, mask: (v * mask[..., None]).sum(1) + 1) * 2

    compiled = torch.compile(model, fullgraph=fullgraph, backend=counter)

    def check(lengths):
        outputs = [run(vectors(lengths)).as_tensor() for run in (compiled, model)]
        torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
        grads = [torch.autograd.grad(y.sum(), layer.weight) for y in outputs]
        torch.testing.assert_close(*grads, rtol=1e-3, atol=1e-3)

    for more in range(4):
        check([3, 0, 200 + more, 7] + [4] * more)
    graphs = counter.frame_count
    for more in range(4, 9):
        check([3, 0, 200 + more, 7] + [4] * more)
    assert counter.frame_count == graphs and (graphs == 1 if fullgraph else graphs > 1)
    check([0, 0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda x: x.map_sequences(0, lambda v, m: v.sum(1)),
            "must start with .* reduce_sequences",
        ),
        (lambda x: x.reduce_sequences(0, lambda v, m: v.sum()), r"must start with \(2,\)"),
        (lambda x: x.reduce_sequences(0, lambda v, m: v, groups=2), "must not depend on the group"),
        (lambda x: x.map_sequences(0, lambda v, m: {"n": 3}), r"result\['n'\] is a int"),
        (lambda x: x.map_sequences(0, lambda v, m: (v,) * v.shape[1], groups=2), "same parts"),
        (lambda x: x.map_sequences(0, max, x.as_tensor()), "must be a FoldedTensor"),
        (lambda x: x.map_sequences(0, max, x.flip("doc")), "lengths of 'word' differ"),
        (lambda x: x.map_sequences("word", max, x.pool("doc")), "align_as repeats"),
        (lambda x: x.map_sequences(0, max, groups=0), "groups must be from 1"),
        (lambda x: x.map_sequences(0, max, groups="all"), "groups must be a number"),
        (lambda x: x.map_sequences(0, max, groups=1, pad=False), "each of the 2 lengths"),
        (lambda x: x.map_sequences(0, max, groups=2**60), "64 bits"),
    ],
)
def test_wrong_calls(call, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        call(F([[1, 2], [3]], full_names=NAMES))
