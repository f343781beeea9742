"""What all rules share: finding operands, and giving a result its layout."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ...ops.agree import require_same_leaves
from ..carrier import NO_TRAITS, Carrier, Traits, adopt, disown, layout_of

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Function = Callable[..., Any]
Rule = Callable[[Function, Args, Kwargs], Any]


def argument(args: Args, kwargs: Kwargs, position: int, *names: str, default: Any = None) -> Any:
    if position < len(args):
        return args[position]
    for name in names:
        if name in kwargs:
            return kwargs[name]
    return default


def subject(args: Args, kwargs: Kwargs) -> Any:
    """The tensor that a function or method is applied to."""
    if args:
        return args[0]
    return argument(args, kwargs, 0, "input", "tensor", "query", "x", "x1", "input1")


def is_integer(value: Any) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def axes_of(tensor: Carrier) -> int:
    """How many axes are those of dims."""
    return len(layout_of(tensor).data_dims)


def paired(operands: Iterable[Any]) -> Carrier | None:
    """The first folded operand, after checking that the others have the same leaves."""
    first = None
    for operand in operands:
        if isinstance(operand, Carrier):
            if first is None:
                first = operand
            elif layout_of(operand) is not layout_of(first):
                require_same_leaves(layout_of(first), layout_of(operand), first.device)
    return first


def unknown(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The result is plain, and so is a folded tensor that it is written into."""
    if "out" in kwargs:
        out = kwargs["out"]
        for tensor in out if isinstance(out, tuple | list) else (out,):
            if isinstance(tensor, Carrier):
                disown(tensor)
    return func(*args, **kwargs)


def follow(
    leader: Carrier, func: Function, args: Args, kwargs: Kwargs, traits: Traits = NO_TRAITS
) -> Any:
    """Calls a function that is known to leave each leaf of `leader` where it is.

    Results whose axes were reduced, cut or broadcast stay plain.
    """
    if kwargs and kwargs.get("out") is not None:
        return _follow_into(kwargs["out"], leader, func, args, kwargs)
    result = func(*args, **kwargs)
    if type(result) is Tensor:
        # An operand that is handed back keeps its class, whichever that is.
        first = subject(args, kwargs)
        return first if result is first else _like(leader, result, traits)
    if isinstance(result, tuple | list):
        items = [_like(leader, item, traits) if type(item) is Tensor else item for item in result]
        if is_dynamo_compiling():
            return type(result)(items)
    return result


def _follow_into(out: Any, leader: Carrier, func: Function, args: Args, kwargs: Kwargs) -> Any:
    if not isinstance(out, Carrier):
        return unknown(func, args, kwargs)
    paired((leader, out))
    shape = out.shape
    try:
        return func(*args, **kwargs)
    finally:
        if out.shape != shape:
            disown(out)


def _like(leader: Carrier, result: Tensor, traits: Traits) -> Tensor:
    layout = layout_of(leader)
    ours, theirs, axes = result.shape, leader.shape, len(layout.data_dims)
    if (is_dynamo_compiling() or ours != theirs) and ours[:axes] != theirs[:axes]:
        return result
    return adopt(result, layout, traits)
