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
from .._torch import graph_may_break, never_compiled_alone
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number
from . import native, portable
from .attention import Attending
from .exact import promoted
from .groups import EvenGroup, Groups, call_cost
from .portable.one_group import OneGroup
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

    def attention(self, query: Tensor, key: Tensor, value: Tensor, on: Attending) -> Tensor:
        """Scaled dot-product attention inside each sequence, on floats of one dtype."""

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
    if torch._C._len_torch_dispatch_stack():
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None:
            raise RuntimeError("make_fx would keep this batch's lengths; use torch.compile")
        return portable
    if (
        type(data) not in ORDINARY_TYPES
        or not data.is_cpu
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    ):
        return portable
    return native


def backend_for_all(tensors: Sequence[Tensor]) -> Backend:
    """C++ only if it can take each of the tensors."""
    for tensor in tensors:
        if (backend := backend_for(tensor)) is not native:
            break
    return backend


def splice(tensors: Sequence[Tensor], *plan: Any) -> Tensor:
    """`Backend.splice`, for tensors that may differ in dtype."""
    return backend_for_all(tensors).splice(promoted(tensors), *plan)


def leave_graph_if_allowed() -> None:
    """Makes the caller run outside a compiled graph, unless a full graph was asked for.

    The caller must be `never_compiled_alone` or `only_callees_compiled`.
    """
    if is_dynamo_compiling() and graph_may_break():
        torch._dynamo.graph_break()


@never_compiled_alone
def plan_groups(
    layout: Layout, dim: int, device: torch.device, calls: int, pad: bool
) -> Groups | OneGroup:
    """The groups for calling a model on the items of `dim`. With `calls` of 0, the cheapest."""
    if not is_dynamo_compiling():
        lengths = layout.structure.counts(dim, len(layout) - 1)
        if calls < 2 and 0 < layout.leaves == len(lengths) * layout.structure.longest(
            dim, len(layout) - 1
        ):
            return EvenGroup(splice, lengths)
        return Groups(splice, lengths, call_cost(device), calls, pad)
    if not pad:
        raise ValueError(
            "pad=False makes one call for each length, which a full graph cannot do; "
            "compile without fullgraph=True, or compile only the function"
        )
    return OneGroup(layout, dim, device)
