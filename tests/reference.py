"""Plain Python over nested lists, and strategies that draw them."""

from typing import NamedTuple

import pytest
import torch
from hypothesis import strategies as st

from foldedtensor import as_folded_tensor

NAMES = ("doc", "sent", "word", "piece")
SMALL = st.integers(-4, 4)


def items(nested, dim):
    """All the items of a dim, in order."""
    for _ in range(dim):
        nested = [item for parent in nested for item in parent]
    return nested


def lengths_of(nested, depth):
    return [[len(parent) for parent in items([nested], dim)] for dim in range(depth)]


def map_items(function, nested, dim):
    return [map_items(function, x, dim - 1) if dim else function(x) for x in nested]


def map_parents(function, nested, dim):
    """Applies a function to each list of the items of a dim."""
    return map_items(function, [nested], dim)[0]


def regroup(nested, data_dims):
    """Flattens each dim that is not kept into the next one."""
    rows = items(nested, data_dims[0])
    inner = [dim - data_dims[0] - 1 for dim in data_dims[1:]]
    return [regroup(row, inner) for row in rows] if inner else rows


def shape_of(nested, data_dims):
    rows = regroup(nested, data_dims)
    return tuple(max(found, default=0) for found in lengths_of(rows, len(data_dims)))


def padded(nested, data_dims, pad=0, side="right", shape=None):
    def fill(rows, shape):
        if len(shape) > 1:
            rows, blank = [fill(row, shape[1:]) for row in rows], fill([], shape[1:])
        else:
            blank = pad
        gap = [blank] * (shape[0] - len(rows))
        return gap + rows if side == "left" else rows + gap

    return fill(regroup(nested, data_dims), shape or shape_of(nested, data_dims))


def reduce(values, mode):
    if not values:
        return 0
    return {
        "sum": sum,
        "mean": lambda v: sum(v) / len(v),
        "max": max,
        "min": min,
        "first": lambda v: v[0],
        "last": lambda v: v[-1],
    }[mode](values)


def nested_lists(depth, leaves=SMALL, most=3):
    for _ in range(depth):
        leaves = st.lists(leaves, max_size=most)
    return leaves


def data_dims_of(depth):
    outer = st.sets(st.sampled_from(range(depth))) if depth else st.just(set())
    return outer.map(lambda dims: tuple(sorted(dims | {depth - 1})))


class Case(NamedTuple):
    nested: list
    depth: int
    data_dims: tuple
    side: str

    @property
    def names(self):
        return NAMES[: self.depth]

    def tensor(self, dtype=torch.float64, pad=None):
        """By default the padding holds a value that would show in any result."""
        if pad is None:
            pad = float("nan") if dtype.is_floating_point else 99
        x = as_folded_tensor(self.nested, full_names=self.names, dtype=dtype)
        return x.refold(self.data_dims, padding_side=self.side, pad_value=pad)

    def differentiable(self):
        """A function from distinct values, in the tensor's shape, to the tensor; and those."""
        x = self.tensor()
        values = torch.randperm(x.numel(), generator=torch.Generator().manual_seed(0))
        return x.with_data, (values.double().view(x.shape) / 7).requires_grad_()


@st.composite
def cases(draw, least_depth=1, leaves=SMALL):
    depth = draw(st.integers(least_depth, 4))
    side = draw(st.sampled_from(["left", "right"]))
    return Case(draw(nested_lists(depth, leaves)), depth, draw(data_dims_of(depth)), side)


def assert_nested_close(tensor, expected):
    if not isinstance(expected, list):
        assert type(tensor) is torch.Tensor and tensor.item() == pytest.approx(expected, abs=1e-5)
        return
    depth = len(tensor.lengths)
    found = tensor.to_nested_lists()
    assert lengths_of(found, depth) == lengths_of(expected, depth)
    torch.testing.assert_close(
        torch.tensor(items(found, depth - 1), dtype=torch.float64),
        torch.tensor(items(expected, depth - 1), dtype=torch.float64),
        rtol=1e-5,
        atol=1e-5,
    )


def check_gradients(function, *inputs):
    """First and second derivatives, against finite differences."""
    if all(x.numel() for x in inputs) and function(*inputs).numel():
        assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)
    else:
        for grad in torch.autograd.grad(function(*inputs).sum(), inputs, materialize_grads=True):
            assert not grad.any()
