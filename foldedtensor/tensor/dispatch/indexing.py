"""Rules for `x[index]` and `x[index] = value`."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from ..carrier import NO_TRAITS, Carrier, layout_of, rearranged, traits_of
from .follow import Args, Function, Kwargs, argument, axes_of, calling_module, follow, is_integer
from .leafwise import broadcast_leader, require_outer_axes


def _is_mask(item: Any) -> bool:
    return isinstance(item, Tensor) and item.dtype in (torch.bool, torch.uint8)


def _is_basic(item: Any) -> bool:
    return item is None or item is Ellipsis or isinstance(item, slice) or is_integer(item)


def _axes_used(items: Args) -> int:
    counted = [item for item in items if item is not None and item is not Ellipsis]
    return sum([item.ndim if _is_mask(item) else 1 for item in counted])


def _spares_dims(tensor: Carrier, items: Args) -> bool:
    advanced = [item for item in items if not _is_basic(item)]
    # Several advanced indices may send their axes to the front.
    if len(advanced) > 1 or any(not isinstance(item, Tensor | list) for item in advanced):
        return False
    spared = 0
    for item in items:
        if spared >= axes_of(tensor):
            break
        if item is Ellipsis:
            spared += tensor.ndim - _axes_used(items)
        elif isinstance(item, slice):
            spared += 1  # If it cuts the axis, the shape shows it.
        else:
            return False
    return True


def _leader(tensor: Tensor, index: Any) -> Carrier | None:
    """The folded tensor whose layout `tensor[index]` has, if the shape allows."""
    items = index if isinstance(index, tuple) else (index,)
    if len(items) > 1 and items[0] is Ellipsis and _axes_used(items) == tensor.ndim:
        items = items[1:]
    if items and _is_mask(items[0]):
        if isinstance(tensor, Carrier) and isinstance(items[0], Carrier):
            require_outer_axes(tensor, items[0])
        return None
    lookups = 0
    while lookups < len(items) and isinstance(items[lookups], Tensor):
        lookups += 1
    if any(isinstance(item, Carrier) for item in items[:lookups]):
        leader = broadcast_leader(items[:lookups])
        simple = all(_is_basic(item) for item in items[lookups:])
        return leader if simple and not any(_is_mask(item) for item in items) else None
    return tensor if isinstance(tensor, Carrier) and _spares_dims(tensor, items) else None


def _is_cut_by_accelerate(tensor: Any) -> bool:
    """Whether accelerate's `gather_for_metrics` is slicing a tensor without an axis of samples.

    That function keeps as many rows as the last batch has samples, whoever collated the batch. A
    gather across ranks gives a plain tensor, so a folded one has no repeats to drop.
    """
    is_flat = isinstance(tensor, Carrier) and layout_of(tensor).data_dims[0] > 0
    return is_flat and calling_module() == "accelerate.accelerator"


def get_item(func: Function, args: Args, kwargs: Kwargs) -> Any:
    if isinstance(args[1], dict):
        return args[0]._slice(args[1])
    if type(args[1]) is slice and _is_cut_by_accelerate(args[0]):
        return args[0]
    leader = _leader(args[0], args[1])
    if leader is None:
        return func(*args)
    traits = rearranged(traits_of(leader)) if leader is args[0] else NO_TRAITS
    return follow(leader, func, args, kwargs, traits)


def put(func: Function, args: Args, kwargs: Kwargs) -> Any:
    _leader(argument(args, kwargs, 0, "input"), tuple(argument(args, kwargs, 1, "indices")))
    return func(*args, **kwargs)


def set_item(func: Function, args: Args, kwargs: Kwargs) -> Any:
    tensor, index, value = args
    if _leader(tensor, index) is not None and isinstance(value, Carrier):
        broadcast_leader((get_item(Tensor.__getitem__, (tensor, index), kwargs), value))
    return func(*args)
