"""Which torch operations keep structure.

Every call gives the numbers that plain tensors would. `table` assigns some functions a
rule, which checks the folded operands and says which layout the result has. The result
of any other function is plain.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch._C import DisableTorchFunctionSubclass
from torch.compiler import is_compiling

from ..carrier import Carrier, parts
from .autograd import run_backward
from .follow import Args, Kwargs, unknown
from .table import RULES, rule_for


def dispatch(
    cls: type, func: Callable[..., Any], types: Any, args: Args = (), kwargs: Kwargs | None = None
) -> Any:
    """`__torch_function__`."""
    if is_compiling():
        return _trace(func, args, kwargs or {})
    rule = RULES.get(func, unknown)
    if rule is run_backward:
        return run_backward(func, args, kwargs or {})
    with DisableTorchFunctionSubclass():
        return rule(func, args, kwargs or {})


def _unwrap(value: Any) -> Any:
    if isinstance(value, Carrier):
        return parts(value)[0]
    if type(value) in (list, tuple):
        return type(value)([_unwrap(item) for item in value])
    return value


def _trace(func: Callable[..., Any], args: Args, kwargs: Kwargs) -> Any:
    """Applies the same rule, but leaves only plain tensors in the graph."""

    def on_plain(*given: Any, **named: Any) -> Any:
        plain = _unwrap(given)
        result = func(*plain, **{key: _unwrap(value) for key, value in named.items()})
        return given[0] if given and result is plain[0] else result

    return rule_for(func)(on_plain, args, kwargs)
