"""Between leaves and ranges of them."""

from __future__ import annotations

import math

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..._torch import assert_async, assume
from ...layout.devices import send
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, encode_pad_value
from .. import formulas, native
from ..backend import MEAN
from ..formulas import BLOCK, take, widen
from ..offsets import offsets_of, parents_of
from ..spans import SpanBounds
from .moves import gather, scatter


class _Plan:
    """Ranges of flat leaves. It serves `formulas` as their `Items`."""

    is_differentiated = True

    def __init__(self, source: Layout | None, target: Layout | None, offsets: Tensor, members: int):
        """`offsets` say where each range starts among the members."""
        self.source, self.target, self.offsets = source, target, offsets
        self.count, self.lengths = offsets.shape[0] - 1, offsets[1:] - offsets[:-1]
        self.owners = parents_of(offsets, members)
        self.index: Tensor | None = None
        """The leaf of each member, unless each leaf is one member."""
        self.dim = 0

    @staticmethod
    def of(source: Layout | None, target: Layout | None, begins: Tensor, ends: Tensor) -> _Plan:
        offsets = torch.cat([begins.new_zeros(1), (ends - begins).cumsum(0)])
        members = offsets[-1].item()
        assume(members >= 0)
        made = _Plan(source, target, offsets, members)  # type: ignore[arg-type]
        made.index = made.numbers() + (begins - offsets[:-1]).index_select(0, made.owners)
        return made

    def numbers(self) -> Tensor:
        return torch.arange(self.owners.shape[0], device=self.owners.device)

    def members(self, leaves: Tensor) -> Tensor:
        return leaves if self.index is None else leaves.index_select(0, self.index)

    def add_up(self, members: Tensor) -> Tensor:
        blocks = self.owners + self.numbers() // BLOCK
        size = self.count + members.shape[0] // BLOCK + 1
        # A block without members adds its 0 to a spare range, which is then dropped.
        of_blocks = self.owners.new_full((size,), self.count).scatter(0, blocks, self.owners)
        return _merge(_merge(members, blocks, size), of_blocks, self.count + 1)[:-1].clone()

    def total(self, leaves: Tensor) -> Tensor:
        return self.add_up(self.members(leaves))

    def peak(self, members: Tensor) -> Tensor:
        lowest = -torch.inf if members.is_floating_point() else torch.iinfo(members.dtype).min
        return _merge(members, self.owners, self.count, "amax", lowest)

    def first(self, leaves: Tensor) -> Tensor:
        return _with_blank_row(leaves).index_select(0, self.offsets[:-1])

    def spread(self, rows: Tensor) -> Tensor:
        return rows.index_select(0, self.owners)

    def divisors(self, correction: float, dtype: torch.dtype) -> Tensor:
        sizes = self.lengths.to(dtype)[:, None] - correction
        return torch.where(sizes > 0, sizes, torch.inf)


def _merge(rows: Tensor, owners: Tensor, count: int, how: str = "sum", start: float = 0) -> Tensor:
    blank, index = rows.new_full((count, rows.shape[1]), start), owners[:, None].expand(rows.shape)
    if how == "sum":
        return blank.scatter_add(0, index, rows)
    return blank.scatter_reduce(0, index, rows, how)


def _with_blank_row(rows: Tensor) -> Tensor:
    return torch.cat([rows, rows.new_zeros(1, rows.shape[1])])


def _as_rows(data: Tensor, layout: Layout | None) -> tuple[Tensor, tuple[int, ...]]:
    """The leaves as (leaf, feature), and their feature axes."""
    leaves = gather(data, layout)
    return leaves.reshape(leaves.shape[0], math.prod(leaves.shape[1:])), leaves.shape[1:]


def _from_rows(rows: Tensor, features: tuple[int, ...], layout: Layout | None) -> Tensor:
    return scatter(rows.reshape(rows.shape[0], *features), layout, 0)


def plan(
    source: Layout, over: int | SpanBounds, target: Layout | None, device: torch.device
) -> _Plan:
    structure, leaf = source.structure, len(source) - 1
    if not isinstance(over, SpanBounds):
        made = _Plan(source, target, offsets_of(structure, over, leaf, device), source.leaves)
        made.dim = over
        return made
    if not is_dynamo_compiling():
        # The host gives an error that names the span.
        native.span_ranges(source, over)
    bounds, starts = (
        send(over.bounds, device),
        offsets_of(structure, over.parent, over.over, device),
    )
    parents = torch.zeros_like(bounds[:, 0])
    if over.structure is not None:
        groups = offsets_of(over.structure, over.own_parent, over.structure.depth - 1, device)
        parents = parents_of(groups, bounds.shape[0])
    begins, ends = bounds[:, 0] + starts[parents], bounds[:, 1] + starts[parents]
    valid = (bounds[:, 0] >= 0) & (begins <= ends) & (ends <= starts[parents + 1])
    assert_async(valid.all(), "a span ends before it begins, or leaves its parent")
    firsts = offsets_of(structure, over.over, leaf, device)
    return _Plan.of(source, target, firsts[begins], firsts[ends])


def edges(plan: _Plan, last: bool) -> _Plan:
    sizes = plan.lengths.clamp(max=1)
    members = plan.offsets[1:] - sizes if last else plan.offsets[:-1]
    made = _Plan.of(plan.source, plan.target, members, members + sizes)
    if plan.index is not None:
        made.index = made.members(plan.index)
    return made


def member_plans(plan: _Plan, for_backward: bool) -> tuple[_Plan | None, _Plan]:
    members, singles = plan.owners.shape[0], None
    if plan.index is not None:
        singles = _Plan(None, None, torch.arange(members + 1, device=plan.index.device), members)
        singles.index = plan.index
    return singles, _Plan(None, None, plan.offsets, members)


def repeat(rows: Tensor, source: Layout, dim: int, target: Layout, pad: Number) -> Tensor:
    encode_pad_value(pad, rows.dtype)
    owners = plan(target, dim, source, rows.device).owners
    return scatter(take(gather(rows, source), owners), target, pad)


def linear(data: Tensor, operand: Tensor | None, plan: _Plan, kind: str, backwards: bool) -> Tensor:
    if backwards:  # Only `broadcast` asks for this, since autograd finds the derivatives.
        rows, features = _as_rows(data, plan.target)
        return _from_rows(plan.spread(widen(rows)).to(data.dtype), features, plan.source)
    rows, features = _as_rows(data, plan.source)
    if not rows.is_floating_point():
        result = formulas.total_of_integers(plan, rows, kind == MEAN)
        return _from_rows(result, features, plan.target)
    members = plan.members(widen(rows))
    result = plan.add_up(members if operand is None else members * operand[:, None])
    result = result / plan.divisors(0, result.dtype) if kind == MEAN else result
    return _from_rows(result.to(data.dtype), features, plan.target)


def extreme(data: Tensor, plan: _Plan, largest: bool, tells: bool) -> tuple[Tensor, Tensor]:
    rows, features = _as_rows(data, plan.source)
    members = plan.members(widen(rows))
    keys = members.detach() if members.is_floating_point() else members.long()
    if not largest:
        keys = -keys if keys.is_floating_point() else -1 - keys
    # A NaN wins, and so does the first member of a tie. An empty range gets the blank row.
    count, is_nan = members.shape[0], keys != keys
    peak = plan.peak(keys.masked_fill(is_nan, 0))
    candidates = torch.where(keys == plan.spread(peak), plan.numbers()[:, None], count)
    candidates = torch.where(is_nan, plan.numbers()[:, None] - count, candidates)
    chosen = _merge(candidates, plan.owners, plan.count, "amin", count)
    chosen = torch.where(chosen < 0, chosen + count, chosen)
    values = _with_blank_row(members).gather(0, chosen).to(data.dtype)
    return _from_rows(values, features, plan.target), chosen.reshape(plan.count, *features)


def places(chosen: Tensor, plan: _Plan, target: Layout | None) -> Tensor:
    rows, features = _as_rows(chosen, None)
    found = torch.where(plan.lengths[:, None] > 0, rows - plan.offsets[:-1, None], -1)
    return _from_rows(found, features, target)


def reads_rows(name: str, layout: Layout, dim: int) -> bool:
    return True


def per_row(name: str, operands: tuple[Tensor, ...], plan: _Plan, option: float) -> Tensor:
    leaves, features = _as_rows(operands[0], plan.source)
    if name == "cumsum":
        result = _cumsum(leaves, plan)
    else:
        result = formulas.FORMULAS[name](plan, leaves, option)
    return _from_rows(result, features, plan.target if name in formulas.REDUCTIONS else plan.source)


def _cumsum(leaves: Tensor, plan: _Plan) -> Tensor:
    assert plan.source is not None
    longest = plan.source.structure.longest(plan.dim, len(plan.source) - 1)
    # A graph cannot repeat a step as often as the lengths ask for.
    may_pad = is_dynamo_compiling() or formulas.pads_little(plan.count, longest, len(leaves))
    own = plan.numbers() - plan.offsets.index_select(0, plan.owners)
    return formulas.cumsum(leaves, plan.owners, own, plan.count, longest, may_pad)
