"""What a conversion must give, in plain Python and exact arithmetic."""

import math
from fractions import Fraction

import torch

from foldedtensor.layout.dtypes import CODES

from .. import reference as ref

DTYPES = list(CODES)
PAD = 1


def nearest(value, dtype):
    """The nearest float of a dtype, with ties to even; None if it overflows."""
    if isinstance(value, float) and not math.isfinite(value):
        return value
    if value == 0 or abs(value) >= 2**1024:
        return None if value else 0
    info, exact = torch.finfo(dtype), Fraction(value)
    exponent = value.bit_length() if isinstance(value, int) else math.frexp(value)[1]
    step = max(Fraction(2) ** (exponent - 1), Fraction(info.tiny)) * Fraction(info.eps)
    rounded = round(exact / step) * step
    return float(rounded) if abs(rounded) <= info.max else None


def stored(value, dtype):
    """What a dtype holds for a Python number; None if it must refuse it."""
    if dtype.is_complex:
        parts = nearest(value.real, dtype), nearest(value.imag, dtype)
        return None if None in parts else complex(*parts)
    if value.imag != 0:
        return None
    value = value.real
    if dtype.is_floating_point:
        return nearest(value, dtype)
    low, high = (0, 1) if dtype is torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
    return int(value) if low <= value <= high and value == int(value) else None


def leaves(nested):
    if not isinstance(nested, list):
        return [nested]
    return [leaf for item in nested for leaf in leaves(item)]


def is_same(a, b):
    return all(x == y or (x != x and y != y) for x, y in [(a.real, b.real), (a.imag, b.imag)])


def assert_holds(x, plain, dtype, missing):
    """`x` has the leaves of `plain`, at the right places, and `PAD` everywhere else."""
    dims = len(x.lengths)
    assert dtype in (None, x.dtype)

    def compare(found, given, depth):
        if given is None:
            assert missing is not None
            if depth < dims:
                assert found == []
            else:
                assert all(is_same(leaf, stored(missing, x.dtype)) for leaf in leaves(found))
        elif isinstance(given, list):
            assert len(found) == len(given) if depth < dims else len(found) >= len(given)
            for item, source in zip(found, given, strict=False):
                compare(item, source, depth + 1)
            assert all(leaf == PAD for leaf in leaves(found[len(given) :]))
        else:
            assert is_same(found, stored(given, x.dtype)), (found, given, x.dtype)
            assert dtype or not isinstance(given, int) or found == given

    nested = x.to_nested_lists()
    compare(nested, plain, 0)
    assert x.lengths == ref.lengths_of(nested, dims)
    if x.ndim == len(x.data_dims) and x.numel() < 2000:
        pad = torch.tensor(PAD).to(x.dtype).item()
        assert repr(x.tolist()) == repr(ref.padded(nested, x.data_dims, pad))


def may_be_refused(plain, dtype, missing):
    """Whether a value gives a reason. Without a dtype, the narrowest inferred ones decide."""
    values = [missing if leaf is None else leaf for leaf in leaves(plain)]
    if None in values:
        return True
    if dtype is not None:
        return any(stored(value, dtype) is None for value in values)
    if all(isinstance(value, int) for value in values):
        return any(stored(value, torch.int64) is None for value in values)
    return any(abs(value) > 256 if isinstance(value, int) else is_moved(value) for value in values)


def is_moved(value):
    """Whether float32 overflows, or moves a part of the number below 2**53 by more than 0.5."""
    pairs = [(part, nearest(part, torch.float32)) for part in (value.real, value.imag)]
    return any(near is None or (abs(x) < 2**53 and abs(near - x) > 0.5) for x, near in pairs)


def lengths_by_depth(plain):
    level = [plain]
    while level := [item for item in level if isinstance(item, list)]:
        yield set(map(len, level))
        level = [item for parent in level for item in parent]


def is_uneven_below(plain, dims):
    return any(len(lengths) > 1 for lengths in list(lengths_by_depth(plain))[dims:])
