"""The C++ kernels against the torch path, at sizes that reach every tile and thread."""

import multiprocessing

import pytest
import torch
from hypothesis import given

from foldedtensor import as_folded_tensor as F
from foldedtensor import cat, kernels
from foldedtensor.ops.pool import MODES

from . import reference as ref

FLOATS = [torch.float32, torch.float64, torch.bfloat16, torch.float16]
NAMED = ["var", "std", "logsumexp", "softmax", "log_softmax", "cumsum", "argmax", "any", "all"]
OPERATIONS = {
    "to flat": lambda x, spans: x.refold(2),
    "to padded": lambda x, spans: x.refold(0, 2, pad_value=3, padding_side="right"),
    "scores": lambda x, spans: x.pool(0, scores=x[..., 0]),
    "span scores": lambda x, spans: x.pool_spans(spans, over=2, absolute=True, scores=x[..., 0]),
    "broadcast": lambda x, spans: x.pool(1, "first").align_as(x),
    **{f"named {n}": lambda x, spans, n=n: getattr(x, n)("word") for n in NAMED},
    **{f"doc {n}": lambda x, spans, n=n: getattr(x, n)(("sent", "word")) for n in NAMED},
    **{mode: lambda x, spans, mode=mode: x.pool(1, mode) for mode in MODES},
    **{f"doc {mode}": lambda x, spans, mode=mode: x.pool(0, mode) for mode in MODES},
    **{
        f"span {m}": lambda x, spans, m=m: x.pool_spans(spans, over=2, absolute=True, mode=m)
        for m in MODES
    },
}


def make(width, dtype, data_dims):
    generator = torch.Generator().manual_seed(width)
    words = torch.randint(0, 400 if width == 1 else 40, (120,), generator=generator)
    words[::7] = words[-9:] = 0
    count = int(words.sum())
    values = torch.randint(-8, 9, (count, width), generator=generator).to(dtype)
    x = F(values, (2,), ("doc", "sent", "word"), lengths=[[4], [50, 0, 1, 69], words])
    begins = torch.randint(0, count - 300, (60,), generator=generator)
    sizes = torch.randint(0, 300, (60,), generator=generator)
    return x.refold(data_dims, padding_side="left"), torch.stack([begins, begins + sizes], 1)


def outcomes(x, spans):
    results = {}
    for name, operation in OPERATIONS.items():
        leaf = x.detach().requires_grad_(x.is_floating_point())
        y = operation(leaf, spans)
        results[name] = y.detach().as_subclass(torch.Tensor)
        if y.requires_grad and y is not leaf:
            grad = (torch.arange(y.numel()).view(y.shape) % 5).to(y.dtype)
            (results[f"gradient of {name}"],) = torch.autograd.grad(y, leaf, grad)
    return results


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int64, torch.int32, torch.int16], ids=str)
@pytest.mark.parametrize(("width", "data_dims"), [(1, (2,)), (3, (0, 1, 2)), (149, (1, 2))])
def test_the_backends_agree(vectors, set_threads, monkeypatch, dtype, width, data_dims):
    other = "traced" if vectors == "DEFAULT" else "device"
    set_threads(2)
    x, spans = make(width, dtype, data_dims)
    expected = outcomes(x, spans)
    monkeypatch.setattr(kernels, "ON_CPU", getattr(kernels, other))
    found = outcomes(x, spans)
    tolerance = {2: 4e-2, 4: 1e-3, 8: 1e-9}[dtype.itemsize] if dtype in FLOATS else 1e-4
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=10 * tolerance)


@pytest.mark.parametrize("width", [1, 149])
def test_the_thread_count_changes_no_bit(set_threads, width):
    x, spans = make(width, torch.float32, (1, 2))
    x = x / 7
    set_threads(1)
    expected = outcomes(x, spans)
    set_threads(3)
    found = outcomes(x, spans)
    # These two go through torch's own parallel sums.
    for name in ("gradient of scores", "gradient of span scores"):
        torch.testing.assert_close(found.pop(name), expected.pop(name), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_kernels_run_in_a_child_forked_after_threads_were_used(set_threads):
    set_threads(2)
    x, _ = make(149, torch.float32, (2,))
    expected = x.pool(0).tolist()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(x.pool(0).tolist()), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected
    child.join()


def test_a_tensor_whose_storage_was_freed_is_refused():
    x = F(torch.ones(3), lengths=[[1], [3]], data_dims=(1,))
    x.untyped_storage().resize_(0)
    with pytest.raises((ValueError, RuntimeError), match="storage"):
        x.pool(0)


STRIDED = {
    "time-major": lambda x: x.transpose(0, -2).contiguous().transpose(0, -2),
    "some features": lambda x: torch.cat([x, -x, x[..., :3]], -1)[..., : x.shape[-1]],
    "expanded": lambda x: x[:1].expand(x.shape),
    "overlapping": lambda x: x.as_strided(x.shape, [1] * x.ndim),
}


@pytest.mark.parametrize("kind", STRIDED)
@given(ref.cases(least_depth=2))
def test_strided_rows_are_read_where_they_lie(kind, case):
    like = case.tensor()
    data = torch.randn(*like.shape, 21, generator=torch.Generator().manual_seed(0))
    strided = like.with_data(STRIDED[kind](data))
    for operation in (
        lambda x: x.refold(-1, pad_value=1),
        lambda x: x.refold(0, -1, pad_value=1),
        lambda x: x.pool(0),
        lambda x: x.pool(-2, "max"),
        lambda x: x.flip(case.names[-1]),
        lambda x: cat([x, x], case.names[1]),
    ):
        assert torch.equal(operation(strided), operation(strided.contiguous()))
