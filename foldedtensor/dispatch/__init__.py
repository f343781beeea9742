"""Which torch operations keep structure.

Every call gives the numbers that plain tensors would. `table` assigns some functions a
rule, which checks the folded operands and says which layout the result has. The result
of any other function is plain.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch._C import DisableTorchFunctionSubclass
from torch.compiler import is_dynamo_compiling

from ..carrier import computed
from .autograd import run_backward
from .follow import Args, Kwargs, unknown
from .leafwise import pointwise
from .table import ALL_RULES, RULES, rule_number


def dispatch(
    cls: Any, func: Callable[..., Any], types: Any, args: Args = (), kwargs: Kwargs | None = None
) -> Any:
    """`__torch_function__`."""
    if is_dynamo_compiling():
        with DisableTorchFunctionSubclass():
            return ALL_RULES[rule_number(func)](func, args, kwargs or {})
    rule = RULES.get(func, unknown)
    if rule is run_backward:
        return run_backward(func, args, kwargs or {})
    with DisableTorchFunctionSubclass():
        if rule is pointwise and not kwargs and type(first := args[0]) is cls:
            # What the rule comes to for `x.f()`, `x * 2` and `x + y` in one layout.
            last = args[-1]
            if len(args) < 3 and (
                last is first
                or type(last) in (int, float)
                or (type(last) is cls and last._layout is first._layout and last.ndim == first.ndim)
            ):
                result = func(*args)
                if type(result) is Tensor and result.ndim:
                    result.__class__ = cls
                    result._layout = first._layout  # type: ignore[attr-defined]
                    if first._traits.feature_names:
                        result._traits = computed(first._traits)  # type: ignore[attr-defined]
                return result
        return rule(func, args, kwargs or {})
