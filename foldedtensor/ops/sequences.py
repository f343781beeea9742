"""Calling a function of padded rows on groups of sequences."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .._torch import never_compiled_alone, only_callees_compiled
from ..kernels import plan_groups
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, check_size

ANY = "any"
"""The value of `groups` that lets each rank choose its own number of calls."""


class Operand(NamedTuple):
    data: Tensor
    layout: Layout
    dim: int
    """The dim of `layout` whose items are the sequences."""
    pad: Number
    per_sequence: bool = False


def same_calls_on_each_rank(device: torch.device) -> int:
    """A number of groups that does not depend on the lengths, and costs little on this device."""
    return 4 if device.type == "cpu" else 1


def _calls(groups: int | str | None, pad: bool, device: torch.device) -> int:
    if groups is None:
        # The function may talk to the other ranks, which would wait for a call that never comes.
        has_ranks = dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1
        return same_calls_on_each_rank(device) if has_ranks and pad else 0
    if isinstance(groups, str):
        if groups != ANY:
            raise ValueError(f"groups must be a number, None or {ANY!r}, not {groups!r}")
        return 0
    return check_size(groups, "groups", 1)


@only_callees_compiled
def call_on_groups(
    function: Callable[..., Any],
    operands: Sequence[Operand],
    pad: bool,
    groups: int | str | None,
    reduces: bool,
    finish: Callable[[Tensor, Layout], Tensor],
) -> Any:
    """What the function returns, with `finish(values, layout)` in place of each tensor."""
    plan, arguments = _arguments(operands, pad, groups)
    results = []
    for given in arguments:
        results.append(function(*given))
    return _merged(results, "its result", _Merge(plan, operands[0], arguments, reduces, finish))


@never_compiled_alone
def _arguments(operands: Sequence[Operand], pad: bool, groups: int | str | None) -> Any:
    first, columns = operands[0], []
    device = first.data.device
    plan = plan_groups(first.layout, first.dim, device, _calls(groups, pad, device), pad)
    for data, layout, dim, value, per_sequence in operands:
        rows = plan.rows(data, layout, dim, 0 if per_sequence or not pad else value)
        columns.append([group[:, 0] for group in rows] if per_sequence else rows)
    return plan, list(zip(*columns, plan.masks(first.layout, first.dim, device), strict=True))


class _Merge(NamedTuple):
    plan: Any
    first: Operand
    arguments: list[tuple[Tensor, ...]]
    reduces: bool
    finish: Callable[[Tensor, Layout], Tensor]


@never_compiled_alone
def _merged(results: list[Any], path: str, merge: _Merge) -> Any:
    """Merges `results`, which has what each call returned at this path."""
    first = results[0]
    if all(isinstance(result, Tensor) for result in results):
        return _merged_tensor(results, path, merge)
    if any(_keys(result) != _keys(first) or type(result) is not type(first) for result in results):
        raise ValueError(f"the function must return the same parts each time, but {path} differs")
    if first is None:
        return None
    if not isinstance(first, Mapping | tuple | list):
        raise TypeError(
            f"the function must return a tensor, or a tuple or dict of tensors, but {path} is a "
            f"{type(first).__name__}"
        )
    parts = {
        key: _merged([result[key] for result in results], f"{path}[{key!r}]", merge)
        for key in _keys(first)
    }
    if isinstance(first, Mapping):
        return parts
    kind: Any = type(first)
    return kind(*parts.values()) if hasattr(first, "_fields") else kind(list(parts.values()))


def _keys(result: Any) -> list[Any]:
    if isinstance(result, tuple | list):
        return list(range(len(result)))
    return list(result.keys()) if isinstance(result, Mapping) else []


def _merged_tensor(results: list[Tensor], path: str, merge: _Merge) -> Tensor:
    axes = 1 if merge.reduces else 2
    for result, given in zip(results, merge.arguments, strict=True):
        rows = given[-1].shape
        if result.shape[:axes] != rows[:axes]:
            other = "" if merge.reduces else "; reduce_sequences takes one row per sequence"
            raise ValueError(
                f"the function got rows of shape {tuple(rows)}, so the shape of {path} must start "
                f"with {tuple(rows[:axes])}, but it is {tuple(result.shape)}{other}"
            )
        if result.shape[axes:] != results[0].shape[axes:]:
            raise ValueError(
                f"the feature axes of {path} must not depend on the group, but they are "
                f"{tuple(results[0].shape[axes:])} and {tuple(result.shape[axes:])}"
            )
    layout, dim = merge.first.layout, merge.first.dim
    if merge.reduces:
        layout, results = layout.up_to(dim), [result[:, None] for result in results]
    return merge.finish(merge.plan.leaves(results, layout, dim), layout)
