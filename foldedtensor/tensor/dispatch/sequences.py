"""Rules for layers that mix the leaves along an axis: attention and RNNs."""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn

from ..carrier import Carrier, layout_of
from .features import axis, has_features, view
from .follow import (
    Args,
    Function,
    Kwargs,
    argument,
    calling_module,
    follow,
    paired,
    subject,
    unknown,
)


def _refuse_joined(tensor: Any, layer: str) -> None:
    """Refuses a tensor whose first axis joins several samples, since `layer` mixes along it."""
    if isinstance(tensor, Carrier):
        layout = layout_of(tensor)
        if layout.data_dims[0] > 0 and layout.structure.count(0) > 1:
            raise ValueError(
                f"{layer} would mix the samples of this batch, since one axis joins all their "
                f"items of {layout.label(layout.data_dims[0])}; run it with map_sequences, or use "
                "attention, which stays inside each sequence"
            )


def _attention_operands(args: Args, kwargs: Kwargs) -> tuple[Any, Any, Any]:
    key, value = argument(args, kwargs, 1, "key"), argument(args, kwargs, 2, "value")
    paired((key, value))
    return subject(args, kwargs), key, value


def scaled_attention(func: Function, args: Args, kwargs: Kwargs) -> Any:
    query, key, value = _attention_operands(args, kwargs)
    if argument(args, kwargs, 3, "attn_mask") is None:
        for tensor in (key, value):
            _refuse_joined(tensor if tensor.ndim == 2 else None, "attention without a mask")
    tensors = [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]
    keeps_axes = all(x.ndim <= query.ndim for x in tensors)
    if isinstance(query, Carrier) and keeps_axes and has_features(query, args, kwargs):
        return follow(query, func, args, kwargs)
    return unknown(func, args, kwargs)


def multi_head_attention(func: Function, args: Args, kwargs: Kwargs) -> Any:
    _, key, value = _attention_operands(args, kwargs)
    if argument(args, kwargs, 16, "attn_mask") is None:
        for tensor in (key, value):
            _refuse_joined(tensor, "attention without a mask")
    return unknown(func, args, kwargs)


def recurrent(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for RNNs.

    The last argument is `batch_first`, unless the second has the sizes of a packed sequence.
    """
    if isinstance(args[2], list | tuple) and type(args[3]) is bool and not args[-1]:
        _refuse_joined(args[0], "an RNN")
    return unknown(func, args, kwargs)


_adds_a_feature_axis = view(axis(1, added=1))


def unsqueeze(func: Function, args: Args, kwargs: Kwargs) -> Any:
    """The rule for `unsqueeze`, which also checks the input of an RNN.

    An RNN with `batch_first` puts an axis in front of a lone sequence, which makes it plain.
    """
    is_in_front = len(args) == 2 and type(args[1]) is int and args[1] == 0 and args[0].ndim == 2
    if is_in_front and calling_module() == nn.RNNBase.__module__:
        _refuse_joined(args[0], "an RNN")
    return _adds_a_feature_axis(func, args, kwargs)
