"""Rules for functions that keep structure when they touch only feature axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from ..carrier import NO_TRAITS, Carrier, layout_of, rearranged, relabel, traits_of
from .follow import (
    Args,
    Function,
    Kwargs,
    Rule,
    argument,
    axes_of,
    follow,
    inherited,
    is_integer,
    paired,
    subject,
    unknown,
)
from .leafwise import broadcast_leader, pointwise, rearranges

Condition = Callable[[Carrier, Args, Kwargs], bool]


def are_features(tensor: Carrier, axes: Any, added: int = 0) -> bool:
    """Whether these axes follow those of the dims, once `added` more axes exist."""
    listed = axes if isinstance(axes, tuple | list) else (axes,)
    first, ndim = axes_of(tensor), tensor.ndim + added
    return len(listed) > 0 and all(is_integer(axis) and axis % ndim >= first for axis in listed)


def when(condition: Condition, same_values: bool = False, picks: bool = False) -> Rule:
    """Makes a rule whose result follows the first operand, if that is folded and meets `condition`.

    `same_values` says that the function only moves values, so the result keeps the traits. `picks`
    says that the function chooses among values, so only integer results keep the traits.
    """

    def rule(func: Function, args: Args, kwargs: Kwargs) -> Any:
        first = subject(args, kwargs)
        if isinstance(first, Carrier) and condition(first, args, kwargs):
            traits = rearranged(traits_of(first)) if same_values or picks else NO_TRAITS
            return follow(first, func, args, kwargs, traits, picks)
        return unknown(func, args, kwargs)

    return rule


def view(condition: Condition) -> Rule:
    return when(condition, same_values=True)


def axis(position: int, *names: str, default: Any = None, added: int = 0) -> Condition:
    """The condition that the argument at `position`, or under `names`, has only feature axes."""
    keywords = names or ("dim", "axis")

    def condition(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
        axes = argument(args, kwargs, position, *keywords, default=default)
        return are_features(tensor, axes, added)

    return condition


def axes_from(position: int, *names: str) -> Condition:
    """Like `axis`, for methods that also take their axes one by one."""

    def condition(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
        return are_features(tensor, _listed(args, kwargs, position, *names))

    return condition


def _listed(args: Args, kwargs: Kwargs, position: int, *names: str) -> Any:
    given = argument(args, kwargs, position, *names, default=())
    return given if isinstance(given, tuple | list) else args[position:] or (given,)


def both(first: Condition, second: Condition) -> Condition:
    return lambda tensor, args, kwargs: first(tensor, args, kwargs) and second(tensor, args, kwargs)


def and_paired(condition: Condition) -> Condition:
    """Adds the condition that the other operands agree with the first, leaf by leaf."""

    def checked(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
        operands = (*args, *kwargs.values())
        return condition(tensor, args, kwargs) and broadcast_leader(operands) is tensor

    return checked


def in_place(condition: Condition) -> Rule:
    """Makes a rule for moving axes in place. The rule drops the feature names, which go stale."""

    def rule(func: Function, args: Args, kwargs: Kwargs) -> Any:
        tensor = args[0]
        if not condition(tensor, args, kwargs):
            return rearranges(func, args, kwargs)
        result = func(*args, **kwargs)
        relabel(tensor, layout_of(tensor), traits_of(tensor).naming(None))
        return result

    return rule


def has_features(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
    return tensor.ndim > axes_of(tensor)


def normalizes_features(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
    shape = argument(args, kwargs, 1, "normalized_shape")
    return are_features(tensor, -len(shape) if isinstance(shape, tuple | list) else -1)


def pads_features(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
    return are_features(tensor, -(len(argument(args, kwargs, 1, "pad")) // 2))


def permutes_features(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
    order = _listed(args, kwargs, 1, "dims")[: axes_of(tensor)]
    return [axis % tensor.ndim for axis in order] == list(range(axes_of(tensor)))


def adds_no_axis(tensor: Carrier, args: Args, kwargs: Kwargs) -> bool:
    """Whether a call of `expand` or `repeat` adds no axis. Both put new axes in front."""
    sizes = argument(args, kwargs, 1, "other")
    if isinstance(sizes, Tensor) and sizes.ndim:
        return sizes.ndim == tensor.ndim
    return len(_listed(args, kwargs, 1, "size", "repeats", "dims")) <= tensor.ndim


_expand = view(adds_no_axis)


def expand_as(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """Values of an outer dim, expanded over the inner ones, take the deeper layout."""
    tensor, other = args[0], argument(args, kwargs, 1, "other")
    if (
        isinstance(tensor, Carrier)
        and isinstance(other, Carrier)
        and broadcast_leader((tensor, other)) is other
    ):
        return follow(other, func, args, kwargs)
    return _expand(func, args, kwargs)


_reduce_extreme = when(axis(1), picks=True)


def extreme(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """`max` and `min` reduce an axis, or compare two tensors."""
    compares = isinstance(argument(args, kwargs, 1, "other"), Tensor)
    return (pointwise if compares else _reduce_extreme)(func, args, kwargs)


def matmul(func: Function, args: Args, kwargs: Kwargs) -> Any:
    left, right = subject(args, kwargs), argument(args, kwargs, 1, "other", "mat2", "vec")
    if not (isinstance(left, Tensor) and isinstance(right, Tensor)):
        return unknown(func, args, kwargs)
    if left.ndim == 1 and right.ndim <= 2 and isinstance(right, Carrier) and axes_of(right) == 1:
        paired((left, right))  # The product runs over the leaves of both.
    # With two feature axes, each leaf is a matrix, and the dims are batch axes.
    batched = [x for x in (left, right) if isinstance(x, Carrier) and x.ndim >= axes_of(x) + 2]
    leader = broadcast_leader(tuple(batched))
    if leader is None and isinstance(left, Carrier) and left.ndim > axes_of(left):
        leader = left
    if leader is None or leader.ndim < max(left.ndim, right.ndim):
        return unknown(func, args, kwargs)
    return follow(leader, func, args, kwargs)


def joins(added: int, default: int = 0) -> Rule:
    """Makes the rule for a join that adds `added` axes: `cat` adds none, and `stack` adds one."""

    def rule(func: Function, args: Args, kwargs: Kwargs) -> Any:
        folded = [x for x in argument(args, kwargs, 0, "tensors") if isinstance(x, Carrier)]
        along = argument(args, kwargs, 1, "dim", "axis", default=default)
        if any(are_features(tensor, along, added) for tensor in folded):
            paired(folded)
            traits = rearranged(inherited(folded[0], folded))
            return follow(folded[0], func, args, kwargs, traits, picks=True)
        return unknown(func, args, kwargs)

    return rule
