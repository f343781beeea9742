"""Ties each field of spans to the field whose items it counts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..kernels import span_ranges
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure
from ..ops.origin import shared_names
from ..ops.spans import SpanBounds
from .columns import Column


class SpanLink(NamedTuple):
    """Columns are given by their numbers, and dims by theirs in the counted column."""

    spans: int
    counted: int
    over: int
    parent: int
    own_parent: int
    """The number of the parent dim in the column of spans."""


def link_spans(columns: Sequence[Column]) -> list[SpanLink]:
    links = []
    for at, column in enumerate(columns):
        if column.over is None:
            continue
        candidates = []
        for other, counted in enumerate(columns):
            if other != at and column.over in counted.names:
                over = counted.names.index(column.over)
                for name in shared_names(column.names, counted.names, over):
                    parents = counted.names.index(name), column.names.index(name)
                    candidates.append(SpanLink(at, other, over, *parents))
        if not candidates:
            raise ValueError(
                f"field {column.key!r} counts the items of {column.over!r}, but no other "
                f"field has that dim inside one of {column.names}"
            )
        links.append(max(candidates, key=lambda link: link.own_parent))
    return links


def counted_layout(
    link: SpanLink, columns: Sequence[Column], structures: Sequence[Structure]
) -> Layout:
    names = columns[link.counted].names[: link.over + 1]
    return Layout(structures[link.counted].up_to(link.over), (link.over,), names)


def check_spans(
    link: SpanLink, bounds: Tensor, columns: Sequence[Column], structures: Sequence[Structure]
) -> Tensor:
    """The bounds as (span, 2), after checking that each span lies inside its parent."""
    name = str(columns[link.spans].key)
    if len(bounds) == 0:
        return torch.empty(0, 2, dtype=torch.int64, device="cpu")
    if bounds.shape[1:] != (2,):
        path = structures[link.spans].core.path(0)
        found = f"has shape {tuple(bounds.shape[1:])}" if bounds.ndim > 1 else "is one number"
        raise ValueError(f"{name}{path} {found}, but a span is a begin and an end")
    spans = SpanBounds(
        bounds, link.over, link.parent, structures[link.spans], link.own_parent, name
    )
    span_ranges(counted_layout(link, columns, structures), spans)
    return bounds
