"""The stored form of folded tensors, for `pickle`, `torch.save` and DataLoader workers.

Files name the `restore_*` functions of this module, so these names and their arguments
never change; a new format gets a new version. Only lengths, options and values are stored.
A structure refers to the one outside it, so pickle stores a shared dim once.
"""

from __future__ import annotations

import copyreg
import pickle
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .layout import padding
from .layout.axis_names import require_distinct
from .layout.dims import check_data_dims, check_names
from .layout.layout import FoldedTensorLayout as Layout
from .layout.padding import Number
from .layout.structure import Structure
from .loading import loader
from .ops.origin import require_consistent
from .tensor.carrier import Traits, adopt
from .tensor.folded import FoldedTensor

VERSION = 1


def check_version(version: Any) -> None:
    if type(version) is not int or version != VERSION:
        raise ValueError(
            f"this data is stored in format {version!r}, but this release of foldedtensor "
            f"reads format {VERSION}; a newer release may read it"
        )


def damaged(problem: object) -> ValueError:
    return ValueError(f"the stored data is damaged: {problem}")


def require(value: Any, kind: Any, what: str) -> None:
    if not isinstance(value, kind):
        raise damaged(f"{what} is of type {type(value).__name__}")


def builtin(value: Any) -> Any:
    """Enums and NumPy's strings as Python's own types, since `torch.load` refuses others."""
    if type(value) is tuple:
        return tuple([item if type(item) is str else builtin(item) for item in value])
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int) and type(value) is not bool:
        return int(value)
    return float(value) if isinstance(value, float) else value


def _store_structure(structure: Structure) -> tuple[Any, ...]:
    lengths = structure.lengths(structure.depth - 1)
    # The first byte is the size of each length, which is little-endian.
    size = np.min_scalar_type(lengths.max(initial=0)).itemsize
    packed = bytes([size]) + lengths.astype(f"<u{size}").tobytes()
    outer = structure.outside(structure.depth - 1)
    return restore_structure, (VERSION, outer, packed)


def restore_structure(version: int, outer: Structure | None, packed: bytes) -> Structure:
    check_version(version)
    require(outer, Structure | None, "a structure")
    require(packed, bytes, "a list of lengths")
    if not packed or packed[0] not in (1, 2, 4, 8) or (len(packed) - 1) % packed[0]:
        raise damaged("a list of lengths is cut short")
    try:
        return Structure.extend(outer, np.frombuffer(packed, f"<u{packed[0]}", offset=1))
    except ValueError as error:
        raise damaged(error) from None


def _store_layout(layout: Layout) -> tuple[Any, ...]:
    side, multiple, widths = layout.padding
    options = layout.data_dims, builtin(layout.full_names), builtin(side), multiple, widths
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
    require(structure, Structure, "a structure")
    # The checks below are made for users, and would take None or one name for a default.
    require(data_dims, tuple, "data_dims")
    require(names, tuple | None, "full_names")
    require(side, str, "the padding side")
    require(multiple, int, "pad_to_multiple_of")
    try:
        names = None if names is None else check_names(names, structure.depth)
        layout = Layout(structure, check_data_dims(data_dims, names, structure.depth), names)
        layout = layout.refolded(None, side, multiple, dict(widths))
        if widths:
            _ = layout.shape  # This compares each fixed width with the longest row.
    except (TypeError, ValueError) as error:
        raise damaged(error) from None
    if (layout.data_dims, layout.padding.widths) != (data_dims, widths):
        raise damaged(f"the data_dims are {data_dims} and the fixed widths {widths}")
    return layout


def _store_tensor(tensor: FoldedTensor) -> tuple[Any, ...]:
    data = tensor.as_tensor()
    if tensor.is_leaf:
        data = data.detach().requires_grad_(tensor.requires_grad)
    traits = {name: builtin(value) for name, value in tensor._traits._asdict().items()}
    return restore_tensor, (VERSION, data, tensor._layout, traits)


def restore_tensor(
    version: int, data: Tensor, layout: Layout, traits: dict[str, Any]
) -> FoldedTensor:
    check_version(version)
    require(data, Tensor, "a tensor")
    require(layout, Layout, "a layout")
    require(traits, dict, "a tensor's traits")
    if isinstance(data, FoldedTensor) or data.is_nested or data.layout is not torch.strided:
        raise damaged("a tensor's values are not a plain, dense tensor")
    # The first files of this format have only these two.
    if not {"pad_value", "counted_in"} <= traits.keys() <= set(Traits._fields):
        raise damaged(f"a tensor's traits are {list(traits)}")
    checked = Traits(**traits)
    # The dtype need not hold the pad value: casts keep it, and only padding with it is an error.
    require(checked.pad_value, Number, "the pad value")
    require(checked.counted_in, Layout | None, "the layout that spans count in")
    require(checked.is_unsure, bool, "a flag")
    require(checked.is_index, bool, "a flag")
    require(checked.feature_names, tuple | None, "a tuple of feature names")
    try:
        _check_feature_names(checked.feature_names, layout.features_of(data))
        if checked.counted_in is not None:
            require_consistent(checked.counted_in, layout)
    except ValueError as error:
        raise damaged(error) from None
    return adopt(data.detach().requires_grad_(data.requires_grad), layout, checked)


def _check_feature_names(names: tuple[Any, ...] | None, features: tuple[int, ...]) -> None:
    if names is not None:
        require_distinct(names)
        if len(names) != len(features):
            raise ValueError(f"{names} cannot name feature axes of shape {tuple(features)}")


def _save_tensor(pickler: Any, tensor: FoldedTensor) -> None:
    pickler.save_reduce(*_store_tensor(tensor), obj=tensor)


def _teach_python_picklers(kind: Any) -> None:
    """Registers folded tensors with a Python pickler and its subclasses.

    `datasets` pickles a function to find its cached results, and would keep only a tensor's values.
    Its pickler copies this table of the standard one, so any order of imports works.
    """
    kind.dispatch[FoldedTensor] = _save_tensor
    for subclass in kind.__subclasses__():
        _teach_python_picklers(subclass)


copyreg.pickle(Structure, _store_structure)
copyreg.pickle(Layout, _store_layout)
copyreg.pickle(FoldedTensor, _store_tensor)
_teach_python_picklers(pickle._Pickler)
torch.serialization.add_safe_globals([restore_structure, restore_layout, restore_tensor])

# Pickled collators of releases 1.0 and 1.1 name `Padding` and `Unset` under these modules.
sys.modules["foldedtensor.padding"], sys.modules["foldedtensor.loader"] = padding, loader
