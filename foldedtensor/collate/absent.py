"""Fields that a whole batch lacks: optional ones, and ones whose key is mistyped."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from numbers import Number
from typing import Any

from .. import _C
from ..loading.adapt import as_record, labels_of
from ..loading.arrow import Rows
from ..loading.nesting import is_dense, items_of

_DIGITS = re.compile(r"\d")


def absent_fields(
    samples: Any, fields: Mapping[Any, bool], known: Iterable[Any]
) -> tuple[Any, ...]:
    """Returns the optional fields that no sample has, and refuses keys that look mistyped.

    `fields` says whether each field is optional. The fields that are not have `missing=`, which
    would also fill in a mistyped key. A table shows all its keys, so there an absent key is an
    error. Python rows may all lack a key by chance, so there it is an error only if the rows have a
    similar key that is not among the `known` ones.
    """
    absent = []
    declared: set[str] = set()
    for key, is_optional in fields.items():
        search = _Search()
        if search.finds(samples, key, 0) or not search.saw_records:
            continue
        if is_optional:
            absent.append(key)
            continue
        declared = declared or {part for key in known for part in str(key).split(".")}
        # Keys that differ only in their digits are a series, not a slip.
        stem = _DIGITS.sub("", search.wanted)
        others = [x for x in search.others if x not in declared and _DIGITS.sub("", x) != stem]
        similar = get_close_matches(search.wanted, others, 1, 0.8)
        if similar or search.saw_schema or type(samples) is dict:
            hint = f", but there is {similar[0]!r}" if similar else ""
            raise ValueError(
                f"no sample has the field {key!r}{hint}; correct the key, or pass optional=True to "
                "leave the field out of such a batch"
            )
    return tuple(absent)


def _steps(path: Any) -> Iterator[tuple[Any, Any]]:
    """Each key that the path may start with, and the rest of the path or None."""
    parts = path.split(".") if isinstance(path, str) else [path]
    yield path, None
    for count in reversed(range(1, len(parts))):
        yield ".".join(parts[:count]), ".".join(parts[count:])


class _Search:
    def __init__(self) -> None:
        self.saw_records = self.saw_schema = False
        self.wanted = ""
        self.others: set[str] = set()
        """The keys that were there instead of the `wanted` one."""
        # A few shared lists can stand for billions of items.
        self._seen: dict[tuple[int, Any], Any] = {}

    def _missed(self, path: Any, keys: Any) -> bool:
        self.saw_records, self.wanted = True, str(path).split(".")[0]
        self.others.update([key for key in keys if isinstance(key, str)])
        return False

    def finds(self, value: Any, path: Any, depth: int) -> bool:
        if depth > 2 * _C.MAX_DIMS or (id(value), path) in self._seen:
            return False
        self._seen[id(value), path] = value
        if type(value) is Rows:
            if str(path).rpartition(".")[2].isdigit():
                # The type does not tell how long rows are.
                return any(self.finds(value[at], path, depth + 1) for at in range(len(value)))
            data = value.source.data
            return self._finds_in_type(
                data.type if value.source.names is None else data.schema, path
            )
        record = None if type(value) is list else as_record(value)
        if record is None and (labels := labels_of(value)):
            record = {label: value[label] for label in labels}
        if record is None:
            if is_dense(value) and str(path).isdigit() and value.ndim and 0 not in value.shape:
                return int(path) < value.shape[-1] or self._missed(path, ())
            items = items_of(value) or ()
            if str(path).isdigit() and items and isinstance(items[0], Number | str):
                return int(path) < len(items) or self._missed(path, ())
            return any(self.finds(item, path, depth + 1) for item in items)
        for key, rest in _steps(path):
            if key in record:
                return rest is None or self.finds(record[key], rest, depth + 1)
        return self._missed(path, record)

    def _finds_in_type(self, kind: Any, path: Any) -> bool:
        while hasattr(kind, "value_type"):
            kind = kind.value_type
        if not hasattr(kind, "names"):
            return True  # Only the values can tell, and the loader reads them.
        for key, rest in _steps(path):
            if key in kind.names:
                return rest is None or self._finds_in_type(kind.field(key).type, rest)
        self.saw_schema = True
        return self._missed(path, kind.names)
