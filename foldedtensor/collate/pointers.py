"""Ties each field of spans or indices to the field whose items it counts, and checks it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..kernels import span_ranges
from ..kernels.spans import SpanBounds
from ..layout.dtypes import OBJECTS
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Structure
from ..loading.adapt import as_record
from ..loading.loader import UNSET, as_tensor, load, reader
from ..ops.origin import shared_names
from ..ops.overlaps import overlapped_items
from .columns import ABSENT, Column, path_of
from .fields import Field, Index
from .narrow import INDICES, SPANS, Link, first_targets


def link_pointers(columns: Sequence[Column]) -> list[Link]:
    links = []
    for at, column in enumerate(columns):
        field = column.field
        if isinstance(field, Field):
            continue
        role = (INDICES, field.pad_value) if isinstance(field, Index) else (SPANS, field.missing)
        candidates, offsets = [], getattr(field, "offsets", None)
        for other, counted in enumerate(columns):
            may_be_counted = other != at or isinstance(field, Index)
            if field.over in counted.names and may_be_counted and offsets in (None, counted.key):
                over = counted.names.index(field.over)
                for name in shared_names(column.names, counted.names, over):
                    parents = counted.names.index(name), column.names.index(name)
                    candidates.append(Link(at, other, over, *parents, *role))
        if not candidates:
            which = "other field" if offsets is None else f"field {offsets!r}"
            raise ValueError(
                f"field {column.key!r} counts the items of {field.over!r}, but no {which} "
                f"has that dim inside one of {column.names}"
            )
        links.append(max(candidates, key=lambda link: link.own_parent))
    return links


def counted_layout(
    link: Link, columns: Sequence[Column], structures: Sequence[Structure]
) -> Layout:
    names = columns[link.counted].names[: link.over + 1]
    return Layout(structures[link.counted].up_to(link.over), (link.over,), names)


def checked_pointers(
    samples: Any,
    link: Link,
    columns: Sequence[Column],
    values: Sequence[Any],
    structures: Sequence[Structure],
) -> Tensor:
    """The leaves of the field as the batch holds them, each checked to point inside its parent."""
    column, own = columns[link.pointers], structures[link.pointers]
    leaves, field = as_tensor(values[link.pointers]), column.field
    if link.kind == INDICES:
        return _check_indices(link, leaves, columns, structures)
    if leaves.shape[0] == 0:
        return torch.empty(0, 2, dtype=torch.int64, device="cpu")
    if leaves.shape[1:] != (2,):
        found = f"has shape {tuple(leaves.shape[1:])}" if leaves.ndim > 1 else "is one number"
        raise ValueError(
            f"{column.key}{own.core.path(0)} {found}, but a span is a begin and an end"
        )

    bounds = leaves.numpy(force=True)
    absent = None if field.missing is UNSET else bounds[:, 0] == ABSENT
    if field.inclusive is not False and (field.inclusive or field.offsets is None):
        _check_ends(samples, column, own, bounds, absent)
    if field.inclusive:
        bounds[:, 1] += 1
    if field.offsets is not None:
        offsets = as_tensor(values[link.counted])
        bounds = _from_offsets(link, bounds, absent, offsets, columns, structures)
    if absent is not None:
        bounds[absent] = field.missing
    if field.offsets is not None or not leaves.is_cpu:
        leaves = torch.from_numpy(bounds).to(leaves.device)
    spans = SpanBounds(leaves, link.over, link.parent, own, link.own_parent, str(column.key))
    try:
        span_ranges(counted_layout(link, columns, structures), spans)
    except ValueError as error:
        raise ValueError(f"{error}{_advice(link, column)}") from None
    return leaves


def _check_ends(samples: Any, column: Column, own: Structure, bounds: Any, absent: Any) -> None:
    """Refuses the spans that would be empty only through a wrong idea of their ends."""
    inclusive = column.field.inclusive
    wrong = bounds[:, 1] < bounds[:, 0] if inclusive else bounds[:, 1] == bounds[:, 0]
    if absent is not None:
        wrong &= ~absent
    if not np.count_nonzero(wrong):
        return
    if not inclusive:
        wrong &= _have_labels(samples, column)
    for at in wrong.nonzero()[0][:1].tolist():
        problem = (
            "ends before it begins"
            if inclusive
            else "is empty and yet has a label; pass inclusive=True to its Spans if an end is the "
            "span's last item, or inclusive=False to keep empty spans"
        )
        span = tuple(bounds[at].tolist())
        raise ValueError(f"{column.key}{own.core.path(at)} is {span}, which {problem}")


def _have_labels(samples: Any, column: Column) -> Any:
    """For each span, whether it is a row with a value after its bounds."""
    source = reader(str(column.key), path_of(column.key), missing=None)
    try:
        spans = load(samples, source, len(column.names), OBJECTS)[0]
    except ValueError:
        return False  # These spans are not rows, but a dict of two lists.
    return np.array([x is not None and as_record(x) is None and len(x) > 2 for x in spans])


def _from_offsets(
    link: Link,
    bounds: Any,
    absent: Any,
    offsets: Tensor,
    columns: Sequence[Column],
    structures: Sequence[Structure],
) -> Any:
    own, name = structures[link.pointers], str(columns[link.pointers].key)
    counted = offsets, structures[link.counted], link.parent, name, str(columns[link.counted].key)
    if absent is None or not absent.any():
        return overlapped_items(torch.from_numpy(bounds), own, link.own_parent, *counted).numpy()
    # One more dim, in which an absent span has no item, leaves those out.
    own, given = (
        Structure.extend(own, (~absent).astype(np.int64)),
        torch.from_numpy(bounds[~absent]),
    )
    spans = np.zeros((len(bounds), 2), np.int64)
    try:
        spans[~absent] = overlapped_items(given, own, link.own_parent, *counted).numpy()
    except ValueError as error:
        path = rf"^({re.escape(name)}(\[\d+\])+)\[0\]"
        raise ValueError(re.sub(path, r"\1", str(error))) from None
    return spans


def _advice(link: Link, column: Column) -> str:
    """What may be wrong with the description of spans that lie outside their parent."""
    advice = ". Its inclusive end is shown with 1 added" if column.field.inclusive else ""
    if link.own_parent > 0:
        outer, parent = column.names[link.own_parent - 1 : link.own_parent + 1]
        advice += (
            f". These spans count from the start of their {parent!r}; if they count from that of "
            f"their {outer!r}, give {parent!r} another name in their fields, such as 'group'"
        )
    return advice


def _check_indices(
    link: Link, indices: Tensor, columns: Sequence[Column], structures: Sequence[Structure]
) -> Tensor:
    column, own = columns[link.pointers], structures[link.pointers]
    given = indices.cpu().numpy()
    sizes = first_targets(link, own, structures[link.counted], given.ndim)[1]
    wrong = (given >= sizes) | (given < -1)
    if wrong.any():
        wrong &= (given != link.filler) & (given != column.field.missing)
        for row, *inside in np.argwhere(wrong)[:1].tolist():
            names = columns[link.counted].names
            path = own.core.path(row) + "".join([f"[{at}]" for at in inside])
            raise ValueError(
                f"{column.key}{path} is {given[(row, *inside)]}, but its {names[link.parent]!r} "
                f"has {sizes[row].item()} items of {names[link.over]!r}; an index counts them "
                "from 0, and -1 stands for no target"
            )
    return indices
