"""The one seam between operations and the code that moves and reduces rows.

`native` calls C++, and `portable` is made of torch operations. Both have the functions
of `Backend`, and give the same results.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .. import _C
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number
from . import native, portable
from .spans import SpanBounds

ORDINARY_TYPES: set[type] = {Tensor}
"""The classes whose tensors are nothing but their memory. `FoldedTensor` adds itself."""


class Backend(Protocol):
    """Ranges of leaves are opaque: only the backend that made them can use them.

    A `target` lays out one row per range, and `None` stands for a plain first axis.
    """

    def indexer(self, layout: Layout, device: torch.device) -> Tensor: ...

    def mask(self, layout: Layout, device: torch.device) -> Tensor: ...

    def move(self, data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
        """The same leaves in another layout, always as a new tensor."""

    def splice(
        self,
        tensors: Sequence[Tensor],
        sources: Sequence[Layout | None],
        picks: _C.Picks,
        target: Layout,
        pad: Number,
    ) -> Tensor:
        """The picked leaves, from tensors with one dtype and the same feature axes."""

    def item_ranges(self, layout: Layout, dim: int, device: torch.device) -> Any:
        """The leaves inside each item of `dim`."""

    def span_ranges(self, layout: Layout, spans: SpanBounds, device: torch.device) -> Any:
        """The leaves inside each span, whose bounds are checked."""

    def reduce(
        self, data: Tensor, source: Layout, ranges: Any, target: Layout | None, mode: str
    ) -> Tensor:
        """The sum, mean, max, min, first or last of each range; 0 if it is empty."""

    def attend(
        self, data: Tensor, source: Layout, ranges: Any, target: Layout | None, scores: Tensor
    ) -> Tensor:
        """Each range's sum, weighted by the softmax of its `scores` (one per leaf)."""

    def locate(
        self, data: Tensor, source: Layout, ranges: Any, target: Layout | None, largest: bool
    ) -> tuple[Tensor, Tensor]:
        """The max or min of each range, and its rank there or -1, as (range, *features)."""

    def broadcast(
        self, rows: Tensor, source: Layout, dim: int, target: Layout, pad: Number
    ) -> Tensor:
        """The row of each item of `dim`, repeated for the leaves inside it."""

    def sorting_order(
        self, leaves: Tensor, layout: Layout, dim: int, descending: bool
    ) -> tuple[Tensor, Tensor]:
        """For flat leaves, sorted stably in each item of `dim`: the leaf that goes to each place,
        and its rank in the item."""

    def reduce_rows(
        self,
        name: str,
        data: Tensor,
        source: Layout,
        dim: int,
        target: Layout | None,
        option: float,
    ) -> Tensor:
        """`logsumexp`, `var` or `std` (`option` is the correction) of the floats inside each
        item of `dim`; `any` or `all` of booleans."""

    def map_rows(self, name: str, data: Tensor, layout: Layout, dim: int) -> Tensor:
        """`softmax`, `log_softmax` or `cumsum` (of int64 too) inside each item of `dim`."""


def backend_for(data: Tensor) -> Backend:
    """C++ for an ordinary CPU tensor, unless something has to see each operation.

    That is so under compilers and tracers, `torch.func` and forward-mode autograd.
    """
    if is_dynamo_compiling():
        return portable
    if torch._C._is_tracing():
        raise RuntimeError("torch.jit.trace would keep this batch's lengths; use torch.compile")
    if (
        type(data) not in ORDINARY_TYPES
        or not data.is_cpu
        or torch._C._are_functorch_transforms_active()
        or torch._C._len_torch_dispatch_stack()
        or forward_ad._current_level >= 0
    ):
        return portable
    return native
