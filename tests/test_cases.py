"""Inputs that foldedtensor 0.4.0 got wrong, where no test of a module has them already."""

import pytest
import torch

from foldedtensor import FoldedTensor
from foldedtensor import as_folded_tensor as F


@pytest.fixture
def x():
    return F([[1.0, 2.0, 3.0], [4.0]], full_names=("s", "w"))


@pytest.mark.parametrize(
    "relative",
    [
        lambda x: x + 1,
        lambda x: x.detach(),
        lambda x: x.to(torch.float64),
        lambda x: x.with_data(torch.ones(2, 3)),
        lambda x: FoldedTensor(x, x.lengths, x.data_dims, x.full_names, x.indexer, x.mask),
    ],
)
def test_a_mask_that_was_cached_first_is_not_handed_down(x, relative):
    mask, indexer = x.mask, x.indexer
    y = relative(x)
    mask.fill_(False)
    indexer.zero_()
    assert y.mask.tolist() == [[True, True, True], [True, False, False]]
    assert y.indexer.tolist() == [0, 1, 2, 3]


def test_torch_func_grad_takes_a_folded_argument(x):
    # torch.func hands the function a plain tensor, so the layout is put back.
    gradient = torch.func.grad(lambda t: (x.with_data(t).refold("w") ** 2).sum())(x)
    assert gradient.tolist() == [[2, 4, 6], [8, 0, 0]]
