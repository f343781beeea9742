"""How users describe the fields of their samples."""

from __future__ import annotations

import dataclasses
import operator
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..layout.dims import Dim, as_dims, check_data_dims, check_names
from ..layout.dtypes import check_dtype
from ..layout.padding import IGNORED, Number, check_pad_value, encode_pad_value
from ..loading.loader import UNSET, reader

_SHOWN_WORDS = 8


def options_of(described: Any) -> dict[str, Any]:
    """The arguments of a dataclass that differ from their defaults."""
    values = [(option, getattr(described, option.name)) for option in dataclasses.fields(described)]
    return {
        option.name: value
        for option, value in values
        if type(value) is not type(option.default) or value != option.default
    }


class _Described:
    def _check_dims(self: Any) -> None:
        names = check_names(self.full_names)
        self._set("full_names", names)
        if self.data_dims is not None:
            self._set("data_dims", as_dims(self.data_dims))
            check_data_dims(self.data_dims, names, len(names))
        if not isinstance(getattr(self, "over", ""), str):
            raise ValueError(f"over must be the name of a dim, not {self.over!r}")

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        options = options_of(self)
        shown = [repr(options.pop("full_names"))]
        for name, value in options.items():
            is_long = name == "vocab" and len(value) > _SHOWN_WORDS
            shown.append(f"{name}=<{len(value)} strings>" if is_long else f"{name}={value!r}")
        return f"{type(self).__name__}({', '.join(shown)})"


@dataclass(frozen=True, repr=False)
class Field(_Described):
    """Describes a field by the names of its dims, the first of which counts the samples.

    The options are those of `as_folded_tensor`. Levels below the dims are feature axes, which must
    be even. Give a `dtype` if it must not depend on the values in a batch. `pad_value` is 0 by
    default, but -100 for signed integers under the key "labels". An `optional` field that no sample
    has is left out of the batch. `features` gives the sizes of the feature axes, so that even an
    empty batch has those axes.

    `vocab` turns strings into ids. It is a list, a dict, or a `ClassLabel` of `datasets`. A string
    that the vocabulary lacks is an error, unless you give `unknown` to replace it: an id, or a
    string of the vocabulary.

    `unit`, such as "s" or "D", turns times into counts since 1970, and durations into counts. Times
    with a zone need a unit like "s, UTC".

    >>> collate = fold_collate({"tags": Field(("doc", "word"), pad_value=-100)})
    >>> collate([{"tags": [1, 2]}, {"tags": [3]}])["tags"].tolist()
    [[1, 2], [3, -100]]
    >>> fold_collate({"y": Field(("doc",), vocab=["no", "yes"])})([{"y": "yes"}])["y"].tolist()
    [1]
    """

    full_names: Sequence[str]
    data_dims: Sequence[Dim] | None = None
    dtype: Any = None
    pad_value: Number | None = None
    missing: Any = UNSET
    _: KW_ONLY
    vocab: Any = dataclasses.field(default=None, hash=False)
    unknown: int | str | None = None
    unit: str | None = None
    features: int | Sequence[int] | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        self._check_dims()
        self._set("features", _check_features(self.features))
        if self.vocab is not None:
            self._set("vocab", _check_vocab(self.vocab))
        if (self.vocab, self.unknown, self.unit) != (None, None, None):
            reader("the field", **self.decoding())  # The reader checks these options.
        if self.pad_value is not None:
            self._set("pad_value", check_pad_value(self.pad_value))
        if self.dtype is not None:
            self._set("dtype", check_dtype(self.dtype))
            encode_pad_value(self.pad_value or 0, self.dtype)

    def decoding(self) -> dict[str, Any]:
        """How the loader turns values into numbers. Strings among the options become their ids."""
        options = {"missing": self.missing, "unknown": self.unknown, "unit": self.unit}
        if self.vocab is None:
            return options
        ids = self.vocab
        if not isinstance(ids, dict):
            ids = {word: number for number, word in enumerate(ids)}
        for name in ("missing", "unknown"):
            if isinstance(word := options[name], str):
                if word not in ids:
                    raise ValueError(
                        f"{name} is {word!r}, which vocab lacks; add it to vocab, or give an id, "
                        f"as in {name}={len(ids)}"
                    )
                options[name] = ids[word]
        return options | {"vocab": ids}


@dataclass(frozen=True, repr=False)
class Spans(_Described):
    """Describes a field of spans over the items of `over`, a dim of another field.

    A span is a dict with the two `keys`, or a row that starts with its half-open bounds, such as
    `[0, 2, "PER"]`. A span counts from the start of the innermost dim that the two fields share,
    and must lie inside its item of that dim. The tensor gets a last axis of size 2. With
    `missing=0`, an absent list is empty and an absent span is (0, 0). `optional` works as in
    `Field`.

    `inclusive=True` says that each end in the data is the span's last item; the tensor is half-open
    all the same. Unless `inclusive` is given, a row like `[3, 3, "PER"]` is an error, not an empty
    span. `offsets` is the key of a field with the (begin, end) of each item, in characters or
    seconds. The bounds are then in that unit, and each span becomes the items that it overlaps.

    >>> ents = Spans(("doc", "ent"), over="word")
    >>> collate = fold_collate({"ids": ("doc", "word"), "ents": ents})
    >>> collate([{"ids": [7, 8, 9], "ents": [{"begin": 1, "end": 3}]}])["ents"].tolist()
    [[[1, 3]]]
    """

    full_names: Sequence[str]
    over: str
    keys: Sequence[str] = ("begin", "end")
    _: KW_ONLY
    data_dims: Sequence[Dim] | None = None
    missing: Any = UNSET
    offsets: Any = None
    inclusive: bool | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        self._check_dims()
        if self.inclusive not in (None, True, False):
            raise ValueError(f"inclusive must be True or False, not {self.inclusive!r}")
        if isinstance(self.keys, str) or len(set(self.keys)) != 2 or len(self.keys) != 2:
            raise ValueError(f"keys must name a begin and an end, but is {self.keys!r}")
        self._set("keys", tuple(self.keys))


@dataclass(frozen=True, repr=False)
class Index(_Described):
    """Describes a field of integers that point at items of `over`, such as heads or relations.

    Like a span, an index counts from the start of the innermost dim outside `over` that it shares
    with the field that has `over`. The values -1, `pad_value` and `missing` stand for no target, so
    the last two must be negative. `features` and `optional` work as in `Field`.

    When items are dropped, the indices are renumbered, and an index whose target is gone is dropped
    with its row. But that row may itself be an item that indices point at, such as a word with its
    head. Then the row stays, and the index becomes `pad_value`.

    >>> fields = {"ids": ("doc", "word"), "heads": Index(("doc", "word"), over="word")}
    >>> collate = fold_collate(fields, truncate={"word": slice(1, None)})
    >>> collate([{"ids": [6, 7, 8, 9], "heads": [2, 0, -1, 2]}])["heads"].tolist()
    [[-100, -1, 1]]
    """

    full_names: Sequence[str]
    over: str
    _: KW_ONLY
    data_dims: Sequence[Dim] | None = None
    features: int | Sequence[int] | None = None
    pad_value: int = IGNORED
    missing: Any = UNSET
    optional: bool = False

    def __post_init__(self) -> None:
        self._check_dims()
        self._set("features", _check_features(self.features))
        for name in ("pad_value", "missing")[: 1 if self.missing is UNSET else 2]:
            value = getattr(self, name)
            if not _is_integer(value) or not -(2**63) <= value < 0:
                raise ValueError(
                    f"the {name} of an Index stands for no target, so it must be a negative "
                    f"integer, not {value!r}; write {name}=-1"
                )
            self._set(name, operator.index(value))


Described = Field | Spans | Index


def as_described(field: Any) -> Described:
    """Describes a field, given the names of its dims or a dict of `Field` or `Spans` arguments."""
    if isinstance(field, Mapping):
        return (Spans if "over" in field else Field)(**field)
    return field if isinstance(field, Described) else Field(field)


def _is_integer(value: Any) -> bool:
    return hasattr(value, "__index__") and not isinstance(value, bool)


def _check_vocab(vocab: Any) -> tuple[str, ...] | dict[str, int]:
    """Checks and copies a vocabulary, since the collator must not change with the original."""
    if isinstance(vocab, Mapping):
        return dict(vocab)
    words = getattr(vocab, "names", vocab)
    if isinstance(words, str | Set) or not isinstance(words, Iterable):
        raise ValueError(
            "vocab must be a list of strings in a fixed order, a dict from strings to ids or a "
            f"ClassLabel, not a {type(vocab).__name__}; write sorted(labels) for a set, "
            "tokenizer.get_vocab() for a tokenizer, and its .feature for a List of labels"
        )
    listed = tuple(words)
    for word in listed:
        if not isinstance(word, str):
            raise ValueError(f"vocab must list strings, but holds {word!r}")
    for word, count in Counter(listed).most_common(1):
        if count > 1:
            raise ValueError(f"vocab holds {word!r} more than once; list each string once")
    return listed


def _check_features(features: Any) -> tuple[int, ...] | None:
    if features is None:
        return None
    sizes = tuple(features) if isinstance(features, Iterable) else (features,)
    if not all(_is_integer(size) and size >= 0 for size in sizes):
        raise ValueError(
            f"features must give the size of each feature axis, as in features=(2,), but is "
            f"{features!r}"
        )
    return tuple(map(operator.index, sizes))
