"""Reads a field by both routes, which must agree."""

import pyarrow as pa
import torch

from foldedtensor.loading.arrow import as_rows
from foldedtensor.loading.loader import as_tensor, dtype_code, load, reader


def read(data, dims, path="", dtype=None, **options):
    """The nested values, or the message of the error."""
    keys = tuple((part,) for part in path.split(".")) if path else ()
    field = reader(path or "x", keys, strict_features=True, objects_allowed=True, **options)
    try:
        values, structure = load(data, field, dims, dtype_code(dtype))
    except ValueError as error:
        return str(error)
    if type(values) is not list:
        values = as_tensor(values)
        assert values.dtype == (dtype or torch.int64)
        values = values.tolist()
    return structure.nest(values)


def by_both_routes(data, kind, dims, path="", **options):
    """The Arrow data is sliced, and comes in two chunks."""
    array = pa.array(data[:1] + data, kind)[1:]
    chunks = pa.chunked_array([array[: len(data) // 2], array[len(data) // 2 :]])
    result = read(data, dims, path, **options)
    assert read(as_rows(chunks), dims, path, **options) == result
    return result
