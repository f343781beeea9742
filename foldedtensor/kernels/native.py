"""The backend for the CPU, which calls the C++ kernels."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, get_num_threads
from torch.func import debug_unwrap
from torch.utils.dlpack import from_dlpack, to_dlpack

from .. import _C
from .._torch import is_zero_tensor
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, encode_pad_value
from .backend import MEAN
from .spans import SpanBounds

HAS_DERIVATIVES = False
_KINDS = {name.lower(): kind for name, kind in _C.Linear.__members__.items()}

_C.limit_vectors(torch.backends.cpu.get_cpu_capability())


def lend(tensor: Tensor, geometry: _C.Geometry | int | None = None) -> Any:
    """A capsule over the tensor's values, in row-major order.

    Given its `geometry`, for a kernel that can follow strides, wide rows stay where they lie.
    """
    return _C.borrow(tensor, geometry) or to_dlpack(_readable_copy(tensor))


def _readable_copy(tensor: Tensor) -> Tensor:
    if tensor.numel() * tensor.itemsize > _C.machine_memory():
        raise MemoryError(f"a tensor of shape {tuple(tensor.shape)} does not fit in memory")
    if is_zero_tensor(tensor):
        return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu")
    if tensor.is_sparse:
        # Not `to_dense`, which loses a lone value whose strides are 0.
        dense, sparse = (
            torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu"),
            tensor.coalesce(),
        )
        return dense.index_put_(tuple(sparse.indices()), sparse.values())
    return tensor.contiguous().resolve_conj().resolve_neg()


def for_planning(values: Tensor) -> Any:
    """Flags or integers as a capsule for the C++ plans. The host waits for their device."""
    return _C.borrow(values, None) or lend(debug_unwrap(values.cpu().contiguous()))


def indexer(layout: Layout, device: torch.device) -> Tensor:
    return from_dlpack(_C.indexer(layout.geometry))


def mask(layout: Layout, device: torch.device) -> Tensor:
    try:
        return from_dlpack(_C.mask(layout.geometry))
    except MemoryError as error:
        raise layout.too_large(error) from None


def move_rows(capsule: Any, source: _C.Geometry | None, target: Layout, pad: bytes) -> Tensor:
    """Moves the leaves in a capsule to `target`. Without a `source`, they lie along one axis."""
    try:
        moved = _C.move_rows(capsule, source, target.geometry, pad, get_num_threads())
    except MemoryError as error:
        raise target.too_large(error) from None
    return from_dlpack(moved)


def move(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    geometry, filler = source.geometry, encode_pad_value(pad, data.dtype) if pad else b""
    return move_rows(lend(data, geometry), geometry, target, filler)


def splice(plan: _C.Splicing, pad: Number, *tensors: Tensor) -> Tensor:
    filler = encode_pad_value(pad, tensors[0].dtype) if pad else b""
    capsules = tuple(map(lend, tensors, plan[1]))
    return from_dlpack(_C.splice(capsules, plan, filler, get_num_threads()))


def unsplice(plan: _C.Splicing, grad: Tensor) -> tuple[Tensor, ...]:
    return tuple(map(from_dlpack, _C.unsplice(lend(grad), plan, get_num_threads())))


def repetition(source: Layout, dim: int, target: Layout) -> _C.Splicing:
    return _C.Picks.repeated(target.structure.core, dim), (source.geometry,), target.geometry


def repeat(rows: Tensor, source: Layout, dim: int, target: Layout, pad: Number) -> Tensor:
    return splice(repetition(source, dim, target), pad, rows)


def span_ranges(layout: Layout, spans: SpanBounds) -> _C.Ranges:
    """The leaves inside each span, after checking its bounds. The host waits for their device."""
    nesting = spans.structure
    return _C.Ranges.of_spans(
        layout.structure.core,
        spans.parent,
        spans.over,
        for_planning(spans.bounds),
        None if nesting is None else nesting.core,
        spans.own_parent,
        spans.name,
    )


def plan(
    source: Layout, over: int | SpanBounds, target: Layout | None, device: torch.device
) -> _C.Plan:
    if isinstance(over, int):
        ranges = _C.Ranges.of_items(source.structure.core, over)
    else:
        ranges = span_ranges(source, over)
    return ranges, source.geometry, ranges.count() if target is None else target.geometry


def edges(plan: _C.Plan, last: bool) -> _C.Plan:
    return plan[0].edges(last), plan[1], plan[2]


def member_plans(plan: _C.Plan, for_backward: bool) -> tuple[_C.Plan | None, _C.Plan]:
    ranges, members = plan[0], plan[0].total()
    singles = None if ranges.is_partition() else (ranges.singles(), ranges.leaves(), members)
    return singles, (ranges.packed(), members, ranges.count())


def linear(
    data: Tensor, operand: Tensor | None, plan: _C.Plan, kind: str, backwards: bool
) -> Tensor:
    kernel, values = (_C.spread, lend(data)) if backwards else (_C.reduce, lend(data, plan[1]))
    coefficients = None if operand is None else lend(operand)
    result = from_dlpack(kernel(values, plan, _KINDS[kind], coefficients, get_num_threads()))
    if kind == MEAN and not backwards and not data.dtype.is_floating_point:
        return result.to(torch.get_default_dtype())
    return result


def member_dots(leaves: Tensor, rows: Tensor, plan: _C.Plan) -> Tensor:
    return from_dlpack(_C.member_dots(lend(leaves), lend(rows), plan, get_num_threads()))


def extreme(data: Tensor, plan: _C.Plan, largest: bool, tells: bool) -> tuple[Tensor, Any]:
    values, chosen = _C.extreme(lend(data, plan[1]), plan, largest, tells, get_num_threads())
    return from_dlpack(values), from_dlpack(chosen) if tells else None


def places(chosen: Tensor, plan: _C.Plan, target: Layout | None) -> Tensor:
    flat = chosen.long()
    return flat if target is None or target.is_flat else move_rows(lend(flat), None, target, b"")


def reads_rows(name: str, layout: Layout, dim: int) -> bool:
    return len(layout.data_dims) == 1 or layout.data_dims[-2] <= dim


def per_row(name: str, operands: tuple[Tensor, ...], plan: _C.Plan, option: float) -> Tensor:
    if name in ("any", "all"):
        flags = (lend(operands[0].view(torch.uint8)),)
        return from_dlpack(_C.per_row(name, flags, plan, 0, get_num_threads())).view(torch.bool)
    capsules = tuple(map(lend, operands))
    return from_dlpack(_C.per_row(name, capsules, plan, option, get_num_threads()))


def sortable(leaves: Tensor) -> Tensor:
    """The same values, in a dtype that the kernels can sort."""
    if leaves.dtype in (torch.float32, torch.float64, torch.int64):
        return leaves
    return leaves.float() if leaves.dtype.is_floating_point else leaves.long()


def sorting_order(leaves: Tensor, layout: Layout, dim: int, descending: bool) -> list[Tensor]:
    ranges = _C.Ranges.of_items(layout.structure.core, dim)
    found = _C.sorting_order(lend(sortable(leaves)), ranges, bool(descending), get_num_threads())
    return list(map(from_dlpack, found))
