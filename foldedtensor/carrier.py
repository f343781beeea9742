"""A tensor that carries a layout: the state beneath `FoldedTensor`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .layout import FoldedTensorLayout as Layout
from .padding import Number

if TYPE_CHECKING:
    from .tensor import FoldedTensor


class Traits(NamedTuple):
    """What a tensor knows of its values. Copies keep it; computed results do not."""

    pad_value: Number = 0
    counted_in: Layout | None = None
    """For collated spans: the dims, down to the one whose items they count."""


NO_TRAITS = Traits()
Parts = tuple[Tensor, Layout, Traits]


class _CompilerParts:
    """What `torch.compile` takes as the inputs that a folded tensor stands for.

    A subclass cannot be a graph input, and `as_subclass(Tensor)` does not trace. But the
    compiler evaluates a descriptor like this one outside the graph, on each call.
    """

    def __get__(self, tensor: Carrier | None, owner: type) -> Any:
        if tensor is None:
            return self
        with torch._C.DisableTorchFunctionSubclass():
            data = tensor.as_subclass(Tensor)
        layout, traits = tensor._layout, tensor._traits
        for described in (layout, traits.counted_in):
            if described is not None:
                described.structure.expose_to_compiler(data.device)
        torch._dynamo.maybe_mark_dynamic(data, list(range(len(layout.data_dims))))
        return data, layout, traits


class Carrier(Tensor):
    """It is the real tensor to autograd, so `grad`, hooks and custom functions just work."""

    public_class: ClassVar[type[FoldedTensor]]
    """The class that results get. It adds the methods, which need the modules above this one."""

    _layout: Layout
    _traits: Traits = NO_TRAITS
    _compiler_parts: Any = _CompilerParts()


def parts(tensor: Carrier) -> Parts:
    """The plain tensor, which shares memory and gradients, with its layout and traits."""
    if is_dynamo_compiling():
        return tensor._compiler_parts
    return tensor.as_subclass(Tensor), tensor._layout, tensor._traits


def layout_of(tensor: Carrier) -> Layout:
    return tensor._compiler_parts[1] if is_dynamo_compiling() else tensor._layout


def adopt(fresh: Tensor, layout: Layout, traits: Traits = NO_TRAITS) -> FoldedTensor:
    """Turns a plain tensor that nobody else refers to into a folded one, in place."""
    folded: Any = fresh
    if is_dynamo_compiling():
        folded = fresh.as_subclass(Carrier.public_class)
        folded._compiler_parts = fresh, layout, traits
        folded._traits = traits
    else:
        folded.__class__ = Carrier.public_class
        if traits is not NO_TRAITS:
            folded._traits = traits
    folded._layout = layout
    return folded


def wrap(data: Tensor, layout: Layout, traits: Traits = NO_TRAITS) -> FoldedTensor:
    """A folded view of `data`, which stays as it is."""
    return adopt(data if is_dynamo_compiling() else data.as_subclass(Tensor), layout, traits)


def disown(tensor: Carrier) -> None:
    """Turns a folded tensor whose leaves were moved in place into a plain one."""
    for name in ("_layout", "_traits", "_compiler_parts", "_mask", "_indexer"):
        tensor.__dict__.pop(name, None)
    tensor.__class__ = Tensor  # type: ignore[assignment]
