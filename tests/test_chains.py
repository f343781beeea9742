"""Random chains of operations, against plain Python over nested lists."""

import random
from itertools import accumulate

import pytest
import torch

from foldedtensor import as_folded_tensor, cat

from . import reference as ref

STEPS = []


def step(function):
    """`function(rng, x, nested, dim)` gives the new tensor and lists, for a dim of `x`."""
    STEPS.append(function)
    return function


def last(x):
    return len(x.lengths) - 1


@step
def refolds(rng, x, nested, dim):
    dims = [at for at in range(last(x)) if rng.random() < 0.5]
    side, multiple = rng.choice(["left", "right"]), rng.choice([1, 1, 3])
    options = {
        "padding_side": side,
        "pad_to_multiple_of": multiple,
        "pad_value": rng.choice([0, 77]),
    }
    return x.refold(*dims, -1, **options), nested


@step
def computes(rng, x, nested, dim):
    return (x * x + x) % 11 - 5, ref.map_items(lambda v: (v * v + v) % 11 - 5, nested, last(x))


@step
def slices(rng, x, nested, dim):
    cut = slice(rng.choice([None, 1, -2]), rng.choice([None, None, 3]), rng.choice([1, 1, 2, -1]))
    return x[{x.full_names[dim]: cut}], ref.map_parents(lambda row: row[cut], nested, dim)


@step
def filters(rng, x, nested, dim):
    def kept(row):
        return [item for item in row if sum(ref.items([item], last(x) - dim)) % 3]

    return x.filter(x.pool(dim, "sum") % 3 != 0), ref.map_parents(kept, nested, dim)


@step
def joins(rng, x, nested, dim):
    name = x.full_names[dim]
    return cat([x, x.flip(name).refold(-1)], name), ref.map_parents(
        lambda row: row + row[::-1], nested, dim
    )


@step
def pools(rng, x, nested, dim):
    mode, dim = rng.choice(["sum", "max", "min", "first", "last"]), max(dim, last(x) - 1)
    lists = ref.map_items(
        lambda item: ref.reduce(ref.items([item], last(x) - dim), mode), nested, dim
    )
    return x.pool(dim, mode), lists


@step
def aligns(rng, x, nested, dim):
    def centred(item):
        largest = ref.reduce(ref.items([item], last(x) - dim), "max")
        return ref.map_items(lambda v: v - largest, [item], last(x) - dim)[0]

    return x - x.pool(dim, "max").align_as(x), ref.map_items(centred, nested, dim)


@step
def scans(rng, x, nested, dim):
    return x.cumsum(x.full_names[-1]), ref.map_parents(
        lambda row: [*accumulate(row)], nested, last(x)
    )


@step
def sorts(rng, x, nested, dim):
    return x.sort(x.full_names[-1]).values, ref.map_parents(sorted, nested, last(x))


@step
def runs_a_model(rng, x, nested, dim):
    def shifted(item):
        leaves = ref.items([item], last(x) - dim)
        return ref.map_items(lambda v: v + len(leaves), [item], last(x) - dim)[0]

    result = x.map_sequences(
        dim, lambda v, mask: v + mask.sum(1, True), groups=rng.choice([None, 2])
    )
    return result, ref.map_items(shifted, nested, dim)


@step
def goes_through_windows(rng, x, nested, dim):
    windows = x.windows(dim, size=4, step=rng.randint(1, 3), prefix=[9])
    return windows.merge(windows.inputs + 1), ref.map_items(lambda v: v + 1, nested, last(x))


@step
def counts(rng, x, nested, dim):
    name = x.full_names[-1]
    derived = x.positions(name) + (x.count(name).align_as(x) if last(x) else x.count(name))
    return derived.with_data(derived), ref.map_parents(
        lambda row: [*range(len(row), 2 * len(row))], nested, last(x)
    )


@step
def flattens(rng, x, nested, dim):
    if dim == last(x):
        return x, nested
    outer, inner = x.full_names[dim : dim + 2]
    merged = x.flatten(outer, inner)
    if rng.random() < 0.5:
        return merged.unflatten(inner, x.count(inner)), nested
    return merged, ref.map_parents(lambda row: ref.items(row, 1), nested, dim)


@step
def keeps_the_best(rng, x, nested, dim):
    name = x.full_names[-1]
    best = x.gather(name, x.topk(2, name).indices)
    return best, ref.map_parents(lambda row: sorted(row)[::-1][:2], nested, last(x))


@step
def sums_spans(rng, x, nested, dim):
    def sums(row):
        return [
            sum(row[at:end])
            for at in range(len(row))
            for end in (at + 1, at + 2)
            if end <= len(row)
        ]

    name = x.full_names[-1]
    taken = x.take_spans(x.spans(name, 2), over=name).sum(name)
    return taken.with_data(taken).rename(span=name), ref.map_parents(sums, nested, last(x))


@step
def pairs(rng, x, nested, dim):
    def gaps(row):
        return [sum(v - w for w in row[max(at - 2, 0) : at]) for at, v in enumerate(row)]

    left, right = x.pairs(x.full_names[-1], before=2)
    return (left - right).sum("other"), ref.map_parents(gaps, nested, last(x))


@step
def finds(rng, x, nested, dim):
    found = x.find(x)
    return found.with_data(found), ref.map_parents(
        lambda row: [*map(row.index, row)], nested, last(x)
    )


@pytest.mark.parametrize("seed", range(4))
def test_chains_match_plain_python(backend, seed):
    rng = random.Random(seed)

    def draw(depth):
        return [draw(depth - 1) for _ in range(rng.randint(0, 4))] if depth else rng.randint(-5, 5)

    for _ in range(60):
        depth, done = rng.randint(1, 4), []
        nested = draw(depth)
        x = as_folded_tensor(nested, full_names=ref.NAMES[:depth], dtype=torch.int64)
        for function in rng.choices(STEPS, k=8):
            x, nested = function(rng, x, nested, rng.randint(0, last(x)))
            done.append(function.__name__)
            assert x.to_nested_lists() == nested, done
            side, shape = x.padding_side, tuple(x.shape)
            assert x.refold().tolist() == ref.padded(
                nested, x.data_dims, x.pad_value, side, shape
            ), done
