"""What stands in for `Groups` inside a compiled graph, whose calls cannot follow the lengths."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number
from ..groups import made_up_leaf
from .moves import compose, gather, move, scatter


def _as_rows(layout: Layout, dim: int) -> Layout:
    return Layout(layout.structure, (dim, len(layout) - 1), layout.full_names)


def _lengths(layout: Layout, dim: int, device: torch.device) -> Tensor:
    return compose(layout.structure, dim, len(layout) - 1, device).diff()


def _in_graph_of(unused: Tensor, rows: Tensor) -> Tensor:
    """`rows`, whose backward gives `unused` a gradient of zeros. Other ranks may wait for it."""
    return torch.cat([unused[:0], rows])


class OneGroup:
    """Each item of `dim` in `planned` gets a row. An empty one holds one made-up leaf."""

    def __init__(self, planned: Layout, dim: int, device: torch.device):
        self._is_used, self._has_leaves = _lengths(planned, dim, device) > 0, planned.leaves > 0

    def _where_used(self, rows: Tensor, otherwise: Number) -> Tensor:
        unused = ~self._is_used.view(-1, *[1] * (rows.ndim - 1))
        return rows.masked_fill(unused, otherwise)

    def rows(self, data: Tensor, layout: Layout, dim: int, pad: Number) -> list[Tensor]:
        if not self._has_leaves or layout.leaves == 0:
            filler = data.new_full((1, *data.shape[len(layout.data_dims) :]), made_up_leaf(data))
            return [_in_graph_of(gather(data, layout), filler)[None]]
        if dim == len(layout) - 1:
            return [gather(data, layout)[:, None]]
        return [
            self._where_used(move(data, layout, _as_rows(layout, dim), pad), made_up_leaf(data))
        ]

    def masks(self, layout: Layout, dim: int, device: torch.device) -> list[Tensor]:
        if not self._has_leaves:
            return [torch.ones(1, 1, dtype=torch.bool, device=device)]
        places = torch.arange(layout.structure.longest(dim, len(layout) - 1), device=device)
        return [places < _lengths(layout, dim, device).clamp(min=1)[:, None]]

    def leaves(self, rows: Sequence[Tensor], layout: Layout, dim: int) -> Tensor:
        (group,) = rows
        if not self._has_leaves or layout.leaves == 0:
            zeros = group.new_zeros(layout.leaves, *group.shape[2:])
            return scatter(_in_graph_of(group[0], zeros), layout, 0)
        group = self._where_used(group, 0)
        if dim == len(layout) - 1:
            return scatter(group[:, 0], layout, 0)
        return move(group, _as_rows(layout, dim), layout, 0)
