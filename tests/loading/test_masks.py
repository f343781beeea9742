import re

import numpy as np
import pytest
import torch
from hypothesis import given

from foldedtensor import as_folded_tensor as F

from .. import reference as ref


def without_empty_ends(rows, depth, side):
    """Inside a sample, a mask cannot tell an empty item on the padded side from padding."""
    if depth == 1:
        return rows
    rows = [without_empty_ends(row, depth - 1, side) for row in rows]
    while rows and not rows[0 if side == "left" else -1]:
        rows.pop(0 if side == "left" else -1)
    return rows


@given(ref.cases(least_depth=2))
def test_a_mask_gives_the_lengths(case):
    nested = [without_empty_ends(sample, case.depth - 1, case.side) for sample in case.nested]
    x = F(nested, full_names=case.names).refold(padding_side=case.side, pad_to_multiple_of=2)
    y = F(x.as_tensor(), full_names=case.names, mask=x.mask.long())
    assert torch.equal(y.mask, x.mask) and y.data_ptr() == x.data_ptr()
    assert y.refold(-1).tolist() == ref.items(nested, case.depth - 1)
    # Where no row has padding, the empty items may have been on either side.
    if (x.mask.any(-1) != x.mask.all(-1)).any() or case.depth == 2:
        assert y.to_nested_lists() == nested


def test_features_gradients_and_plain_data():
    hidden = torch.ones(2, 3, 4, requires_grad=True)
    x = F(hidden, full_names=("doc", "token"), mask=[[0, 1, 1], [0, 0, 1]])
    assert x.padding_side == "left" and x.lengths == [[2], [2, 1]]
    x.pool("doc", "sum").sum().backward()
    assert hidden.grad[..., 0].tolist() == [[0, 1, 1], [0, 0, 1]]
    assert F([[5, 6], [7, 0]], mask=np.array([[1, 1], [1, 0]])).to_nested_lists() == [[5, 6], [7]]
    assert F(torch.arange(3), mask=[False, True, True]).to_nested_lists() == [1, 2]
    assert F(torch.ones(2, 2, 1), mask=[[[0], [1]], [[1], [1]]]).lengths == [[2], [1, 2], [1] * 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": [[1, 1, 1], [1, 0, 1]]}, "mask[1] has a hole"),
        ({"mask": [[1, 1, 0], [0, 1, 1]]}, "mask[1] is padded on the left, but mask[0] on the"),
        ({"mask": [[1, 1, 2], [1, 0, 0]]}, "but holds 2"),
        ({"mask": [[0, 0, -np.inf]] * 2}, "but holds -inf"),
        ({"mask": [[1, 1], [1, 0]]}, "has the shape (2, 2)"),
        ({"mask": [[1] * 3] * 2, "lengths": [[2], [3, 3]]}, "not both"),
        ({"mask": [[1] * 3] * 2, "data_dims": (1,)}, "call refold()"),
        ({"mask": [[1] * 3] * 2, "full_names": ("a", "b", "c")}, "but there are 2"),
    ],
)
def test_wrong_masks(options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        F(torch.ones(2, 3), **options)
