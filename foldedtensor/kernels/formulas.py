"""The formulas over rows in torch operations, for the `device` and `traced` backends.

Values are (row, feature). Edits in place touch only tensors that a formula has just made.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor

from .._torch import assert_async
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT
from .offsets import owners_and_places, planned

BLOCK = 1024
"""A longer range is added up in blocks of this size, since a long running sum loses precision."""


class Items(Protocol):
    """The ranges of a plan."""

    is_differentiated: bool
    """Whether autograd follows the formula, which then must not lose values or make a NaN."""

    def total(self, leaves: Tensor) -> Tensor:
        """The sum of each range. For int64, it may wrap around."""

    def peak(self, leaves: Tensor) -> Tensor:
        """The largest float of each range."""

    def first(self, leaves: Tensor) -> Tensor: ...

    def spread(self, rows: Tensor) -> Tensor:
        """The row of each leaf's item."""

    def divisors(self, correction: float, dtype: torch.dtype) -> Tensor:
        """Each range's length less the correction; infinite where that is not positive."""


def widen(rows: Tensor) -> Tensor:
    """Casts 16-bit floats to float32, in which they add up."""
    return rows.float() if rows.dtype in (torch.float16, torch.bfloat16) else rows


def total_of_integers(items: Items, leaves: Tensor, is_mean: bool) -> Tensor:
    """The exact sum or the mean of integers, without the float64 that some devices lack."""
    sums = items.total(leaves.long())
    if leaves.dtype is torch.int64:
        # The upper halves cannot wrap around, and tell the true sum to within the lower halves.
        rough = items.total(leaves // 2**32).float() * 2.0**32
        fits = (rough - sums).abs() < 2.0**63
        if is_mean:
            sums = torch.where(fits, sums.to(torch.get_default_dtype()), rough)
        else:
            assert_async(fits.all(), "a sum does not fit in int64")
    return sums / items.divisors(0, torch.get_default_dtype()) if is_mean else sums


def _minus(items: Items, leaves: Tensor, rows: Tensor) -> Tensor:
    spread = items.spread(rows)
    return leaves - spread if items.is_differentiated else torch.sub(leaves, spread, out=spread)


def _from_zero(
    items: Items, function: Callable[[Tensor], Tensor], fresh: Tensor, at_zero: float
) -> Tensor:
    """Applies a function in place. Its slope at 0 is infinite, and is taken for 0."""
    if not items.is_differentiated:
        return function(fresh)
    return torch.where(fresh == 0, at_zero, function(torch.where(fresh == 0, 1, fresh)))


def _shifted(items: Items, leaves: Tensor) -> tuple[Tensor, Tensor]:
    """The leaves less the largest of their item, and that value. An infinity stays one."""
    limit, peak = torch.finfo(leaves.dtype).max, items.peak(leaves.detach())
    shift = peak.clamp(-limit, limit) if items.is_differentiated else peak.clamp_(-limit, limit)
    return _minus(items, leaves, shift), shift


def _normalizer(items: Items, weights: Tensor) -> Tensor:
    """The total weight of each range, with 1 in place of 0.

    The largest weight is 1, so a total is smaller only if all the scores are -inf.
    """
    total = items.total(weights)
    return total + (total == 0) if items.is_differentiated else total.clamp_(min=1)


def _softmax(items: Items, leaves: Tensor, option: float) -> Tensor:
    weights = _shifted(items, leaves)[0].exp_()
    totals = items.spread(_normalizer(items, weights))
    return weights / totals if items.is_differentiated else weights.div_(totals)


def _log_softmax(items: Items, leaves: Tensor, option: float) -> Tensor:
    shifted = _shifted(items, leaves)[0]
    return _minus(items, shifted, _normalizer(items, shifted.exp()).log_())


def _logsumexp(items: Items, leaves: Tensor, option: float) -> Tensor:
    shifted, shift = _shifted(items, leaves)
    return _from_zero(items, Tensor.log_, items.total(shifted.exp_()), -torch.inf).add_(shift)


def _deviations(items: Items, leaves: Tensor) -> Tensor:
    # Counting from a value of the item keeps the precision that a large mean would cost.
    near = _minus(items, leaves, items.first(leaves.detach()))
    return _minus(items, near, items.total(near).div_(items.divisors(0, leaves.dtype)))


def _var(items: Items, leaves: Tensor, option: float) -> Tensor:
    deviations = _deviations(items, leaves)
    squares = deviations * deviations if items.is_differentiated else deviations.square_()
    return items.total(squares).div_(items.divisors(option, leaves.dtype))


def _std(items: Items, leaves: Tensor, option: float) -> Tensor:
    return _from_zero(items, Tensor.sqrt_, _var(items, leaves, option), 0)


def _softmax_backward(items: Items, result: Tensor, grad: Tensor, option: float) -> Tensor:
    return _minus(items, grad, items.total(grad * result)).mul_(result)


def _log_softmax_backward(items: Items, result: Tensor, grad: Tensor, option: float) -> Tensor:
    return torch.addcmul(grad, result.exp(), items.spread(items.total(grad)), value=-1)


def _logsumexp_backward(items: Items, leaves: Tensor, grad: Tensor, option: float) -> Tensor:
    weights = _shifted(items, leaves)[0].exp_()
    return weights.mul_(items.spread(grad / _normalizer(items, weights)))


def _var_backward(items: Items, leaves: Tensor, grad: Tensor, option: float) -> Tensor:
    slopes = (grad / items.divisors(option, leaves.dtype)).mul_(2)
    return _deviations(items, leaves).mul_(items.spread(slopes))


def _std_backward(items: Items, leaves: Tensor, grad: Tensor, option: float) -> Tensor:
    deviations = _deviations(items, leaves)
    norms = items.total(deviations.square()).mul_(items.divisors(option, leaves.dtype)).sqrt_()
    return deviations.mul_(items.spread(torch.where(norms > 0, grad / norms, 0)))


FORMULAS: dict[str, Callable[..., Tensor]] = {
    "any": lambda items, flags, option: items.total(flags.float()) > 0,
    "all": lambda items, flags, option: items.total((~flags).float()) == 0,
    "softmax": _softmax,
    "log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "var": _var,
    "std": _std,
    "softmax backward": _softmax_backward,
    "log_softmax backward": _log_softmax_backward,
    "logsumexp backward": _logsumexp_backward,
    "var backward": _var_backward,
    "std backward": _std_backward,
}
REDUCTIONS = ("any", "all", "logsumexp", "var", "std")
"""The formulas that give a row for each item. The others give one for each leaf."""


def cumsum(
    leaves: Tensor, owners: Tensor, places: Tensor, items: int, longest: int, may_pad: bool
) -> Tensor:
    """The running sums of flat leaves, given the item of each and its place there."""
    numbers = torch.arange(leaves.shape[0], device=leaves.device)
    if leaves.dtype is torch.int64:
        # Differences of one long sum are exact, even where that sum wraps around.
        running = leaves.cumsum(0)
        sums = running - (running - leaves).index_select(0, numbers - places)
        wrapped = ((sums - leaves) ^ sums) & (leaves ^ sums) < 0
        assert_async(~wrapped.any(), "a sum does not fit in int64")
        return sums
    # For floats, those differences would lose precision, and spread a NaN.
    if may_pad:
        cells, width = owners.long() * longest + places, leaves.shape[1]
        padded = leaves.new_zeros(items * longest, width).index_put((cells,), leaves)
        return padded.view(items, longest, width).cumsum(1).flatten(0, 1).index_select(0, cells)
    for doubling in range((longest - 1).bit_length()):
        earlier = leaves.index_select(0, (numbers - 2**doubling).clamp(min=0))
        leaves = leaves + torch.where((places >= 2**doubling)[:, None], earlier, 0)
    return leaves


def pads_little(items: int, longest: int, leaves: int) -> bool:
    return items * longest <= 4 * leaves or longest < 2


def sorting_order(leaves: Tensor, layout: Layout, dim: int, descending: bool) -> list[Tensor]:
    def make(device: torch.device) -> tuple[Tensor, Tensor]:
        owners, places = owners_and_places(layout.structure, dim, len(layout) - 1, device)
        return owners, torch.arange(layout.leaves, device=device) - places

    owners, starts = planned(make, leaves.device)
    order = leaves.argsort(dim=0, descending=descending, stable=True)
    if dim != ROOT:
        order = order.gather(0, owners[order].argsort(dim=0, stable=True))
    return [order, order - starts.view(-1, *[1] * (leaves.ndim - 1))]


_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def signed(tensor: Tensor) -> Tensor:
    """The same bits in a dtype that torch can index, which its wide unsigned ones are not."""
    return tensor.view(_SIGNED[tensor.dtype]) if tensor.dtype in _SIGNED else tensor


def take(rows: Tensor, index: Tensor) -> Tensor:
    taken = signed(rows).index_select(0, index)
    return taken.view(rows.dtype) if rows.dtype in _SIGNED else taken
