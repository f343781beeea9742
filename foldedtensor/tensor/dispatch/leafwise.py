"""Rules for functions that pair leaves, or map each leaf on its own."""

from __future__ import annotations

from typing import Any

from torch import Tensor

from ...ops.agree import mismatch, require_same_leaves
from ..carrier import Carrier, copied_with_host, disown, host_copy_of, layout_of, relabel, traits_of
from .follow import (
    Args,
    Function,
    Kwargs,
    argument,
    axes_of,
    follow,
    inherited,
    paired,
    subject,
    unknown,
)


def broadcast_leader(operands: Args) -> Carrier | None:
    """The folded operand whose layout the result of broadcasting has, if any does."""
    leader, most_axes = None, 0
    for operand in operands:
        if isinstance(operand, Carrier):
            if leader is None:
                leader = operand
            elif operand is not leader:
                leader = _deeper(leader, operand)
        elif isinstance(operand, Tensor):
            most_axes = max(most_axes, operand.ndim)
    return None if leader is None or (most_axes and most_axes > leader.ndim) else leader


def _deeper(first: Carrier, second: Carrier) -> Carrier:
    ours, theirs = layout_of(first), layout_of(second)
    if ours is not theirs:
        deep, shallow = (second, first) if len(theirs) > len(ours) else (first, second)
        layout, axes = layout_of(deep), axes_of(shallow)
        # Values of an outer dim broadcast safely if they have size 1 on the inner axes.
        dim = layout_of(shallow).data_dims[-1]
        if dim in layout.data_dims and all(n == 1 for n in shallow.shape[axes : axes_of(deep)]):
            layout = layout.up_to(dim)
        pair = (layout, theirs) if deep is first else (ours, layout)
        require_same_leaves(*pair)
    else:
        deep = first
    if first.ndim != second.ndim:
        shapes = f"{tuple(first.shape)} with {tuple(second.shape)}"
        advice = "Give both as many feature axes, as with unsqueeze(-1), after any align_as"
        problem = f"broadcasting {shapes} would line up a dim with another axis"
        raise mismatch(problem, ours, theirs, advice)
    return deep


def pointwise(func: Function, args: Args, kwargs: Kwargs) -> Any:
    operands = (*args, *kwargs.values()) if kwargs else args
    leader = broadcast_leader(operands)
    if leader is None:
        return unknown(func, args, kwargs)
    traits = inherited(leader, operands)
    if traits.counted_in is None:
        return follow(leader, func, args, kwargs, traits, picks=True)
    result = follow(leader, func, args, kwargs, traits.unsure(), picks=True)
    if result is leader:  # The leader was edited in place.
        relabel(leader, layout_of(leader), traits_of(leader).unsure())
    return result


def masked(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """`masked_select` and `masked_scatter`: only the mask is paired with the tensor."""
    broadcast_leader((subject(args, kwargs), argument(args, kwargs, 1, "mask")))
    return unknown(func, args, kwargs)


def broadcasts(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """`broadcast_tensors`, whose results are about to be paired."""
    broadcast_leader(args)
    return func(*args, **kwargs)


def require_outer_axes(tensor: Carrier, outer: Carrier) -> None:
    """Checks that the leaves of `outer` are the items of a dim of `tensor`, on the same axes."""
    layout, own = layout_of(tensor), layout_of(outer)
    dim = own.data_dims[-1]
    require_same_leaves(layout.up_to(dim) if dim in layout.data_dims else layout, own)


def per_leaf(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The result follows the first operand, whatever the others are."""
    first = subject(args, kwargs)
    if isinstance(first, Carrier):
        return follow(first, func, args, kwargs)
    return unknown(func, args, kwargs)


def copy(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for copies and casts, which keep the traits. Spans and indices keep a host copy."""
    first = subject(args, kwargs)
    if not isinstance(first, Carrier):
        return unknown(func, args, kwargs)
    traits = traits_of(first)
    if traits.counted_in is None:
        return follow(first, func, args, kwargs, traits)
    return copied_with_host(first, lambda: follow(first, func, args, kwargs, traits))


def get_data(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for `x.data`. It drops the host's copy, since edits through `data` are uncounted."""
    if host_copy_of(args[0]):
        args[0]._host_copy = None
    return copy(func, args, kwargs)


def set_data(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """`x.data = y` keeps the layout of `x` as `x.with_data(y)` would, if `y` fits."""
    tensor, data = args
    if isinstance(tensor, Carrier):
        paired(args)
        tensor._host_copy = None
        if data.shape[: axes_of(tensor)] != tensor.shape[: axes_of(tensor)]:
            disown(tensor)
        elif data.ndim != tensor.ndim:
            relabel(tensor, layout_of(tensor), traits_of(tensor).naming(None))
    return func(*args)


def rearranges(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for a function that moves leaves in place. Its first operand becomes plain."""
    result = func(*args, **kwargs)
    if isinstance(args[0], Carrier):
        disown(args[0])
    return result


def resizes(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for resizing in place, which first copies memory that cannot grow.

    Memory from the C++ kernels is such memory, and torch would leave the tensor corrupt.
    """
    tensor = args[0]
    if isinstance(tensor, Carrier) and not tensor.untyped_storage().resizable():
        tensor.data = tensor.clone()
    return rearranges(func, args, kwargs)


def embedding_bag(func: Function, args: Args, kwargs: Kwargs) -> Any:
    offsets = argument(args, kwargs, 2, "offsets")
    if isinstance(offsets, Carrier):
        return follow(offsets, func, args, kwargs)
    return unknown(func, args, kwargs)
