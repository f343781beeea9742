"""Nested lists of strings or other objects that know the names of their dims."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import torch

from ..layout.dims import Names, check_names
from ..stored import VERSION, builtin, check_version, require


class NamedLists(list[Any]):
    """An ordinary list that also has `full_names`, by which a `Batch` selects inside it.

    Libraries rebuild a list as `type(old)(items)`. Such a copy has no names, like a plain list.
    """

    __slots__ = ("full_names",)

    def __init__(self, items: Iterable[Any] = (), full_names: Names | None = None):
        list.__init__(self, items)
        self.full_names = full_names

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_lists, (VERSION, list(self), builtin(self.full_names))


def named(items: list[Any], names: Names | None) -> list[Any]:
    """Gives lists their names. A list of one object per sample needs none, and stays plain."""
    return NamedLists(items, names) if names and len(names) > 1 else items


def restore_lists(version: int, items: list[Any], names: Names | None) -> list[Any]:
    """Stored files name this function, like those of `foldedtensor.stored`."""
    check_version(version)
    require(items, list, "a list")
    require(names, tuple | None, "full_names")
    return named(items, names and check_names(names))


torch.serialization.add_safe_globals([restore_lists])
