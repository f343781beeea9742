"""Where leaves sit, and moving them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ... import _C
from ...layout.devices import for_training, send
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, encode_pad_value
from ...layout.structure import ROOT, Structure

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def descend(structure: Structure, items: Tensor, outer: int, inner: int) -> Tensor:
    """For items of `outer`, the first item of `inner` in each."""
    for dim in range(outer + 1, inner + 1):
        items = structure.up_to(dim).offsets_on(items.device)[items]
    return items


def compose(structure: Structure, outer: int, inner: int, device: torch.device) -> Tensor:
    """The offsets of the items of `inner` among those of `outer`."""
    if outer == inner:
        return torch.arange(structure.count(inner) + 1, device=device)
    return descend(structure, structure.up_to(outer + 1).offsets_on(device), outer + 1, inner)


def parents_of(offsets: Tensor, count: int) -> Tensor:
    items = torch.arange(count, device=offsets.device)
    return torch.searchsorted(offsets, items, right=True) - 1


def owners_of_leaves(layout: Layout, dim: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The item of `dim` that holds each leaf, and the offsets of the leaves among those items."""
    offsets = compose(layout.structure, dim, layout.data_dims[-1], device)
    return parents_of(offsets, layout.leaves), offsets


def indexer(layout: Layout, device: torch.device) -> Tensor:
    structure, outer = layout.structure, ROOT
    positions = torch.zeros(1, dtype=torch.int64, device=device)
    for dim, width in zip(layout.data_dims, layout.shape, strict=True):
        offsets, count = compose(structure, outer, dim, device), structure.count(dim)
        if layout.padding.side == "left":
            shifts = (positions + 1) * width - offsets[1:]
        else:
            shifts = positions * width - offsets[:-1]
        positions = shifts[parents_of(offsets, count)] + torch.arange(count, device=device)
        outer = dim
    return positions


def _positions(layout: Layout, device: torch.device) -> Tensor:
    if is_dynamo_compiling() or torch._C._are_functorch_transforms_active():
        return indexer(layout, device)
    positions = layout.positions
    if positions is None or positions.device != device:
        with for_training():
            positions = indexer(layout, device)
        if type(positions) is Tensor:
            layout.positions = positions
    return positions


def mask(layout: Layout, device: torch.device) -> Tensor:
    return scatter(torch.ones(layout.leaves, dtype=torch.bool, device=device), layout, 0)


def _signed(tensor: Tensor) -> Tensor:
    """The same bits in a dtype that torch can index, which its wide unsigned ones are not."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    taken = _signed(rows).index_select(0, index)
    return taken.view(rows.dtype) if rows.dtype in _SIGNED else taken


def gather(data: Tensor, layout: Layout) -> Tensor:
    """The leaves along one axis; `data` itself if they already are."""
    if layout.is_flat:
        return data
    cells = data.flatten(0, len(layout.data_dims) - 1)
    return take(cells, _positions(layout, data.device))


def scatter(leaves: Tensor, layout: Layout | None, pad: Number) -> Tensor:
    """The reverse of `gather`."""
    if layout is None or layout.is_flat:
        return leaves
    cells = leaves.new_full((math.prod(layout.shape), *leaves.shape[1:]), pad)
    _signed(cells).index_put_((_positions(layout, leaves.device),), _signed(leaves))
    return cells.view(*layout.shape, *leaves.shape[1:])


def move(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    encode_pad_value(pad, data.dtype)
    if source.is_flat and target.is_flat:
        return data.clone()
    return scatter(gather(data, source), target, pad)


def splice(
    tensors: Sequence[Tensor],
    sources: Sequence[Layout | None],
    picks: _C.Picks,
    target: Layout,
    pad: Number,
) -> Tensor:
    encode_pad_value(pad, tensors[0].dtype)
    cells, geometries = [], []
    for tensor, source in zip(tensors, sources, strict=True):
        cells.append(tensor if source is None else tensor.flatten(0, len(source.data_dims) - 1))
        geometries.append(len(tensor) if source is None else source.geometry)
    positions = send(torch._C._from_dlpack(picks.positions(tuple(geometries))), cells[0].device)
    joined = torch.cat(cells) if len(cells) > 1 else cells[0]
    return scatter(take(joined, positions), target, pad)
