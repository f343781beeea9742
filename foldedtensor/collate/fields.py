"""How users describe the fields of their samples."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..layout.dims import Dim, as_dims, check_data_dims, check_names
from ..layout.dtypes import check_dtype
from ..layout.padding import Number, check_pad_value, encode_pad_value
from ..loading.loader import UNSET


def _check_dims(field: Field | Spans) -> None:
    names = check_names(field.full_names)
    object.__setattr__(field, "full_names", names)
    if field.data_dims is not None:
        object.__setattr__(field, "data_dims", as_dims(field.data_dims))
        check_data_dims(field.data_dims, names, len(names))


@dataclass(frozen=True)
class Field:
    """A field with named dims, the first of which is the batch's.

    The options are those of `as_folded_tensor`. Levels below the dims are feature axes,
    which must be even. Give a `dtype` if it must not depend on the values in a batch.
    `pad_value` is 0 by default, but -100 for signed integers under the key "labels". An
    `optional` field that no sample has is left out of the batch.

    >>> collate = fold_collate({"tags": Field(("doc", "word"), pad_value=-100)})
    >>> collate([{"tags": [1, 2]}, {"tags": [3]}])["tags"].tolist()
    [[1, 2], [3, -100]]
    """

    full_names: Sequence[str]
    data_dims: Sequence[Dim] | None = None
    dtype: Any = None
    pad_value: Number | None = None
    missing: Any = UNSET
    _: KW_ONLY
    optional: bool = False

    def __post_init__(self) -> None:
        _check_dims(self)
        if self.pad_value is not None:
            object.__setattr__(self, "pad_value", check_pad_value(self.pad_value))
        if self.dtype is not None:
            object.__setattr__(self, "dtype", check_dtype(self.dtype))
            encode_pad_value(self.pad_value or 0, self.dtype)


@dataclass(frozen=True)
class Spans:
    """A field of half-open ranges of the items of `over`, which another field has.

    A span is a pair, or a dict with the two `keys`. It counts from the start of the
    innermost dim that it shares with that field, and must lie inside it. The tensor gets a
    last axis of 2. With `missing=0`, an absent list is empty and an absent span is (0, 0).
    `optional` is that of `Field`.

    >>> collate = fold_collate({"ids": ("doc", "word"), "ents": Spans(("doc", "ent"), "word")})
    >>> collate([{"ids": [7, 8, 9], "ents": [{"begin": 1, "end": 3}]}])["ents"].tolist()
    [[[1, 3]]]
    """

    full_names: Sequence[str]
    over: str
    keys: Sequence[str] = ("begin", "end")
    _: KW_ONLY
    data_dims: Sequence[Dim] | None = None
    missing: Any = UNSET
    optional: bool = False

    def __post_init__(self) -> None:
        _check_dims(self)
        if not isinstance(self.over, str):
            raise ValueError(f"over must be the name of a dim, not {self.over!r}")
        if isinstance(self.keys, str) or len(set(self.keys)) != 2 or len(self.keys) != 2:
            raise ValueError(f"keys must name a begin and an end, but is {self.keys!r}")
        object.__setattr__(self, "keys", tuple(self.keys))
