import copy

import pytest
import torch
from torch.autograd import forward_ad
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from foldedtensor import Batch, FoldedTensor, sort_batch_by_length
from foldedtensor import as_folded_tensor as F

MEAN_GRADIENT = [[1 / 4, 1 / 4, 1 / 4, 1 / 4], [1, 0, 0, 0]]


@pytest.fixture
def x():
    return F([[1.0, 2.0, 3.0, 6.0], [4.0]], full_names=("s", "w"), pad_value=-1)


def test_printing():
    assert repr(F([[1, 2], [3]])) == "FoldedTensor([[1, 2],\n              [3, 0]])"


def test_as_tensor_and_with_data_do_not_copy(x):
    plain = x.as_tensor()
    again = x.with_data(plain)
    assert type(plain) is torch.Tensor and again.lengths is x.lengths
    assert plain.data_ptr() == again.data_ptr() == x.data_ptr()
    with pytest.raises(ValueError, match=r"must start with \(2, 4\)"):
        x.with_data(torch.zeros(2, 5))


def test_it_is_the_leaf_of_the_graph(x):
    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, tensor: 2 * tensor)

    x.requires_grad_()
    Double.apply(x).sum().backward()
    assert x.is_leaf and x.grad.unique().tolist() == [2]


def test_the_functions_of_autograd(x):
    x.requires_grad_()
    unused, ones = x.detach().requires_grad_(), torch.ones(2)
    grads = torch.autograd.grad(x.pool("s"), [x, unused], ones, materialize_grads=True)
    assert grads[0].tolist() == MEAN_GRADIENT and not grads[1].any()
    x.pool("s").backward(ones, inputs=[x])
    assert x.grad.tolist() == MEAN_GRADIENT
    assert torch.autograd.gradcheck(lambda t: t.refold("w"), x.detach().double().requires_grad_())


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(x, reentrant):
    x.requires_grad_()
    pooled = checkpoint(lambda t: (t * 1).pool("s").exp().log(), x, use_reentrant=reentrant)
    pooled.backward(torch.ones(2))
    torch.testing.assert_close(x.grad, torch.tensor(MEAN_GRADIENT))


def test_torch_func_and_forward_mode(x):
    def means(t):
        return x.with_data(t).refold("w").pool("s").as_tensor()

    plain = x.as_tensor()
    assert torch.func.grad(lambda t: means(t).sum())(plain).tolist() == MEAN_GRADIENT
    assert torch.vmap(means)(torch.stack([plain, 2 * plain])).tolist() == [[3, 4], [6, 8]]
    with forward_ad.dual_level():
        dual = means(forward_ad.make_dual(plain, plain * 2))
        assert forward_ad.unpack_dual(dual).tangent.tolist() == [6, 8]


def test_training_after_inference_mode(backend, x):
    def loss(t):
        return (t.refold("w").pool("s").sum() + (t.as_tensor() * x.mask).sum()) * 1

    with torch.inference_mode():
        loss(x)
    weight = torch.ones((), requires_grad=True)
    loss(x * weight).backward()
    assert weight.grad == 7 + 16


def test_deepcopy(x):
    x.requires_grad_().sum().backward()
    clone = copy.deepcopy(x)
    assert type(clone) is FoldedTensor and clone.data_ptr() != x.data_ptr()
    assert clone.is_leaf and clone.requires_grad and torch.equal(clone.grad, x.grad)
    assert clone.refold("w").refold("s", "w").tolist() == x.tolist()


def test_moving_keeps_the_layout(x):
    moved = x.to("meta")
    assert moved.lengths is x.lengths and moved.pad_value == -1 and moved.mask.is_meta
    assert F([[1]], device="meta").is_meta
    assert x.to("cpu") is x


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="pinning needs an accelerator")
def test_pin_memory(x):
    pinned = x.pin_memory()
    assert pinned.is_pinned() and pinned.lengths is x.lengths and pinned.pad_value == -1


def test_gradients_that_have_no_dense_values(x):
    x.requires_grad_()
    (first,) = torch.autograd.grad(x.sum("w").abs().sum(), x, create_graph=True)
    (first * first).sum().backward()
    assert not x.grad.any()
    rows = torch.nn.functional.embedding(torch.tensor([4]), x[..., None].refold("w"), sparse=True)
    assert torch.autograd.grad(rows.sum(), x)[0].tolist() == [[0] * 4, [1, 0, 0, 0]]


@pytest.mark.filterwarnings("ignore")
def test_jit_cannot_keep_one_batchs_lengths(x):
    with pytest.raises(RuntimeError, match="use torch"):
        torch.jit.trace(lambda t: x.with_data(t).sum("w"), x.as_tensor())


def test_pinning_keeps_the_layout(x):
    """With torch's copy to pinned memory replaced by a plain one, since that needs a device."""
    copied = []

    class Pinning(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            if func is not torch.ops.aten._pin_memory.default:
                return func(*args, **(kwargs or {}))
            copied.append(args[0].tolist())
            return args[0].clone()

    with Pinning():
        pinned = Batch(x=x).pin_memory()["x"]
    assert type(pinned) is FoldedTensor and pinned.lengths is x.lengths and pinned.pad_value == -1
    assert copied == [x.tolist()]


DIFFERENTIABLE = {
    "softmax": lambda x: x.softmax("w"),
    "var": lambda x: x.var("w"),
    "scores": lambda x: x.pool("s", scores=x),
    "filter": lambda x: x.filter(x > 2),
    "outer index": lambda x: x.index_select("s", [1, 1]),
    "fill": lambda x: x.index_fill("w", [0], 1),
    "by length": lambda x: sort_batch_by_length(x)[0],
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_checkpointing_and_torch_func_give_the_same_gradient(name):
    def loss(x):
        return DIFFERENTIABLE[name](x * 2).refold(-1).square().sum()

    x = F([[1.0, 0.5], [1.5, 2.0, 0.0]], full_names=("s", "w")).requires_grad_()
    (expected,) = torch.autograd.grad(loss(x), x)
    (checkpointed,) = torch.autograd.grad(checkpoint(loss, x, use_reentrant=False), x)
    functional = torch.func.grad(lambda t: loss(x.with_data(t)))(x.detach().as_tensor())
    assert expected.any() and torch.equal(checkpointed, expected)
    torch.testing.assert_close(functional, expected)


def test_a_filled_tensor_is_no_view():
    x = F([[1.0, 2.0], [3.0]], full_names=("s", "w")).requires_grad_()
    assert not x.index_fill("w", [0], 5).detach_().requires_grad
