"""The options of a collator as plain data: for JSON, and for pickles that `torch.load` accepts.

This is a stored format. Lists, strings, numbers and None stand for themselves, and anything else
is a dict with a "type". Mappings are lists of pairs, since writers of JSON may sort keys or turn
them into strings. An option that has its default is left out, so defaults must never change.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from ..stored import builtin, damaged
from .fields import Field, Index, Spans, options_of
from .pack import Pack
from .sort import SortByLength
from .transforms import Pool, PoolSpans, Refold
from .truncate import RandomCrop

FORMAT = 1

_DATACLASSES = (Field, Spans, Index, RandomCrop, Pool, PoolSpans, SortByLength)


def encode(value: Any, as_json: bool) -> Any:
    """Makes an option plain data. Without `as_json`, tuples and foreign objects stay unchanged."""
    kind = type(value)
    if value is None or isinstance(value, str | int):
        return builtin(value)
    if isinstance(value, np.number | np.bool_) and as_json:
        return encode(value.item(), as_json)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else {"type": "float", "text": str(value)}
    if kind is list or kind is tuple:
        return (list if as_json else kind)([encode(item, as_json) for item in value])
    if isinstance(value, torch.dtype):
        return {"type": "dtype", "name": str(value).removeprefix("torch.")}
    if kind is complex:
        return {"type": "complex", "text": str(value)}
    if kind is dict:
        options = {"items": [list(pair) for pair in value.items()]}
    elif kind is slice:
        options = {"start": value.start, "stop": value.stop, "step": value.step}
    elif kind in _DATACLASSES:
        options = options_of(value)
    elif kind is Refold:
        options = value.options()
    elif kind is Pack:
        options = vars(value)
    elif as_json:
        raise ValueError(
            f"to_dict cannot write {value!r} as JSON; leave it out of the collator and apply it to "
            "each batch, or pickle the collator"
        )
    else:
        return value
    return {"type": kind.__name__} | {name: encode(x, as_json) for name, x in options.items()}


def _hashable(value: Any) -> Any:
    return tuple(map(_hashable, value)) if isinstance(value, list) else value


def _pack(**attributes: Any) -> Pack:
    """Rebuilds a `Pack` from what it learnt about its model, so the model is not needed again."""
    pack = Pack(attributes["field"], None)
    if unknown := [name for name in attributes if not hasattr(pack, name)]:
        raise TypeError(f"Pack has no {unknown[0]!r}")
    vars(pack).clear()
    vars(pack).update({name: _hashable(value) for name, value in attributes.items()})
    return pack


_BUILDERS: dict[str, Any] = {kind.__name__: kind for kind in _DATACLASSES} | {
    "float": lambda text: float(text),
    "complex": lambda text: complex(text),
    "dtype": lambda name: getattr(torch, name),
    "dict": lambda items: {_hashable(key): value for key, value in items},
    "slice": lambda start, stop, step: slice(start, stop, step),
    "Refold": lambda dims, **options: Refold(dims, **options),
    "Pack": _pack,
}


def decode(value: Any) -> Any:
    """The reverse of `encode`. An option that the user has replaced by hand stays as it is."""
    if type(value) in (list, tuple):
        return type(value)(map(decode, value))
    if type(value) is not dict or not isinstance(value.get("type"), str):
        return value
    if value["type"] not in _BUILDERS:
        raise damaged(f"a collator has no part of type {value['type']!r}")
    options = {name: decode(item) for name, item in value.items() if name != "type"}
    try:
        return _BUILDERS[value["type"]](**options)
    except (TypeError, KeyError, AttributeError) as error:
        raise damaged(f"the options of a {value['type']} do not fit: {error}") from None


def decode_all(version: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    if type(version) is not int or version != FORMAT:
        raise ValueError(
            f"this collator is stored in format {version!r}, but this release of foldedtensor "
            f"reads format {FORMAT}; a newer release may read it"
        )
    return {name: decode(value) for name, value in options.items()}
