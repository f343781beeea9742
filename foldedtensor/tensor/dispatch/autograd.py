"""The rule for the functions that run a backward pass."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from ..carrier import Carrier
from .follow import Args, Function, Kwargs


def run_backward(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """Runs a backward pass, with stand-ins for the folded tensors.

    Other rules turn dispatch off while they run. Here that would reach hooks and the
    forward passes that checkpointing repeats, whose folded tensors would turn plain.
    """
    with torch.enable_grad():
        if isinstance(args[0], Tensor):
            outputs: Any = args[0].as_subclass(Tensor)
        else:
            outputs = [x.as_subclass(Tensor) if isinstance(x, Carrier) else x for x in args[0]]
    if func is Tensor.backward:
        return func(outputs, *args[1:], **kwargs)

    options = dict(kwargs)
    inputs = args[1] if len(args) > 1 else options.pop("inputs", None)
    if inputs is None:
        return func(outputs, **options)
    edges = [get_gradient_edge(x) if isinstance(x, Carrier) else x for x in inputs]
    if func is torch.autograd.backward:
        for tensor in inputs:
            if isinstance(tensor, Carrier):
                tensor.retain_grad()
        return func(outputs, inputs=edges, **options)

    # torch cannot make zeros for an edge, which has no shape.
    materialize = options.pop("materialize_grads", False)
    grads = func(outputs, edges, **options)
    if not materialize:
        return grads
    tracked = options.get("create_graph", False)
    return tuple(
        x.new_zeros(x.shape, requires_grad=tracked) if grad is None else grad
        for x, grad in zip(inputs, grads, strict=True)
    )
