"""Rules for losses. A loss that averages or sums counts only the leaves."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ...layout.layout import FoldedTensorLayout as Layout
from ...ops.agree import mismatch
from ...ops.refold import leaves_of, refold
from ..carrier import Carrier, layout_of, parts
from .features import and_paired, has_features, when
from .follow import Args, Function, Kwargs, argument, axes_of, follow, paired, subject, unknown
from .leafwise import broadcast_leader, pointwise, require_outer_axes


def _reduces(kwargs: Kwargs) -> bool:
    """Whether the loss reduces. The older `size_average` and `reduce` win over `reduction`."""
    if kwargs.get("reduce") is None and kwargs.get("size_average") is None:
        return kwargs.get("reduction") != "none"
    return kwargs.get("reduce") is None or bool(kwargs["reduce"])


def _plain(tensor: Tensor) -> Tensor:
    return parts(tensor)[0] if isinstance(tensor, Carrier) else tensor


def _on_leaves(
    func: Function, args: Args, kwargs: Kwargs, leaves: Callable[[Any, Tensor], Tensor]
) -> Any:
    """Calls the loss on `leaves(position or keyword, tensor)` in place of each tensor."""

    def given(key: Any, value: Any) -> Any:
        return leaves(key, _plain(value)) if isinstance(value, Tensor) else value

    positional = [given(at, value) for at, value in enumerate(args)]
    return func(*positional, **{key: given(key, value) for key, value in kwargs.items()})


def elementwise(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """A loss whose operands broadcast."""
    operands = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    leader = broadcast_leader(tuple([x for x in operands if isinstance(x, Carrier)]))
    if leader is None or not _reduces(kwargs) or not layout_of(leader).may_pad:
        return pointwise(func, args, kwargs)
    layout, ndim = layout_of(leader), max([x.ndim for x in operands])
    # A plain operand may add axes in front of the dims.
    first, last = ndim - leader.ndim, ndim - leader.ndim + axes_of(leader)

    def leaves(_: Any, tensor: Tensor) -> Tensor:
        if tensor.ndim <= ndim - last:
            return tensor
        tensor = tensor[(None,) * (ndim - tensor.ndim)]
        tensor = tensor.movedim(tuple(range(first, last)), tuple(range(last - first)))
        return leaves_of(tensor.expand(*layout.shape, *tensor.shape[last - first :]), layout)

    if kwargs.get("reduction") != "batchmean":
        return _on_leaves(func, args, kwargs, leaves)
    rows = operands[0].shape[0] if first else layout.structure.count(layout.data_dims[0])
    return _on_leaves(func, args, {**kwargs, "reduction": "sum"}, leaves) / rows


def gaussian(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for `gaussian_nll_loss`, whose variance may lack the last axis of its input."""
    mean, target, variance = args
    if isinstance(variance, Tensor) and variance.shape == mean.shape[:-1]:
        variance = _plain(variance)[..., None]
    return elementwise(func, (mean, target, variance), kwargs)


_keeps_rows = when(and_paired(has_features))


def _needs_no_flattening(leader: Carrier, first: Tensor) -> bool:
    layout = layout_of(leader)
    return layout.is_flat or (first.ndim == axes_of(leader) and not layout.may_pad)


def of_rows(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """A loss of one value for each row of features, such as a triplet loss."""
    leader = paired((*args, *kwargs.values()))
    if leader is None or not _reduces(kwargs) or _needs_no_flattening(leader, args[0]):
        is_even = all(x.ndim == args[0].ndim for x in args if isinstance(x, Carrier))
        return (_keeps_rows if is_even else unknown)(func, args, kwargs)
    layout = layout_of(leader)
    if args[0].ndim == axes_of(leader):
        raise ValueError(
            f"this loss would take {layout.label(layout.data_dims[-1])} and its padding for the "
            "features; give the input a feature axis, or reduce by name"
        )

    def leaves(key: Any, tensor: Tensor) -> Tensor:
        # The signs of a cosine loss have no features. All other operands broadcast.
        is_sign = key == 2 and "margin" in kwargs and "swap" not in kwargs
        tensor = tensor[(None,) * (args[0].ndim - is_sign - tensor.ndim)]
        return leaves_of(tensor.expand(*layout.shape, *tensor.shape[axes_of(leader) :]), layout)

    return _on_leaves(func, args, kwargs, leaves)


def _dim_for_classes(scores: Layout, target: Layout) -> ValueError:
    problem = "this loss would take a dim for its classes, so flatten both operands"
    return mismatch(problem, scores, target, "Write refold(-1) on each, after any align_as")


def of_classes(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """A loss that finds the classes on axis 1 of its input."""
    scores, target = subject(args, kwargs), argument(args, kwargs, 1, "target")
    if isinstance(scores, Carrier) and isinstance(target, Carrier):
        require_outer_axes(scores, target)
        if axes_of(target) > 1 and scores.ndim > 2:
            raise _dim_for_classes(layout_of(scores), layout_of(target))
    if isinstance(scores, Carrier) and axes_of(scores) > 1:
        scores, target = _without_padded_classes(scores, target, kwargs)
        args = (scores, target, *args[2:])
    if isinstance(target, Carrier) and scores.ndim == target.ndim + 1:
        leader = target
    elif isinstance(scores, Carrier):
        leader = scores
    else:
        return unknown(func, args, kwargs)
    layout = layout_of(leader)
    if not _reduces(kwargs) or layout.is_flat:
        return follow(leader, func, args, kwargs)

    def leaves(key: Any, tensor: Tensor) -> Tensor:
        if key == 0:
            tensor = tensor.movedim(1, axes_of(leader))
        return leaves_of(tensor, layout) if key in (0, 1) else tensor

    return _on_leaves(func, args, kwargs, leaves)


def _without_padded_classes(
    scores: Carrier, target: Tensor, kwargs: Kwargs
) -> tuple[Tensor, Tensor]:
    """The operands of a loss that chooses one leaf of each row. Padding gets no probability."""
    data, layout, _ = parts(scores)
    if axes_of(scores) > 2 or (data.ndim > 2 and target.shape == layout.shape):
        raise _dim_for_classes(layout, layout_of(target) if isinstance(target, Carrier) else layout)
    if not layout.may_pad:
        return data, target
    label = layout.label(layout.data_dims[-1])
    if kwargs.get("label_smoothing") or "margin" in kwargs:
        raise ValueError(
            f"this loss would count the padding of {label} among its classes; write the loss with "
            "log_softmax by name"
        )
    if target.ndim == data.ndim:
        # These probabilities multiply the scores, and 0 times an infinity is NaN.
        lowest = torch.finfo(data.dtype).min / 2
        return refold(data, layout, layout, lowest), refold(_plain(target), layout, layout, 0)
    if layout.padding.side == "left":
        raise ValueError(
            f"with {label} padded on the left, a target may or may not count the padding; refold "
            "with padding_side='right' if it does not, and pass as_tensor() if it does"
        )
    return refold(data, layout, layout, -torch.inf), target
