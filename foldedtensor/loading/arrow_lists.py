"""Turns Arrow's other list-like types into the plain lists that the C++ loader reads."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

_TENSOR = "arrow.fixed_shape_tensor"


def with_plain_lists(data: Any) -> Any:
    """Converts the list-like types of a table or chunked array. Other columns are not copied."""
    import pyarrow as pa

    if isinstance(data, pa.Table):
        for at, field in enumerate(data.schema):
            if _is_unusual(field.type):
                data = data.set_column(at, field.name, with_plain_lists(data.column(at)))
        return data
    if not _is_unusual(data.type):
        return data
    # The conversions trust the offsets.
    data.validate(full=True)
    return pa.chunked_array([_plain(chunk) for chunk in data.chunks or [pa.nulls(0, data.type)]])


def _is_unusual(kind: Any) -> bool:
    import pyarrow as pa

    if isinstance(kind, pa.ListViewType | pa.LargeListViewType | pa.MapType | pa.RunEndEncodedType):
        return True
    if isinstance(kind, pa.DictionaryType):
        return pa.types.is_nested(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name == _TENSOR
    return any(_is_unusual(kind.field(at).type) for at in range(kind.num_fields))


def _plain(array: Any) -> Any:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = array.type
    if not _is_unusual(kind) or isinstance(kind, pa.UnionType):
        return array
    if isinstance(kind, pa.BaseExtensionType):
        return _nested_tensors(array)
    if isinstance(kind, pa.DictionaryType):
        return _plain(array.dictionary).take(array.indices)
    if isinstance(kind, pa.RunEndEncodedType):
        rows = np.arange(array.offset, array.offset + len(array))
        return _plain(array.values).take(array.run_ends.to_numpy().searchsorted(rows, "right"))
    if isinstance(kind, pa.StructType):
        children = list(map(_plain, array.flatten()))
        return pa.StructArray.from_arrays(children, kind.names, mask=array.is_null())
    if isinstance(kind, pa.MapType):
        array = array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field])))
    lengths = pc.list_value_length(array).fill_null(0).to_numpy()
    return _lists(lengths, _plain(array.flatten()), array.is_null())


def _lists(lengths: Any, values: Any, nulls: Any) -> Any:
    import pyarrow as pa

    offsets = pa.array(np.concatenate([[0], lengths.cumsum()]), pa.int64())
    return pa.LargeListArray.from_arrays(offsets, values, mask=nulls)


def _nested_tensors(array: Any) -> Any:
    """One level of lists for each axis, in the order that the tensor's permutation gives."""
    import pyarrow as pa

    kind, count = array.type, len(array) - array.null_count
    values, shape = array.storage.flatten(), [count, *kind.shape]
    if kind.permutation:
        order = np.arange(len(values)).reshape(shape).transpose(0, *np.add(kind.permutation, 1))
        values, shape = values.take(order.flatten()), list(order.shape)
    if not kind.shape:
        return array.storage
    for axis in reversed(range(2, len(shape))):
        lists = pa.list_(values.type, shape[axis])
        values = pa.Array.from_buffers(lists, math.prod(shape[:axis]), [None], children=[values])
    is_null = array.is_null()
    return _lists(~is_null.to_numpy(zero_copy_only=False) * shape[1], values, is_null)
