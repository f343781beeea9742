"""The names of a tensor's axes: those of its `data_dims`, then those of its features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .dims import require_no_repeat

AxisNames = tuple[str | None, ...]


def require_distinct(names: Sequence[Any]) -> None:
    if not all(name is None or isinstance(name, str) for name in names):
        raise ValueError(f"a name is a string or None, but these are {tuple(names)}")
    require_no_repeat(names)


def _split(names: Sequence[Any]) -> tuple[list[Any], list[Any] | None]:
    """The names before `...`, and those after it if it is there."""
    marks = [at for at, name in enumerate(names) if name is ... or name == "..."]
    if len(marks) > 1:
        raise ValueError(f"... can appear only once, but the names are {tuple(names)}")
    return (list(names[: marks[0]]), list(names[marks[0] + 1 :])) if marks else (list(names), None)


def renamed(
    current: AxisNames, axes: Sequence[int], names: Sequence[Any], mapping: Mapping[str, Any]
) -> AxisNames:
    """Returns `current` with the new names from `names` or `mapping`.

    `current` names all dims and features, and `axes` lists those that have an axis. `names` has one
    name for each axis or, without `...`, one for each entry of `current`.
    """
    if names and mapping:
        raise ValueError("give the new names in order or by keyword, not both")
    for old in mapping:
        if old not in current:
            raise ValueError(f"there is no {old!r} to rename among {current}")
    result = [mapping.get(name, name) if name else None for name in current]
    front, back = _split(names)
    if back is None and len(front) == len(current):
        result = front
    elif names:
        count = len(front) + len(back or ())
        if count > len(axes) or (back is None and count < len(axes)):
            raise ValueError(
                f"{count} names do not fit {len(axes)} axes; ... stands for the others"
            )
        named = [*axes[: len(front)], *axes[len(axes) - len(back or ()) :]]
        for at, name in zip(named, front + (back or []), strict=True):
            result[at] = name
    require_distinct(result)
    return tuple(result)


def require_refinement(old: AxisNames, new: AxisNames) -> None:
    for before, after in zip(old, new, strict=True):
        if before is not None and before != after:
            raise ValueError(f"{after!r} conflicts with the name {before!r}; rename() changes it")


def order_axes(current: AxisNames, names: Sequence[Any]) -> list[tuple[int | None, str | None]]:
    """Lists (old axis, name) in the order of `names`, with None for an axis that is new."""
    front, back = _split(names)
    mentioned = front + (back or [])
    require_distinct(mentioned)
    if None in mentioned:
        raise ValueError("align_to orders axes by name, so it cannot take None; use ...")
    rest = [(axis, name) for axis, name in enumerate(current) if name not in mentioned]
    if rest and back is None:
        raise ValueError(
            f"axis {rest[0][0]} of {current} is missing from {tuple(names)}; "
            "... stands for the axes that are not mentioned"
        )
    placed = [(current.index(name) if name in current else None, name) for name in mentioned]
    return [*placed[: len(front)], *rest, *placed[len(front) :]]
