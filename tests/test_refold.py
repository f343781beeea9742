import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import as_folded_tensor as F

from . import reference as ref

N = ("s", "l", "w")


@pytest.fixture
def x():
    return F([[1.0, 2.0, 3.0], [4.0]], full_names=("s", "w"))


@given(case=ref.cases(), data=st.data())
def test_any_layout_to_any_other(backend, case, data):
    dims = data.draw(ref.data_dims_of(case.depth))
    side = data.draw(st.sampled_from(["left", "right"]))
    multiple = data.draw(st.integers(1, 3))
    y = case.tensor().refold(dims, pad_value=-9, padding_side=side, pad_to_multiple_of=multiple)
    first, *others = ref.shape_of(case.nested, dims)
    shape = (first, *[n + -n % multiple for n in others])
    assert y.shape == shape
    assert y.tolist() == ref.padded(case.nested, dims, -9, side, shape)
    assert y.to_nested_lists() == case.nested


@given(case=ref.cases(), data=st.data())
def test_gradients(backend, case, data):
    dims = data.draw(ref.data_dims_of(case.depth))
    fold, values = case.differentiable()
    ref.check_gradients(lambda t: fold(t).refold(dims, pad_value=1) ** 2, values)


def test_empty_documents_keep_their_rows():
    assert F([[[1]], [], [[2]]], full_names=N).refold("s", "w").tolist() == [[1], [0], [2]]
    assert F([[], [[1], [2]]], full_names=N).refold("s", "w").tolist() == [[0, 0], [1, 2]]
    x = F([[[1.0]], []], full_names=N).requires_grad_()
    x.refold("w").sum().backward()
    assert x.grad.tolist() == [[[1.0]], [[0.0]]]


def test_nothing_to_change_and_no_padding_returns_self(x):
    for y in (x.refold("w"), x[{"w": slice(1)}]):
        assert y.refold(y.data_dims) is y and y.refold(padding_side="right") is y
    assert (x + 1).refold("s", "w", pad_value=0).tolist() == [[2, 3, 4], [5, 0, 0]]


def test_pad_to(backend, x):
    fixed = x.refold(pad_to={"s": 3, "w": 4})
    assert fixed.tolist() == [[1, 2, 3, 0], [4, 0, 0, 0], [0, 0, 0, 0]]
    assert fixed.refold("s", "w").lengths is fixed.lengths
    assert fixed.refold("w").refold("s", "w").shape == (2, 3)
    assert x.refold("w", pad_to={"w": 5}).pool("s", "sum").tolist() == [6, 4]
    with pytest.raises(ValueError, match="'w' a width of 2, but its longest row has 3"):
        x.refold(pad_to={"w": 2})
    with pytest.raises(ValueError, match="has no axis"):
        x.refold("w", pad_to={"s": 2})


def test_padding_belongs_to_the_tensor():
    labels = F([[1, 2], [3]], pad_value=-100).refold(padding_side="left").refold(1)
    for copy in (labels, labels.clone(), labels.float(), labels.to(torch.int8), labels.detach()):
        assert copy.refold(0, 1).tolist() == [[1, 2], [-100, 3]]
    assert (labels * 1.0).refold(0, 1).tolist() == [[1, 2], [0, 3]]
    with pytest.raises(ValueError, match="pad_value is -100, which uint8 cannot hold"):
        labels.byte().refold(0, 1)


@pytest.mark.parametrize("dims", ["s", 7, [], ("w", "s"), ("w", "w"), "nope"])
def test_wrong_dims(x, dims):
    with pytest.raises(ValueError):
        x.refold(dims)


@pytest.mark.parametrize(
    "options",
    [{"padding_side": "up"}, {"pad_to_multiple_of": 0}, {"pad_to": {"w": -1}}, {"pad_value": 1j}],
)
def test_wrong_options(x, options):
    with pytest.raises(ValueError):
        x.refold(**options)


def test_sizes_that_overflow_are_refused(x):
    with pytest.raises(MemoryError):
        x.refold(pad_to={"s": 2**40, "w": 2**40})


def test_unusual_tensors(backend, x):
    strided = x.with_data(torch.arange(12.0).view(2, 3, 2).permute(2, 1, 0))
    assert strided.refold("w").tolist() == [[0, 6], [2, 8], [4, 10], [1, 7]]
    assert x.with_data(torch.ones(2, 3, 0)).refold("w").refold(0, 1).shape == (2, 3, 0)
    assert (x * 1j).conj().refold("w").tolist() == [-1j, -2j, -3j, -4j]
    assert (x > 1).refold(pad_value=True).tolist() == [[False, True, True], [True, True, True]]


def test_results_can_be_changed_in_place(backend, x):
    x = (x - 2).detach().requires_grad_()
    x.refold("w").relu_().sum().backward()
    assert x.grad.tolist() == [[0, 0, 1], [1, 0, 0]]
