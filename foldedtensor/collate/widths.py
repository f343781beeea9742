"""`pad_to`, and `pad_to_multiple_of` by dim: from these options to the widths of a layout."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..layout.dims import Dim
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import check_size


class Widths(NamedTuple):
    fixed: dict[Dim, int]
    multiples: dict[Dim, int]

    def dims(self) -> list[Dim]:
        return [*self.fixed, *self.multiples]

    def of(self, layout: Layout) -> dict[int, int]:
        """The width of each axis of the layout that the options name."""
        widths, names, depth = {}, layout.full_names or (), len(layout)
        for dim, longest in zip(
            layout.data_dims, layout.structure.widths(layout.data_dims), strict=True
        ):
            for name in (dim, dim - depth, *names[dim : dim + 1]):
                if name in self.multiples:
                    widths[dim] = longest + -longest % self.multiples[name]
                if name in self.fixed:
                    widths[dim] = self.fixed[name]
        return widths


NO_WIDTHS = Widths({}, {})


def check_widths(pad_to: Any, multiple: Any) -> tuple[int | None, Widths]:
    """The multiple that serves every axis but the first, if there is one, and those by dim."""
    if not isinstance(pad_to, Mapping | None):
        raise ValueError(
            f"pad_to must map dims to widths, as in {{'word': 128}}, but is {pad_to!r}"
        )
    by_dim = isinstance(multiple, Mapping)
    fixed = {dim: _size(n, "pad_to", 0) for dim, n in (pad_to or {}).items()}
    multiples = (
        {d: _size(n, "pad_to_multiple_of", 1) for d, n in multiple.items()} if by_dim else {}
    )
    for dim in fixed.keys() & multiples.keys():
        raise ValueError(f"pad_to and pad_to_multiple_of both name {dim!r}; keep one of them")
    overall = None if by_dim or multiple is None else _size(multiple, "pad_to_multiple_of", 1)
    return overall, Widths(fixed, multiples)


def _size(size: Any, option: str, least: int) -> int:
    if not hasattr(size, "__index__"):
        raise ValueError(f"{option} takes whole numbers, as in {{'word': 8}}, not {size!r}")
    return check_size(size, option, least)
