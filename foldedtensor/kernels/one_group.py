"""What stands in for `Groups` inside a graph, whose calls cannot follow the lengths."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, encode_pad_value
from .formulas import take
from .groups import made_up_leaf
from .offsets import offsets_of, owners_and_places
from .traced.moves import gather, scatter


def _bounds(layout: Layout, dim: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The first leaf of each row, and its length. A batch without items gets one empty row."""
    offsets = offsets_of(layout.structure, dim, len(layout) - 1, device)
    rows = torch.arange(max(layout.structure.count(dim), 1), device=device)
    starts = offsets[rows]
    return starts[:, None], (torch.cat([offsets[1:], offsets[-1:]])[rows] - starts)[:, None]


def _columns(layout: Layout, dim: int, device: torch.device) -> Tensor:
    leaf = len(layout) - 1
    longest = 1 if dim == leaf else layout.structure.longest(dim, leaf)
    return torch.arange(max(longest, 1), device=device)


class OneGroup:
    """Each item of `dim` in `planned` gets a row. An empty one holds one made-up leaf."""

    def __init__(self, planned: Layout, dim: int, device: torch.device):
        self._is_used = _bounds(planned, dim, device)[1] > 0

    def rows(self, data: Tensor, layout: Layout, dim: int, pad: Number) -> list[Tensor]:
        encode_pad_value(pad, data.dtype)
        leaves, columns = gather(data, layout), _columns(layout, dim, data.device)
        fillers = [leaves.new_full((1, *leaves.shape[1:]), x) for x in (pad, made_up_leaf(data))]
        starts, lengths = _bounds(layout, dim, data.device)
        index = torch.where(columns < lengths, starts + columns + 2, 0)
        index = torch.where(self._is_used, index, 1)
        cells = take(torch.cat([*fillers, leaves]), index.flatten())
        return [cells.view(*index.shape, *leaves.shape[1:])]

    def masks(self, layout: Layout, dim: int, device: torch.device) -> list[Tensor]:
        return [_columns(layout, dim, device) < _bounds(layout, dim, device)[1].clamp(min=1)]

    def leaves(self, rows: Sequence[Tensor], layout: Layout, dim: int) -> Tensor:
        (group,) = rows
        owners, places = owners_and_places(layout.structure, dim, len(layout) - 1, group.device)
        is_used = self._is_used[owners].view(-1, *[1] * (group.ndim - 2))
        return scatter(group[owners, places].masked_fill(~is_used, 0), layout, 0)
