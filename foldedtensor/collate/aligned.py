"""Checks that a result of `fold_map` lines up with the row that it is stored in."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..ops.select import are_reordered
from ..tensor.folded import FoldedTensor


def require_aligned(name: str, result: Any, batch: Any, stored: Mapping[Any, Any]) -> None:
    """`stored` has the fields that stay beside the result, as they are without `truncate`."""
    if not isinstance(result, FoldedTensor):
        _require_no_padding(name, result, batch)
        return
    if are_reordered(result.lengths.structure):
        raise ValueError(
            f"result {name!r} has its samples in another order than the batch, so its rows would "
            "change places; restore the order with index_select"
        )
    for key, field in stored.items():
        if not isinstance(field, FoldedTensor):
            continue
        for dim in set(field.full_names or ()) & set(result.full_names or ()):
            if result.size(dim) < field.size(dim):
                raise ValueError(
                    f"result {name!r} has fewer items of {dim!r} than the column {key!r}, which "
                    "truncate does not cut; return that field too, or pass remove_columns"
                )


def _leading_sizes(result: Any) -> tuple[int, ...]:
    """The shape of a tensor or an array, or the first two sizes of lists that are even."""
    if not isinstance(result, list | tuple):
        return tuple(getattr(result, "shape", ()))
    widths = {len(row) if isinstance(row, list | tuple) else None for row in result}
    return (len(result), *widths) if len(widths) == 1 and None not in widths else ()  # type: ignore[arg-type]


def _require_no_padding(name: str, result: Any, batch: Any) -> None:
    sizes = _leading_sizes(result)
    for key, field in batch.items() if isinstance(batch, Mapping) else ():
        if isinstance(field, FoldedTensor) and len(field.data_dims) > 1:
            rows = field.lengths.up_to(field.data_dims[1])
            if sizes[:2] == rows.shape and rows.may_pad:
                raise ValueError(
                    f"result {name!r} is not folded, but has the padded shape {rows.shape} of "
                    f"{key!r}, so its padding would be stored; give it a layout with with_data. "
                    "If it has no padding, return as_folded_tensor(..., data_dims=(0,))"
                )
