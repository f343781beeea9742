"""Rules for functions that pair the leaves of their operands, and give a plain result."""

from __future__ import annotations

from typing import Any

from ...ops.agree import same_lengths
from ...ops.refold import leaves_of
from ..carrier import Carrier, layout_of, parts
from .follow import Args, Function, Kwargs, Rule, argument, axes_of, paired, subject, unknown
from .leafwise import broadcast_leader


def checked(rule: Rule) -> Rule:
    """Makes `rule` check that its operands agree, whichever axis the function then reduces."""

    def checking(func: Function, args: Args, kwargs: Kwargs) -> Any:
        broadcast_leader((*args, *kwargs.values()))
        return rule(func, args, kwargs)

    return checking


def inner(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for dot products. They pair the last axes, which may be those of the leaves."""
    paired(
        [x for x in (*args, *kwargs.values()) if isinstance(x, Carrier) and x.ndim == axes_of(x)]
    )
    return unknown(func, args, kwargs)


def einsum(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """Operands whose dims have the same letters are paired."""
    operands = args[1] if len(args) == 2 and isinstance(args[1], list | tuple) else args[1:]
    terms = args[0].replace(" ", "").split("->")[0].split(",") if isinstance(args[0], str) else ()
    groups: dict[str, list[Carrier]] = {}
    for term, operand in zip(terms, operands, strict=False):
        if isinstance(operand, Carrier):
            letters = term.replace("...", "." * (operand.ndim - len(term) + 3))
            groups.setdefault(letters[: axes_of(operand)], []).append(operand)
    for group in groups.values():
        paired(group)
    return unknown(func, args, kwargs)


def compares(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """`equal` and `allclose`. Padding must not stand in for a leaf of the other tensor."""
    first, second = subject(args, kwargs), argument(args, kwargs, 1, "other")
    if isinstance(first, Carrier) and isinstance(second, Carrier):
        ours, theirs = layout_of(first), layout_of(second)
        if not same_lengths(ours, theirs):
            return False
        if (ours.data_dims, ours.padding) != (theirs.data_dims, theirs.padding):
            options = {key: value for key, value in kwargs.items() if key not in ("input", "other")}
            leaves = [leaves_of(*parts(x)[:2]) for x in (first, second)]
            return func(*leaves, *args[2:], **options)
    return func(*args, **kwargs)


def gathers(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for gathering across ranks, which refuses a flat tensor.

    A gather needs the same shape on each rank, or it garbles the values, aborts or hangs.
    """
    tensor = argument(args, kwargs, 1, "tensor", "input_tensor")
    layout = layout_of(tensor) if isinstance(tensor, Carrier) else None
    if layout and layout.data_dims[0] not in (0, *dict(layout.padding.widths)):
        raise ValueError(
            f"each rank has its own number of items of {layout.label(layout.data_dims[0])}, so a "
            "flat tensor cannot be gathered; refold it to keep its outermost dim, or gather its "
            "to_nested_lists() as objects"
        )
    return func(*args, **kwargs)
