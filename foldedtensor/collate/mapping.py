"""`fold_map`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
from torch import Tensor

from ..loading.arrow import Rows, Source, decoders_of, visible_columns
from ..tensor.build import as_folded_tensor
from ..tensor.folded import FoldedTensor
from .aligned import require_no_padding, require_order, require_uncut
from .collator import Collator
from .dataset import format_of_stream


def fold_map(
    dataset: Any,
    function: Callable[..., Mapping[str, Any]],
    collate: Callable[[Any], Any],
    **map_options: Any,
) -> Any:
    """Runs `dataset.map` in batches, with a `function` from a `Batch` to a dict of new columns.

    Each result must have one outermost item for each sample. A folded tensor is stored as nested
    lists without its padding; a plain tensor or a list is stored as it is. A result that would not
    line up with its row is an error. The dataset keeps its other columns and its format.
    `map_options` are those of `datasets`, such as `batch_size`, `num_proc` and `remove_columns`.

    >>> import datasets
    >>> dataset = datasets.Dataset.from_dict({"ids": [[1, 2], [3]]})
    >>> fold_map(dataset, lambda batch: {"twice": batch["ids"] * 2}, collate=fold_collate())[1]
    {'ids': [3], 'twice': [6]}
    """
    import datasets

    if isinstance(dataset, datasets.DatasetDict | datasets.IterableDatasetDict):
        return type(dataset)(
            {
                name: fold_map(part, function, collate, **map_options)
                for name, part in dataset.items()
            }
        )
    if not map_options.pop("batched", True) or map_options.get("input_columns") is not None:
        raise ValueError("fold_map always maps batches, whose fields the collator chooses")
    removed = map_options.get("remove_columns") or ()
    removed = (removed,) if isinstance(removed, str) else tuple(removed)

    hidden: tuple[str, ...] = ()
    if isinstance(dataset, datasets.Dataset):
        shown = dataset.format
        if shown["type"] == "custom":
            raise ValueError(
                "fold_map reads the stored columns, so it would skip this dataset's transform; "
                "apply it with map first, or drop it with with_format(None)"
            )
        visible = visible_columns(dataset)
        hidden = tuple(name for name in dataset.column_names if name not in visible)
    else:
        shown = {"type": format_of_stream(dataset)}

    step = _Step(
        function,
        collate,
        decoders_of(dataset.features or {}),
        hidden,
        removed,
        torch.get_default_dtype(),
    )
    result = dataset.with_format("arrow").map(step, batched=True, **map_options)
    if not isinstance(result, datasets.Dataset):
        return result.with_format(shown["type"])
    plain = [name for name in dataset.column_names if name not in shown["columns"]]
    columns = [name for name in result.column_names if name not in plain] if plain else None
    return result.with_format(
        shown["type"], columns, shown["output_all_columns"], **shown["format_kwargs"]
    )


@dataclass(frozen=True)
class _Step:
    """The callable that `map` runs. `datasets` hashes it, so it holds no sets and no caches."""

    function: Callable[..., Mapping[str, Any]]
    collate: Callable[[Any], Any]
    decoders: Any
    hidden: tuple[str, ...]
    removed: tuple[str, ...]
    default_dtype: torch.dtype
    """This is here only for the hash, since results depend on the default dtype."""

    def __call__(self, table: Any, *args: Any, **kwargs: Any) -> Any:
        import pyarrow as pa

        rows = Rows(Source(table.drop_columns(self.hidden), None, self.decoders))
        batch = self.collate(rows)
        if "restoration_indices" in batch and "restoration_indices" not in table.column_names:
            raise ValueError("fold_map cannot take a collator that sorts: rows would change places")
        results = self.function(batch, *args, **kwargs)
        if not isinstance(results, Mapping):
            raise TypeError(f"the function must return a dict, not a {type(results).__name__}")
        columns = {name: table[name] for name in table.column_names if name not in self.removed}
        uncut = self.collate.uncut() if isinstance(self.collate, Collator) else None
        whole = {} if uncut is None else uncut(rows)
        staying = {name: column for name, column in columns.items() if name not in results}

        @cache
        def alone(row: int) -> Mapping[str, Any]:
            # With `with_indices`, the first of the arguments has one index for each sample.
            own = [[given[row]] if isinstance(given, list) else given for given in args]
            return self.function(self.collate(Rows(rows.source, [row])), *own, **kwargs)

        for name, result in results.items():
            require_order(name, result)
            require_uncut(name, result, batch, whole, staying)
            require_no_padding(name, result, batch, alone)
            columns[name] = _as_column(name, result)
            if len(columns[name]) != len(table):
                raise ValueError(
                    f"result {name!r} has {len(columns[name])} rows, but the batch has "
                    f"{len(table)} samples; with_data gives a plain result its layout"
                )
        return pa.table(columns)


def _as_column(name: str, result: Any) -> Any:
    import pyarrow as pa

    if not isinstance(result, Tensor):
        return pa.array(result)
    if result.ndim == 0:
        raise ValueError(f"result {name!r} is one number, but each sample needs its own")
    if not isinstance(result, FoldedTensor):
        result = as_folded_tensor(result, (0,), lengths=[[len(result)]])
    column = result.to_arrow()
    return column.cast(_without_widths(column.type))


def _without_widths(kind: Any) -> Any:
    """The Arrow type without the fixed sizes of its lists.

    Each process's first batch fixes a column's type, and an empty batch may not know a width.
    """
    import pyarrow as pa

    if not pa.types.is_nested(kind):
        return kind
    wrap = pa.large_list if pa.types.is_large_list(kind) else pa.list_
    return wrap(_without_widths(kind.value_type))
