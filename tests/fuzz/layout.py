"""Lengths, `data_dims` and padding, right or wrong, and all that is computed from a layout."""

import itertools
import math

import numpy as np
import torch

from foldedtensor import FoldedTensorLayout, as_folded_tensor, cat

from .. import reference as ref
from .choices import Choices

FORMS = [
    list,
    tuple,
    lambda lengths: np.array(lengths, np.int64),
    lambda lengths: np.array(lengths[::-1], ">i8")[::-1],
    lambda lengths: np.frombuffer(b"0" + np.array(lengths, np.int64).tobytes(), np.int64, offset=1),
    lambda lengths: torch.tensor(lengths, dtype=torch.int64),
]
# Sizes between these are valid, and only slow.
SMALL, HUGE = 5000, 2**44


def make_lengths(choose):
    lengths, parents = [], 1
    for _ in range(choose.below(4) + 1 if not choose.one_in(16) else choose.below(35)):
        most = 4 if parents < 10 and len(lengths) < 5 else 2
        lengths.append([choose.below(most) for _ in range(parents)])
        parents = sum(lengths[-1])
    while lengths and choose.one_in(4):
        row = choose.among(lengths)
        at, value = (
            choose.below(len(row) + 1),
            choose.among([choose.small, choose.integer, choose.real])(),
        )
        row[at : at + choose.below(2)] = [value] * choose.below(3)
    return lengths


def are_valid(lengths):
    parents = 1
    for row in lengths:
        if len(row) != parents or not all(type(n) is int and n >= 0 for n in row):
            return False
        parents = sum(row)
    return 1 <= len(lengths) <= 32 and parents < 2**63 - 1


def nest(lengths):
    """Leaves that count from 1."""
    items = list(range(1, sum(lengths[-1]) + 1))
    for row in reversed(lengths):
        ends = itertools.accumulate(row)
        items = [items[end - length : end] for length, end in zip(row, ends, strict=True)]
    return items[0]


def shape_of(lengths, data_dims):
    shape = []
    for outer, inner in itertools.pairwise((-1, *data_dims)):
        counts = lengths[outer + 1]
        for row in lengths[outer + 2 : inner + 1]:
            inside = iter(row)
            counts = [sum(itertools.islice(inside, count)) for count in counts]
        shape.append(max(counts, default=0))
    return shape


def check_ranges(choose, x, nested):
    dim, depth = choose.below(len(x.lengths)), len(x.lengths)
    items = ref.items(nested, dim)
    begin, end = (choose.int64() if choose.one_in(8) else choose.below(6) for _ in range(2))
    is_valid = 0 <= begin <= end <= len(items)
    try:
        found = x.lengths.make_indices_ranges(begins=([begin],), ends=([end],), indice_dims=(dim,))
        pooled = x.pool_spans(torch.tensor([[begin, end]]), over=dim, absolute=True, mode="sum")
    except (IndexError, ValueError):
        assert not is_valid
        return
    leaves = ref.items(items[begin:end], depth - 1 - dim)
    assert is_valid and x.as_tensor().flatten()[found[0]].tolist() == leaves
    assert pooled.tolist() == [sum(leaves)]


def check_picks(choose, x, nested):
    x = x.rename(*map(str, range(len(x.lengths))))
    dim = choose.below(len(x.lengths))
    start, stop, step = (
        choose.among([None, choose.below(9) - 4, choose.int64()]) for _ in range(3)
    )
    cut = slice(start, stop, step or None)
    assert x[{str(dim): cut}].to_nested_lists() == ref.map_parents(lambda p: p[cut], nested, dim)
    assert cat([x, x], str(dim)).to_nested_lists() == ref.map_parents(lambda p: p * 2, nested, dim)
    size = choose.among([choose.below(6), abs(choose.int64()) % 2**62]) + 1
    windows = x.windows(dim, size=size + 1, step=size - choose.below(min(size, 6)), prefix=[0])
    assert windows.merge(windows.inputs).to_nested_lists() == nested


def check_huge(layout, shape):
    """With one stored value, a tensor can have any shape whose size torch can count."""
    if math.prod(size or 1 for size in shape) >= 2**63 or math.prod(shape) < HUGE:
        return
    x = as_folded_tensor(torch.zeros((), dtype=torch.uint8).expand(shape), lengths=layout)
    try:
        found = x.mask
    except MemoryError:
        return
    raise AssertionError(f"a mask of shape {found.shape} was made")


def check(choose: Choices):
    lengths = make_lengths(choose)
    depth = len(lengths)
    data_dims = choose.data_dims(depth)
    if choose.one_in(12):
        data_dims = tuple(choose.below(6) for _ in range(choose.below(4)))
    fits = all(type(n) is int and abs(n) < 2**63 for row in lengths for n in row)
    given = [choose.among(FORMS if fits else FORMS[:2])(row) for row in lengths]
    is_valid = are_valid(lengths) and data_dims[-1:] == (depth - 1,)
    is_valid = is_valid and list(data_dims) == sorted(set(data_dims))
    try:
        layout = FoldedTensorLayout(given, data_dims)
    except ValueError:
        assert not is_valid
        return
    shape = shape_of(lengths, data_dims)
    assert is_valid and layout == lengths and list(layout.shape) == shape
    if math.prod(size or 1 for size in shape) > SMALL:
        return check_huge(layout, shape)

    nested, side = nest(lengths), choose.among(["left", "right"])
    x = as_folded_tensor(torch.arange(sum(lengths[-1])) + 1, (depth - 1,), lengths=given)
    multiple, axis = choose.below(3) + 1 if len(shape) < 5 else 1, choose.below(len(shape))
    longest, pad_to = shape[axis], {}
    shape[1:] = [-(-size // multiple) * multiple for size in shape[1:]]
    if choose.one_in(3):
        width = choose.integer() if choose.one_in(4) else choose.small()
        pad_to[data_dims[axis]] = shape[axis] = width
    size = math.prod(size or 1 for size in shape)
    if size > SMALL and math.prod(shape) < HUGE:
        return
    try:
        x = x.refold(data_dims, padding_side=side, pad_to_multiple_of=multiple, pad_to=pad_to)
    except ValueError:
        assert not longest <= shape[axis] < 2**63
        return
    except MemoryError:
        assert size >= HUGE
        return
    padded = ref.padded(nested, data_dims, 0, side, shape)
    assert list(x.shape) == shape and x.tolist() == padded
    assert x.mask.tolist() == ref.map_items(bool, padded, len(shape) - 1)
    assert x.as_tensor().flatten()[x.indexer].tolist() == ref.items(nested, depth - 1)
    other = choose.data_dims(depth)
    if math.prod(size + 2 for size in shape_of(lengths, other)) < SMALL:
        assert x.refold(other, pad_to_multiple_of=1, pad_to={}).tolist() == ref.padded(
            nested, other, 0, side
        )
    dim, mode = choose.below(depth), choose.among(["sum", "max", "min", "first", "last"])
    expected = ref.map_items(
        lambda item: ref.reduce(ref.items([item], depth - 1 - dim), mode), nested, dim
    )
    assert x.pool(dim, mode).to_nested_lists() == expected
    check_ranges(choose, x, nested)
    check_picks(choose, x, nested)
