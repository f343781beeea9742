"""`Batch.unbind`: from fields back to one record per sample."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain, pairwise, takewhile
from typing import Any, NamedTuple

from .. import _C
from ..layout.structure import Structure
from ..loading.nesting import is_dense
from ..ops.refold import leaves_of
from ..tensor.carrier import Carrier, parts_for_planning
from .discover import SAMPLE


class _Rows(NamedTuple):
    """A field inside some records."""

    items: list[Any]
    """The field's value in each record."""
    dims: tuple[str, ...]
    """The names of the levels of lists inside an item, where these are known."""
    has_path_names: bool = False
    """Whether the collator named those levels after the keys that lead to them."""


def unbind(batch: dict[Any, Any]) -> list[dict[Any, Any]]:
    fields = {key: _rows_of(key, x) for key, x in batch.items() if not isinstance(x, dict) or x}
    for (first, ours), (second, theirs) in pairwise(fields.items()):
        if len(ours.items) != len(theirs.items):
            raise ValueError(
                f"field {second!r} has {len(theirs.items)} rows and {first!r} has "
                f"{len(ours.items)}, but unbind needs one for each sample; give a plain tensor "
                "its layout with with_data"
            )
    return _records(fields, "") if fields else []


def _rows_of(key: Any, value: Any) -> _Rows:
    names = tuple(getattr(value, "full_names", None) or ())
    if isinstance(value, Carrier):
        data, layout, _ = parts_for_planning(value)
        items = leaves_of(data.detach(), layout).tolist()
        items = layout.structure.nest(items) if len(layout) > 1 else items
    elif isinstance(value, dict):
        items = unbind(value)
    elif isinstance(value, list | tuple):
        items = list(value)
    elif is_dense(value) and value.ndim:
        items = value.tolist()
    else:
        raise ValueError(
            f"field {key!r} is a single value, but unbind needs one for each sample; take it out "
            "of the batch first"
        )
    return _Rows(items, () if None in names else names[1:], names[:1] == (SAMPLE,))


def _records(fields: dict[Any, _Rows], path: str) -> list[dict[Any, Any]]:
    groups: dict[Any, dict[Any, _Rows]] = {}
    columns: dict[Any, Any] = {}
    for key, rows in fields.items():
        head, _, rest = key.partition(".") if isinstance(key, str) else (key, "", "")
        # A key cannot hold both a value and a record, and a number stands for a place in a row.
        if not rest or head in fields or rest.partition(".")[0].isdigit():
            columns[key] = rows.items
        else:
            groups.setdefault(head, {})[rest] = rows
            columns[head] = None
    for head, group in groups.items():
        columns[head] = _nested(group, path + head)
    return _C.records(tuple(columns), tuple(columns.values()))


def _nested(fields: dict[Any, _Rows], path: str) -> list[Any]:
    """The values of a key that holds these fields: records, inside the lists that they share."""
    lengths = [[len(next(iter(fields.values())).items)]]
    for _ in range(_levels(fields, path)):
        try:
            ours, *others = [list(map(len, rows.items)) for rows in fields.values()]
        except TypeError:  # A list of strings may hold None in place of a row.
            break
        if any(theirs != ours for theirs in others):
            break
        lengths.append(ours)
        fields = {
            key: rows._replace(items=list(chain.from_iterable(rows.items)), dims=rows.dims[1:])
            for key, rows in fields.items()
        }
    return Structure.from_lengths(lengths).nest(_records(fields, f"{path}."))


def _levels(fields: dict[Any, _Rows], path: str) -> int:
    """How many levels of lists lie between a key and the records that it holds."""
    shared = _common_start(*[rows.dims for rows in fields.values()])
    if any(rows.has_path_names for rows in fields.values()):
        own = [path, *[f"{path}.{level}" for level in range(1, len(shared))]]
        if all(name == path or name.startswith(f"{path}.") for name in shared):
            return len(_common_start(shared, own))
    # Each later key that all the paths go through gets one of the levels.
    later = _common_start(*[key.split(".")[:-1] for key in fields])
    return max(len(shared) - len(later), 0)


def _common_start(*paths: Sequence[str]) -> list[str]:
    steps = takewhile(lambda step: len(set(step)) == 1, zip(*paths, strict=False))
    return [step[0] for step in steps]
