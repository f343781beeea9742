import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils.checkpoint import checkpoint

from foldedtensor import FoldedTensor, attention
from foldedtensor import as_folded_tensor as F

from . import reference as ref

NAMES = ("doc", "word")


def draw(lengths, *features, dtype=torch.float64):
    values = torch.randn(sum(lengths), *features, dtype=torch.float64).to(dtype)
    return FoldedTensor(values, [[len(lengths)], lengths], (1,), NAMES).requires_grad_()


def by_hand(query, key, value, causal=False):
    rows = []
    for q, k, v in zip(*[x.double().unbind("doc") for x in (query, key, value)], strict=True):
        k, v = [x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in (k, v)]
        scores = torch.einsum("qhw,khw->hqk", q, k) / q.shape[2] ** 0.5
        if causal:
            scores = scores + torch.full(scores.shape[1:], -torch.inf).triu(1)
        rows.append(torch.einsum("hqk,khw->qhw", scores.softmax(-1), v))
    return torch.cat(rows)


def assert_right(inputs, tolerance, run=attention, **options):
    found = run(*inputs, "doc", **options).as_tensor()
    assert found.dtype == inputs[0].dtype
    expected = by_hand(*inputs, **options)
    grad = torch.randn(found.shape)
    pairs = [[y, *torch.autograd.grad((y * grad).sum(), inputs)] for y in (found, expected)]
    torch.testing.assert_close(*pairs, rtol=tolerance, atol=tolerance, check_dtype=False)


@given(case=ref.cases(), causal=st.booleans(), data=st.data())
def test_it_matches_plain_python(backend, case, causal, data):
    dim, x, expected = data.draw(st.integers(0, case.depth - 1)), case.tensor()[..., None], []
    for item in ref.items(case.nested, dim):
        row = ref.items([item], case.depth - 1 - dim)
        for at, query in enumerate(row):
            seen = row[: at + 1] if causal else row
            weights = [math.exp(0.3 * query * key) for key in seen]
            expected.append(
                sum(w * (v + 1) for w, v in zip(weights, seen, strict=True)) / sum(weights)
            )
    result = attention(x, x.refold(-1), x + 1, dim, causal=causal, scale=0.3)
    assert result.lengths is x.lengths
    assert result.refold(-1)[:, 0].tolist() == pytest.approx(expected)


@given(
    lengths=st.lists(
        st.tuples(*[st.sampled_from([0, 1, 2, 7, 17, 64, 65, 140])] * 2), min_size=1, max_size=3
    ),
    heads=st.sampled_from([(1, 1), (3, 3), (4, 2), (2, 1)]),
    widths=st.tuples(*[st.sampled_from([1, 5, 16, 24, 72])] * 2),
    causal=st.booleans(),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_the_kernel_on_each_instruction_set(vectors, lengths, heads, widths, causal, dtype):
    torch.manual_seed(0)
    queries, keys = zip(*lengths, strict=True)
    keys = queries if causal else keys
    shapes = (
        (queries, heads[0], widths[0]),
        (keys, heads[1], widths[0]),
        (keys, heads[1], widths[1]),
    )
    inputs = [draw(*shape, dtype=dtype) for shape in shapes]
    assert_right(inputs, 1e-4 if dtype is torch.float32 else 1e-10, causal=causal)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_other_lengths_fewer_heads_and_narrow_floats(backend, dtype):
    torch.manual_seed(0)
    queries, keys = [3, 0, 90, 2, 1], [70, 4, 2, 0, 1]
    inputs = (
        draw(queries, 4, 8, dtype=dtype),
        draw(keys, 2, 8, dtype=dtype),
        draw(keys, 2, 6, dtype=dtype),
    )
    assert_right(inputs, 20 * torch.finfo(dtype).eps + 1e-5)


def test_long_sequences_with_wide_heads():
    assert_right([draw([1100, 3], 1, 256, dtype=torch.float32) for _ in range(3)], 1e-4)


def test_views_of_one_projection_and_large_scores():
    torch.manual_seed(0)
    assert_right((draw([5, 70], 3, 2, 16) * 30).unbind(1), 1e-8)


def test_threads_change_no_bit(set_threads):
    inputs, results = [draw([150, 3, 77, 0, 20], 4, 16, dtype=torch.float32) for _ in range(3)], []
    for threads in (1, 3):
        set_threads(threads)
        torch.manual_seed(0)
        y = attention(*inputs, "doc", dropout_p=0.2).as_tensor()
        results.append([y, *torch.autograd.grad(y.square().sum(), inputs)])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_second_derivatives():
    q, k, v = draw([3, 0, 2], 2, 3), draw([1, 2, 4], 1, 3), draw([1, 2, 4], 1, 2)
    ref.check_gradients(lambda *inputs: attention(*inputs, "doc"), q, k, v)
    ref.check_gradients(lambda x: attention(x, x, x, "doc", causal=True), q)


def test_dropout(backend):
    torch.manual_seed(0)
    zeros = draw([100, 100], 2, 1) * 0
    eye = zeros.with_data(torch.eye(100).double().repeat(2, 1)[:, None].expand(-1, 2, -1))
    weights = attention(zeros, zeros, eye, "doc", dropout_p=0.2).as_tensor()
    kept = (weights > 0).double()
    torch.testing.assert_close(weights, kept / 80)
    assert kept.mean().item() == pytest.approx(0.8, abs=0.01)
    # Queries, heads and keys each draw their own.
    for axis in range(3):
        assert (kept * kept.roll(1, axis)).mean().item() == pytest.approx(0.64, abs=0.015)
    assert not attention(zeros, zeros, eye, "doc", dropout_p=1.0).any()

    def seeded(*inputs):
        torch.manual_seed(0)
        return attention(*inputs, "doc", dropout_p=0.3, causal=True)

    inputs = [draw([70, 3], 2, 2) for _ in range(3)]
    assert torch.autograd.gradcheck(seeded, inputs, fast_mode=True)


def test_autocast_and_checkpointing():
    x = draw([9, 2, 0, 30], 2, 8, dtype=torch.float32)

    def layer(x):
        return attention(x, x.bfloat16(), x, "doc", dropout_p=0.3)

    results = []
    for run in (layer, lambda x: checkpoint(layer, x, use_reentrant=False)):
        torch.manual_seed(0)
        with torch.autocast("cpu", torch.bfloat16):
            y = run(x).as_tensor()
        results.append([y, *torch.autograd.grad(y.square().sum(), x)])
    assert y.dtype is torch.bfloat16
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_nan_stays_in_its_sequence(backend):
    x = F([[[1.0], [math.nan]], [[2.0]]], full_names=NAMES)
    assert attention(x, x, x, "doc").refold(-1)[:, 0].isnan().tolist() == [True, True, False]


def test_what_is_kept_for_the_backward_follows_the_leaves(backend):
    x, sizes = draw([1000] + [2] * 500, 1, 8, dtype=torch.float32), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda t: sizes.append(t.numel()) or t, lambda t: t
    ):
        attention(x, x, x, "doc")
    assert 0 < sum(sizes) < 10 * x.numel()


@pytest.mark.slow
@pytest.mark.parametrize("fullgraph", [False, True])
def test_compiled(fullgraph):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")

    def layer(q, k, v, dim):
        return attention(q + 0, k, v, dim) * 1

    compiled = torch.compile(layer, fullgraph=fullgraph, backend=counter)
    for more in range(5):
        queries, keys = [3, 0, 9 + more, 2] + [4] * more, [5, 2, 12 + more, 0] + [3] * more
        assert_right([draw(queries, 4, 8), draw(keys, 2, 8), draw(keys, 2, 8)], 1e-9, compiled)
    assert 1 <= counter.frame_count <= 3


X = F([torch.ones(2, 4, 8), torch.ones(1, 4, 8)], full_names=NAMES)


@pytest.mark.parametrize(
    ("inputs", "options", "message"),
    [
        ((X, X, X.as_tensor()), {}, "value is a Tensor"),
        ((X, X, X.flip("doc")), {}, "keys and the values have different lengths"),
        ((X[{"doc": slice(1)}], X, X), {}, "different items of 'doc'"),
        ((X.flip("doc"), X, X), {"causal": True}, "as many keys as queries"),
        ((X[:, :, 0], X, X), {}, "must all be"),
        ((X[..., :4], X, X), {}, "one width"),
        ((X, X[:, :, :3], X[:, :, :3]), {}, "divides the query's"),
        ((X, X, X[..., :0]), {}, "cannot be empty"),
        ((X, X, X.double()), {}, "one dtype"),
        ((X.long(),) * 3, {}, "needs floats"),
        ((X, X, X.to("meta")), {}, "one device"),
        ((X, X, X), {"scale": torch.ones(())}, "must be a number"),
        ((X, X, X), {"dropout_p": 1.5}, "from 0 to 1"),
    ],
)
def test_wrong_calls(inputs, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        attention(*inputs, "doc", **options)
