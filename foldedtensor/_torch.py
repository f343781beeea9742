"""Hooks into torch's compiler that have no public name, each with its reason."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function", bound=Callable[..., Any])


def _set_strategy(function: _Function, for_callees: str) -> _Function:
    frames: Any = torch._C._dynamo.eval_frame
    actions = frames._FrameAction.SKIP, getattr(frames._FrameAction, for_callees)
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*actions))
    return function


def never_compiled_alone(function: _Function) -> _Function:
    """Has `torch.compile` run a function and its callees eagerly, unless it traces the caller too.

    `torch.compiler.disable` would stop that tracing as well, and it imports the compiler.
    """
    return _set_strategy(function, "SKIP")


def only_callees_compiled(function: _Function) -> _Function:
    """Like `never_compiled_alone`, but what the function calls is compiled as usual."""
    return _set_strategy(function, "DEFAULT")


def constant_when_compiled(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without its import of the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@constant_when_compiled
def graph_may_break() -> bool:
    """Whether the compiler that is tracing the caller was started without `fullgraph=True`."""
    from torch._dynamo.symbolic_convert import InstructionTranslator

    tracer = InstructionTranslator.current_tx()
    return not (tracer.one_graph or tracer.error_on_graph_break)
