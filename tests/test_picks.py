"""The C++ that picks and sorts leaves, on rows that are longer than the property tests draw."""

import random

import pytest
import torch

from foldedtensor import as_folded_tensor as F
from foldedtensor import cat

SW = ("s", "w")


def long_rows(features, dtype, data_dims):
    rng = random.Random(0)
    lengths = [1, 63, 64, 65, 1, 700, *(rng.randrange(1, 40) for _ in range(300))]
    generator = torch.Generator().manual_seed(0)
    leaves = torch.randint(-9, 9, (sum(lengths), *features), generator=generator).to(dtype)
    x = F(leaves, ("w",), SW, lengths=[[len(lengths)], lengths])
    return x.refold(data_dims, padding_side="left")


def every_third(rows):
    return [row[torch.arange(len(row)) % 3 != 1] for row in rows]


def filtered(x):
    return x.filter(F([[at % 3 != 1 for at in range(n)] for n in x.lengths["w"]]))


def windows_of(row):
    return [row[at : at + 8] for at in range(0, max(len(row) - 3, 1), 5)]


PICKS = {
    "filter": (filtered, every_third),
    "flip": (lambda x: x.flip("w"), lambda rows: [row.flip(0) for row in rows]),
    "flip rows": (lambda x: x.flip("s"), lambda rows: rows[::-1]),
    "stride": (lambda x: x[{"w": slice(1, None, 3)}], lambda rows: [row[1::3] for row in rows]),
    "repeats": (
        lambda x: x.index_select("w", [0, -1, 0]),
        lambda rows: [row[[0, -1, 0]] for row in rows],
    ),
    "cat": (lambda x: cat([x, -x], "w"), lambda rows: [torch.cat([row, -row]) for row in rows]),
    "windows": (
        lambda x: x.windows("s", size=8, step=5).inputs,
        lambda rows: [window for row in rows for window in windows_of(row)],
    ),
}


@pytest.mark.parametrize("name", PICKS)
@pytest.mark.parametrize(
    ("features", "dtype", "data_dims"),
    [
        ((), torch.float32, SW),
        ((3,), torch.complex64, ("w",)),
        ((5,), torch.bfloat16, SW),
        ((200,), torch.float64, ("w",)),
    ],
)
def test_picks_and_their_gradients(name, features, dtype, data_dims, set_threads):
    ours, by_rows = PICKS[name]
    x = long_rows(features, dtype, data_dims).requires_grad_()
    rows = by_rows(x.unbind("s"))
    expected = torch.cat(rows)
    grad = expected.detach().flip(0)
    for threads in (1, 3):
        set_threads(threads)
        found = ours(x)
        assert found.lengths[-1] == [len(row) for row in rows]
        leaves = found.refold(-1).as_tensor()
        assert torch.equal(leaves, expected)
        assert torch.equal(
            *torch.autograd.grad(leaves, x, grad),
            *torch.autograd.grad(expected, x, grad, retain_graph=True),
        )


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16, torch.int64])
def test_sorting_agrees_with_torch(dtype, descending, vectors, set_threads):
    set_threads(2)
    x = long_rows((3,), dtype, ("w",))
    limits = torch.iinfo(dtype) if dtype is torch.int64 else torch.finfo(dtype)
    special = [-0.0, torch.nan, -torch.nan, torch.inf, -torch.inf] * dtype.is_floating_point
    for at, value in enumerate([limits.min, limits.max, *special]):
        x[at::17] = value
    expected = [row.sort(dim=0, descending=descending, stable=True) for row in x.unbind("s")]
    values, indices = x.sort("w", descending)
    assert torch.equal(indices, torch.cat([row.indices for row in expected]))
    assert torch.equal(
        values.nan_to_num(), torch.cat([row.values for row in expected]).nan_to_num()
    )
