"""Finds the fields of samples when none are declared."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from numbers import Number
from typing import Any, NamedTuple

from .. import _C
from ..layout.dims import Dim, Names
from ..layout.dtypes import INFERRED, OBJECTS
from ..loading.adapt import as_record
from ..loading.arrow import Rows
from ..loading.loader import reader
from ..loading.nesting import first_leaf, is_dense, items_of, nesting_of_arrays
from .columns import Column, as_far_as_it_goes, default_pad_value
from .fields import Field

SAMPLE = "sample"
"""The name of the outermost dim, if there are no `full_names`."""
BARE = "data"
"""The key of samples that are not dicts."""


class Found(NamedTuple):
    path: tuple[Any, ...]
    lists: tuple[int, ...]
    """How many levels of lists come before each key, and after the last one."""
    array_axes: int
    kind: str
    """"numbers", "objects", or "nothing" if all its lists are empty."""


def _distinct(values: list[Any]) -> list[Any]:
    """Drops repeats, which show no new field. A few shared objects can stand for billions."""
    return list({id(value): value for value in values}.values())


def discover(
    values: list[Any], path: tuple[Any, ...] = (), lists: tuple[int, ...] = ()
) -> Iterator[Found]:
    """The fields under `path`, from all the values at that path in the batch."""
    if len(values) == 1 and type(values[0]) is Rows:
        yield from _discover_arrow(values[0], path, lists)
        return
    levels, leaf = first_leaf(values, {})
    lists = (*lists, levels - 1)
    if len(path) > _C.MAX_DIMS:
        raise ValueError(
            f"a sample is nested more than {_C.MAX_DIMS} deep; does it contain itself?"
        )
    if leaf is None:
        yield Found(path, lists, 0, "nothing" if levels > 1 else "objects")
    elif is_dense(leaf):
        levels, axes = nesting_of_arrays(values) if leaf.ndim > 1 else (levels, leaf.ndim)
        yield Found(path, (*lists[:-1], levels - 1), axes, "numbers")
    elif isinstance(leaf, Number):
        yield Found(path, lists, 0, "numbers")
    elif as_record(leaf) is None:
        yield Found(path, lists, 0, "objects")
    else:
        for _ in range(levels - 1):
            values = [item for value in _distinct(values) for item in items_of(value) or ()]
        records = [record for record in map(as_record, values) if record is not None]
        keys = {key: None for record in records for key in record}
        if not keys and len(records) < sum(value is not None for value in values):
            # No key would lead the loader to the values beside these empty dicts.
            yield Found(path, lists, 0, "objects")
        for key in keys:
            yield from discover([r[key] for r in records if key in r], (*path, key), lists)


def _discover_arrow(rows: Rows, path: tuple[Any, ...], lists: tuple[int, ...]) -> Iterator[Found]:
    """Finds fields from the Arrow type, or from Python values where the type cannot tell."""
    source = rows.source
    if source.names is None:
        found = _typed(source.data.type, path, lists, 1)
        yield from discover([rows.in_python()], path, lists) if found is None else found
        return
    if source.fields is None:
        source.fields = [
            (f.name, None if f.name in source.decoders else _typed(f.type, (f.name,), (1,), 0))
            for f in source.data.schema
        ]
    for name, found in source.fields:
        if found is None:
            yield from discover(rows.column(name), (*path, name), (*lists, 1))
        elif path:
            yield from (f._replace(path=path + f.path, lists=lists + f.lists) for f in found)
        else:
            yield from found


def _typed(
    kind: Any, path: tuple[Any, ...], lists: tuple[int, ...], levels: int
) -> list[Found] | None:
    """The fields of an Arrow type that lies inside `levels` lists, if it shows them."""
    from pyarrow import types

    if getattr(kind, "extension_name", "").startswith("datasets.features.features.Array"):
        kind = kind.storage_type
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        return _typed(kind.value_type, path, lists, levels + 1)
    lists = (*lists, levels)
    if types.is_struct(kind):
        parts = [_typed(field.type, (*path, field.name), lists, 0) for field in kind]
        return None if None in parts else [found for part in parts for found in part or ()]
    if types.is_null(kind):
        return [Found(path, lists, 0, "nothing" if levels else "objects")]
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return [Found(path, lists, 0, "numbers")]
    is_text = types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind)
    return [Found(path, lists, 0, "objects")] if is_text else None


def _names_from_path(found: Found) -> Names:
    names: list[str] = []
    for used, levels in enumerate(found.lists):
        stem = ".".join(map(str, found.path[:used])) or BARE
        if used == len(found.path) and found.array_axes:
            levels += 1
        if levels and not names:
            # The first list is the batch's own, also where columns have it after a key.
            names, levels = [SAMPLE], levels - 1
        first = f"{stem}.0" if stem == SAMPLE else stem
        names += [f"{stem}.{level}" if level else first for level in range(levels)]
    return tuple(names)


def column_for(
    found: Found,
    full_names: Names | None,
    data_dims: tuple[Dim, ...] | None,
    truncated: Collection[str],
) -> Column:
    key = found.path[0] if len(found.path) == 1 else ".".join(map(str, found.path)) or BARE
    if not sum(found.lists) + found.array_axes:
        raise ValueError(f"column {key!r} is a single value, but needs one for each sample")
    if full_names is None:
        names = _names_from_path(found)
    elif found.kind == "nothing" and not found.path:
        names = full_names
    else:
        names = full_names[: sum(found.lists) + found.array_axes]
    every_name = names
    if found.kind == "objects":
        # Objects stay as they are, so they need only the dims that lead to them or cut them.
        cut = [dim + 1 for dim, name in enumerate(names) if name in truncated]
        depth = max([1, sum(found.lists[:-1]), *cut])
        names = (
            names[:depth]
            if len(names) >= depth
            else (*names, *_names_from_path(found)[len(names) : depth])
        )
    source = reader(str(key), tuple((step,) for step in found.path), strict_features=True)
    dtype = OBJECTS if found.kind == "objects" else INFERRED
    field = Field(max(names, every_name, key=len))
    axes = as_far_as_it_goes(data_dims, names)
    return Column(key, field, names, axes, source, dtype, default_pad_value(key))
