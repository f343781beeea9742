"""The stored form of folded tensors, for `pickle`, `torch.save` and DataLoader workers.

Files name the `restore_*` functions of this module, so these names and their arguments
never change; a new format gets a new version. Only lengths, options and values are stored.
A structure refers to the one outside it, so pickle stores a shared dim once.
"""

from __future__ import annotations

import copyreg
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .carrier import Traits, adopt
from .dims import check_data_dims, check_names
from .layout import FoldedTensorLayout as Layout
from .padding import check_pad_value
from .structure import Structure
from .tensor import FoldedTensor

VERSION = 1


def check_version(version: Any) -> None:
    if version != VERSION:
        raise ValueError(
            f"this data is stored in format {version!r}, but this release of foldedtensor "
            f"reads format {VERSION}; a newer release may read it"
        )


def _require(value: Any, kind: Any, what: str) -> None:
    if not isinstance(value, kind):
        raise ValueError(f"the stored data is damaged: {what} is a {type(value).__name__}")


def _store_structure(structure: Structure) -> tuple[Any, ...]:
    lengths = structure.lengths(structure.depth - 1)
    # The first byte is the size of each length, which is little-endian.
    size = np.min_scalar_type(lengths.max(initial=0)).itemsize
    packed = bytes([size]) + lengths.astype(f"<u{size}").tobytes()
    outer = structure.up_to(structure.depth - 2) if structure.depth > 1 else None
    return restore_structure, (VERSION, outer, packed)


def restore_structure(version: int, outer: Structure | None, packed: bytes) -> Structure:
    check_version(version)
    _require(outer, Structure | None, "a structure")
    _require(packed, bytes, "a list of lengths")
    if not packed or packed[0] not in (1, 2, 4, 8) or (len(packed) - 1) % packed[0]:
        raise ValueError("the stored data is damaged: a list of lengths is cut short")
    return Structure.extend(outer, np.frombuffer(packed, f"<u{packed[0]}", offset=1))


def _store_layout(layout: Layout) -> tuple[Any, ...]:
    options = layout.data_dims, layout.full_names, *layout.padding
    return restore_layout, (VERSION, layout.structure, *options)


def restore_layout(
    version: int,
    structure: Structure,
    data_dims: tuple[int, ...],
    names: tuple[str, ...] | None,
    side: str,
    multiple: int,
    widths: tuple[tuple[int, int], ...],
) -> Layout:
    check_version(version)
    _require(structure, Structure, "a structure")
    names = None if names is None else check_names(names, structure.depth)
    layout = Layout(structure, check_data_dims(data_dims, names, structure.depth), names)
    return layout.refolded(None, side, multiple, dict(widths))


def _store_tensor(tensor: FoldedTensor) -> tuple[Any, ...]:
    data = tensor.as_tensor()
    if tensor.is_leaf:
        data = data.detach().requires_grad_(tensor.requires_grad)
    return restore_tensor, (VERSION, data, tensor._layout, tensor._traits._asdict())


def restore_tensor(
    version: int, data: Tensor, layout: Layout, traits: dict[str, Any]
) -> FoldedTensor:
    check_version(version)
    _require(data, Tensor, "a tensor")
    _require(layout, Layout, "a layout")
    _require(traits.get("counted_in"), Layout | None, "a layout")
    check_pad_value(traits.get("pad_value"))
    layout.features_of(data)
    own = data.detach().requires_grad_(data.requires_grad)
    return adopt(own, layout, Traits(**traits))


copyreg.pickle(Structure, _store_structure)
copyreg.pickle(Layout, _store_layout)
copyreg.pickle(FoldedTensor, _store_tensor)
torch.serialization.add_safe_globals([restore_structure, restore_layout, restore_tensor])
