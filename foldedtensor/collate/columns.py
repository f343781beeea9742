"""Fields with all their options decided."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from .. import _C
from ..layout.dims import Dim, Names, check_data_dims, increasing_dims
from ..layout.dtypes import INFERRED
from ..layout.padding import Number
from ..loading.loader import dtype_code, load, reader
from .fields import Described, Field, Spans, as_described


class Column(NamedTuple):
    key: Any
    """Its key in the batch."""
    field: Any
    """Its `Field`, `Spans` or `Index`. Objects that were not declared may have more dims there."""
    names: Names
    data_dims: tuple[int, ...]
    reader: _C.Field
    dtype: int = INFERRED
    pad_value: Number | None = 0
    """None for labels, whose dtype decides it."""


def default_pad_value(key: Any) -> Number | None:
    return None if str(key).rpartition(".")[2] == "labels" else 0


def as_far_as_it_goes(data_dims: tuple[Dim, ...] | None, names: Names) -> tuple[int, ...]:
    """Those of `data_dims` that a field has, and its innermost dim."""
    outer = range(len(names) - 1)
    if data_dims is not None:
        outer = [dim for dim in outer if dim in data_dims or names[dim] in data_dims]  # type: ignore[assignment]
    return (*outer, len(names) - 1)


def declare(fields: Mapping[Any, Any], data_dims: tuple[Dim, ...] | None) -> list[Column]:
    """`data_dims` is the default for the fields that have none."""
    if not isinstance(fields, Mapping) or not fields:
        raise ValueError(f"fields must map key paths to dims, but is {fields!r}")
    columns = []
    for key, field in fields.items():
        try:
            columns.append(_declare_one(key, as_described(field), data_dims))
        except (ValueError, TypeError) as error:
            raise ValueError(f"field {key!r}: {error}") from None
    return columns


def _declare_one(key: Any, field: Described, default_dims: tuple[Dim, ...] | None) -> Column:
    names = tuple(field.full_names)
    if field.data_dims is None:
        data_dims = as_far_as_it_goes(default_dims, names)
        if own := [dim for dim in default_dims or () if dim in names]:
            increasing_dims(own, names, len(names), "data_dims")
    else:
        data_dims = check_data_dims(field.data_dims, names, len(names))

    steps = key.split(".") if isinstance(key, str) else []
    keys = tuple(
        tuple(sys.intern(".".join(steps[first : last + 1])) for last in range(first, len(steps)))
        for first in range(len(steps))
    )
    dtype = field.dtype if isinstance(field, Field) else torch.int64
    source = reader(
        str(key),
        keys or ((key,),),
        pair_keys=tuple(field.keys) if isinstance(field, Spans) else (),
        missing=field.missing,
        strict_features=True,
        objects_allowed=getattr(field, "features", None) is None,
    )
    if dtype is not None and isinstance(field.missing, int | float | complex):
        load([field.missing], reader("missing"), 1, dtype_code(dtype))
    pad = getattr(field, "pad_value", 0)
    pad = default_pad_value(key) if pad is None else pad
    return Column(key, field, names, data_dims, source, dtype_code(dtype), pad)
