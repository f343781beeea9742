"""Checks that a result of `fold_map` lines up with the row that it is stored in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sized
from typing import Any

import numpy as np

from ..layout.structure import Integers
from ..ops.select import are_reordered
from ..tensor.folded import FoldedTensor


def require_order(name: str, result: Any) -> None:
    if isinstance(result, FoldedTensor) and are_reordered(result.lengths.structure):
        raise ValueError(
            f"result {name!r} has its samples in another order than the batch, so its rows would "
            "change places; restore the order with index_select"
        )


def _inner_dims(batch: Any) -> Iterator[tuple[FoldedTensor, int]]:
    for field in batch.values() if isinstance(batch, Mapping) else (batch,):
        if isinstance(field, FoldedTensor):
            yield from [(field, dim) for dim in range(1, len(field.lengths))]


def _row_lengths(rows: Any) -> list[int | None]:
    return [len(row) if isinstance(row, Sized) and np.iterable(row) else None for row in rows]


def require_uncut(
    name: str, result: Any, batch: Any, whole: Any, columns: Mapping[str, Any]
) -> None:
    """Refuses a result that `truncate` has made shorter than a column that it belongs with.

    `whole` is the batch without `truncate`, and `columns` are those that stay in the table.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    kept = {
        field.lengths.label(dim): field.lengths.structure.counts(0, dim)
        for field, dim in _inner_dims(batch)
    }
    for field, dim in _inner_dims(whole):
        label, counts = field.lengths.label(dim), field.lengths.structure.counts(0, dim)
        if np.array_equal(kept.get(label, counts), counts):
            continue
        if isinstance(result, FoldedTensor):
            has_dim = label in map(result.lengths.label, range(len(result.lengths)))
        else:
            has_dim = isinstance(result, list) and _row_lengths(result) == kept[label].tolist()
        keys = [str(key) for key, x in whole.items() if x is field]
        own = {*keys, *[key.split(".")[0] for key in keys]}
        for key, column in columns.items() if has_dim else ():
            is_list = isinstance(column.type, pa.ListType | pa.LargeListType)
            if key in own or (
                is_list and pc.list_value_length(column).to_pylist() == counts.tolist()
            ):
                raise ValueError(
                    f"result {name!r} has fewer items of {label} than the column {key!r}, which "
                    "truncate does not cut; return that field too, or pass remove_columns"
                )


def _even_sizes(result: Any) -> tuple[int, ...]:
    """The shape of a tensor, or of lists as far as they are even."""
    if not isinstance(result, list | tuple):
        return tuple(getattr(result, "shape", ()))
    is_even = len(set(_row_lengths(result))) == 1
    return (len(result), *(_even_sizes(result[0]) if is_even else ()))


def require_no_padding(name: str, result: Any, batch: Any, alone: Callable[[int], Any]) -> None:
    """Refuses a plain result whose shape follows the padding of the batch.

    `alone(row)` gives the results for a batch of that one sample. A size near the width of a padded
    field may be that width, or a number of features. Only a width changes with the batch.
    """
    sizes = () if isinstance(result, FoldedTensor) else _even_sizes(result)[1:]
    rows = {row for field, dim in _inner_dims(batch) for row in _narrowest(field, dim, sizes)}
    if any(_even_sizes(alone(row)[name])[1:] != sizes for row in rows):
        raise ValueError(
            f"result {name!r} is not folded, and its shape follows the longest sample of the "
            "batch, so its padding would be stored; give it a layout with with_data"
        )


def _narrowest(field: FoldedTensor, dim: int, sizes: tuple[int, ...]) -> Iterator[int]:
    """Yields the sample that is narrowest in this dim, if one of `sizes` is near its width."""
    layout = field.lengths
    axis = layout.shape[layout.data_dims.index(dim)] if dim in layout.data_dims[1:] else 0
    for outer in {0, dim - 1} if sizes else ():
        counts, longest = layout.structure.counts(outer, dim), layout.structure.longest(outer, dim)
        is_near = any(
            min(abs(size - longest), abs(size - (axis or longest))) <= 2 for size in sizes
        )
        if is_near and counts.min(initial=longest) < longest:
            widths: Integers = np.zeros(layout.structure.count(0), np.int64)
            samples = np.arange(len(widths)).repeat(layout.structure.counts(0, outer))
            np.maximum.at(widths, samples, counts)
            yield int(widths.argmin())
