"""Reads nested data with the C++ loader, then lays its values out."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from .. import _C
from ..kernels import move_rows
from ..layout.dims import Names, label
from ..layout.dtypes import CODES, INFERRED
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, encode_pad_value, too_much_padding
from ..layout.structure import Structure
from ..ops.refold import refold
from .adapt import adapt, labels_of


class Unset(enum.Enum):
    """The default of `missing`, since `None` is a possible filler."""

    UNSET = "unset"

    def __repr__(self) -> str:
        return "<unset>"


UNSET = Unset.UNSET
UNKNOWN_DIMS = -1
_INT64 = CODES[torch.int64]


class Axes(NamedTuple):
    """The layout that values will get, so that too much padding is refused before they are read."""

    data_dims: tuple[int, ...] | None
    names: Names | None

    def bits(self) -> int:
        """One for each depth that has an axis, as all those below the dims do."""
        dims = self.data_dims or (0,)
        return sum(1 << depth for depth in (*dims, *range(dims[-1] + 1, _C.MAX_DIMS)))

    def refuse(self, widths: dict[int, int]) -> None:
        dim = max(list(widths)[1:] or widths, key=widths.__getitem__)
        name = label(dim, self.names if dim < len(self.names or ()) else None)
        raise too_much_padding(tuple(widths.values()), "it exceeds the memory", name, widths[dim])


def reader(
    name: str,
    keys: tuple[tuple[Any, ...], ...] = (),
    *,
    pair_keys: tuple[str, ...] = (),
    missing: Any = UNSET,
    strict_features: bool = False,
    objects_allowed: bool = False,
) -> _C.Field:
    """How to read one field.

    `name` starts the paths in errors. `keys[i][j]` is the key that stands for the parts i
    to i + j of the field's path. A dict with the two `pair_keys` counts as a pair of its
    values. `strict_features` refuses uneven feature axes, and `objects_allowed` takes a
    field whose leaves are not numbers.
    """
    filler = () if missing is UNSET else (missing,)
    return _C.Field(
        name, keys, pair_keys, filler, strict_features, objects_allowed, adapt, labels_of
    )


def dtype_code(dtype: torch.dtype | None) -> int:
    return INFERRED if dtype is None else CODES[dtype]


def load(
    data: Any, field: _C.Field, dims: int, dtype: int, pad: Number = 0, axes: Axes | None = None
) -> tuple[Any, Structure]:
    """The leaves: a list of objects, or else values of shape (leaf, *features).

    Values come as a tensor, or as the capsule that `as_tensor` makes one from: most go
    straight to `lay_out`, and a tensor would cost a tenth of a small conversion.
    """
    default_float = CODES[torch.get_default_dtype()]
    # Where there is no value to go by, the dtype must still hold the padding.
    fallback = default_float if type(pad) is float and not pad.is_integer() else _INT64
    values, core, dims, depth, live = _C.load(
        data, field, dims, dtype, default_float, fallback, axes
    )
    structure = Structure(core, depth)
    if live:
        values = _join_live(from_dlpack(values), live)
    if depth > dims:
        # Uneven feature axes were read as dims.
        padded = Layout(structure, tuple(range(dims - 1, depth)))
        return refold(as_tensor(values), padded.flattened(), padded, pad), structure.up_to(dims - 1)
    return values, structure


def as_tensor(values: Any) -> Tensor:
    return values if type(values) is Tensor else from_dlpack(values)


def _join_live(values: Tensor, live: list[tuple[int, Tensor]]) -> Tensor:
    devices = {tensor.device for _, tensor in live}
    if len(devices) > 1:
        raise ValueError(f"the tensors are on several devices: {sorted(map(str, devices))}")
    flat, pieces, done = values.view(-1).to(devices.pop()), [], 0
    for start, tensor in live:
        if start > done:
            pieces.append(flat[done:start])
        pieces.append(tensor.reshape(-1).to(values.dtype))
        done = start + tensor.numel()
    return torch.cat([*pieces, flat[done:]]).view(values.shape)


def lay_out(values: Any, layout: Layout, pad: Number) -> Tensor:
    """The values that `load` gave, in a layout."""
    if pad or type(values) is Tensor:
        values = as_tensor(values)
        encode_pad_value(pad, values.dtype)
        return values if layout.is_flat else refold(values, layout.flattened(), layout, pad)
    return from_dlpack(values) if layout.is_flat else move_rows(values, None, layout, b"")
