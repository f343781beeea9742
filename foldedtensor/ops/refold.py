"""The same leaves in another layout."""

from __future__ import annotations

from torch import Tensor

from ..kernels import backend_for
from ..kernels.moves import move
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number


def refold(data: Tensor, source: Layout, target: Layout, pad: Number = 0) -> Tensor:
    """Copies the leaves into `target`. `pad` is ignored if the target cannot have padding."""
    return move(backend_for(data), data, source, target, 0 if not pad or target.is_flat else pad)


def leaves_of(data: Tensor, layout: Layout) -> Tensor:
    """The leaves along one axis; `data` itself if they already are."""
    return data if layout.is_flat else refold(data, layout, layout.flattened())


def from_leaves(leaves: Tensor, layout: Layout, pad: Number = 0) -> Tensor:
    """The reverse of `leaves_of`."""
    return leaves if layout.is_flat else refold(leaves, layout.flattened(), layout, pad)
