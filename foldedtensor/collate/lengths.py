"""How long samples are, for the samplers."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from ..layout.structure import Integers, as_integers
from ..loading.adapt import as_record
from ..loading.arrow import Source, as_rows
from ..loading.nesting import is_dense, items_of


def read_lengths(given: Any) -> Integers:
    """Reads the lengths from one integer per sample, or from an Arrow or `datasets` column."""
    rows = as_rows(given, formats=(None, "arrow", "numpy", "torch"))
    lengths = as_integers(given if rows is None else _read_lengths(rows.source), "lengths")
    if lengths.ndim != 1:
        raise ValueError(f"lengths needs one integer per sample, but has shape {lengths.shape}")
    return lengths


def length_of(value: Any) -> int:
    """The length of a sample: an integer as it is, or else its leaves, counted as in Arrow."""
    if items_of(value) is None and as_record(value) is None and not np.ndim(value):
        return operator.index(value)
    return max(_leaves(value).values(), default=0)


def _leaves(value: Any) -> dict[tuple[Any, ...], int]:
    """How many leaves each key path has. An array's first axis is its only dim."""
    if (record := as_record(value)) is not None:
        return {(key, *path): n for key, x in record.items() for path, n in _leaves(x).items()}
    if (items := items_of(value)) is None:
        return {(): len(value) if is_dense(value) and value.ndim else 1}
    if items and type(items[0]) in (int, float, str):
        return {(): len(items)}
    counts: dict[tuple[Any, ...], int] = {}
    for item in items:
        for path, count in _leaves(item).items():
            counts[path] = counts.get(path, 0) + count
    return counts


def _read_lengths(source: Source) -> Any:
    if source.names is not None:
        raise ValueError(f"lengths must be one column, not a table of {source.names}")
    lengths = np.concatenate([_lengths_of(chunk) for chunk in source.chunks] or [[]])
    return lengths if source.order is None else lengths[source.order.to_numpy()]


def _lengths_of(array: Any) -> Any:
    import pyarrow as pa

    if counts := _leaves_per_row(array, is_sample=True):
        return np.max(counts, axis=0)
    if array.null_count or not pa.types.is_integer(array.type):
        found = "nulls" if array.null_count else array.type
        raise ValueError(f"lengths must hold integers or lists, but holds {found}")
    return array.to_numpy()


def _leaves_per_row(array: Any, is_sample: bool) -> list[Integers]:
    """Counts each row's leaves, for each field in lists. Inner fixed-size lists are features."""
    import pyarrow as pa
    import pyarrow.compute as pc

    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if isinstance(array, pa.StructArray):
        fields = [_leaves_per_row(child, is_sample) for child in array.flatten()]
        ones = [np.ones(len(array), np.int64)] if any(fields) and not all(fields) else []
        return [counts for field in fields for counts in field] + ones
    is_list = isinstance(array, pa.ListArray | pa.LargeListArray)
    if not is_list and not (is_sample and isinstance(array, pa.FixedSizeListArray)):
        return []
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    inner, bounds = _leaves_per_row(array.flatten(), False), np.r_[0, lengths.cumsum()]
    return [np.diff(np.r_[0, counts.cumsum()][bounds]) for counts in inner] or [lengths]
