"""Ties each field of spans or indices to the field whose items it counts, and checks it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels import span_ranges
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure
from ..loading.loader import as_tensor
from ..ops.origin import shared_names
from ..ops.spans import SpanBounds
from .columns import Column
from .fields import Field, Index
from .narrow import INDICES, SPANS, Link, first_targets


def link_pointers(columns: Sequence[Column]) -> list[Link]:
    links = []
    for at, column in enumerate(columns):
        field = column.field
        if isinstance(field, Field):
            continue
        role = (INDICES, field.pad_value) if isinstance(field, Index) else (SPANS, field.missing)
        candidates = []
        for other, counted in enumerate(columns):
            if field.over in counted.names and (other != at or isinstance(field, Index)):
                over = counted.names.index(field.over)
                for name in shared_names(column.names, counted.names, over):
                    parents = counted.names.index(name), column.names.index(name)
                    candidates.append(Link(at, other, over, *parents, *role))
        if not candidates:
            raise ValueError(
                f"field {column.key!r} counts the items of {field.over!r}, but no other "
                f"field has that dim inside one of {column.names}"
            )
        links.append(max(candidates, key=lambda link: link.own_parent))
    return links


def counted_layout(
    link: Link, columns: Sequence[Column], structures: Sequence[Structure]
) -> Layout:
    names = columns[link.counted].names[: link.over + 1]
    return Layout(structures[link.counted].up_to(link.over), (link.over,), names)


def checked_pointers(
    link: Link, columns: Sequence[Column], values: Sequence[Any], structures: Sequence[Structure]
) -> Tensor:
    """The leaves of the field, after checking that each points inside its parent."""
    check = _check_spans if link.kind == SPANS else _check_indices
    return check(link, as_tensor(values[link.pointers]), columns, structures)


def _check_spans(
    link: Link, bounds: Tensor, columns: Sequence[Column], structures: Sequence[Structure]
) -> Tensor:
    name, own = str(columns[link.pointers].key), structures[link.pointers]
    if len(bounds) == 0:
        return torch.empty(0, 2, dtype=torch.int64, device="cpu")
    if bounds.shape[1:] != (2,):
        found = f"has shape {tuple(bounds.shape[1:])}" if bounds.ndim > 1 else "is one number"
        raise ValueError(f"{name}{own.core.path(0)} {found}, but a span is a begin and an end")
    spans = SpanBounds(bounds, link.over, link.parent, own, link.own_parent, name)
    span_ranges(counted_layout(link, columns, structures), spans)
    return bounds


def _check_indices(
    link: Link, indices: Tensor, columns: Sequence[Column], structures: Sequence[Structure]
) -> Tensor:
    column, own = columns[link.pointers], structures[link.pointers]
    given = indices.cpu().numpy()
    sizes = first_targets(link, own, structures[link.counted])[1]
    wrong = (given >= sizes.reshape(-1, *[1] * (given.ndim - 1))) | (given < -1)
    if wrong.any():
        wrong &= (given != link.filler) & (given != column.field.missing)
        for row, *inside in np.argwhere(wrong)[:1].tolist():
            names = columns[link.counted].names
            path = own.core.path(row) + "".join([f"[{at}]" for at in inside])
            raise ValueError(
                f"{column.key}{path} is {given[(row, *inside)]}, but its {names[link.parent]!r} "
                f"has {sizes[row]} items of {names[link.over]!r}; an index counts them from 0, "
                "and -1 stands for no target"
            )
    return indices
