"""The table of the functions that keep structure.

A name stands for the function of that name in `torch` and in `torch.nn.functional`, for
the method, and for their in-place forms.
"""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch import Tensor

from ..._torch import constant_when_compiled
from . import features, indexing, leafwise, losses, pairs, sequences
from .autograd import run_backward
from .features import and_paired, axes_from, axis, both, in_place, view, when
from .follow import Function, Rule, unknown

_POINTWISE = """
    abs absolute acos acosh add addcdiv addcmul angle arccos arccosh arcsin arcsinh arctan
    arctan2 arctanh asin asinh atan atan2 atanh bernoulli bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min
    clip complex conj conj_physical copy_ copysign cos cosh deg2rad digamma div divide eq erf
    erfc erfinv exp exp2 expm1 fill fix float_power floor floor_divide fmax fmin fmod frac
    gcd ge greater greater_equal gt heaviside hypot i0 isclose isfinite isinf isnan
    isneginf isposinf isreal lcm ldexp le lerp less less_equal lgamma log log10 log1p log2
    logaddexp logaddexp2 logical_and logical_not logical_or logical_xor logit lt masked_fill
    maximum minimum mul multiply nan_to_num ne neg negative nextafter not_equal polar positive
    pow rad2deg reciprocal remainder round rsqrt rsub sgn sigmoid sign signbit sin sinc sinh
    sqrt square sub subtract tan tanh true_divide trunc where xlogy

    alpha_dropout dropout
    dist igamma igammac mvlgamma normal poisson polygamma
    celu elu gelu hardshrink hardsigmoid hardswish hardtanh leaky_relu logsigmoid mish relu
    relu6 rrelu selu silu softplus softshrink softsign tanhshrink threshold

    __abs__ __eq__ __ge__ __gt__ __invert__ __le__ __lt__ __ne__ __neg__ __pos__
"""
_OPERATORS = "add and div floordiv lshift mod mul or pow rshift sub truediv xor"
# Every function of `torch.special` is pointwise, except for these.
_SPECIAL = set(torch.special.__all__) - {"log_softmax", "logsumexp", "softmax"}

_PER_LEAF = """
    bucketize embedding isin one_hot prelu view_as_complex view_as_real
    empty_like full_like ones_like rand_like randint_like randn_like zeros_like
"""
_COPIES = """
    bfloat16 bool byte cdouble cfloat char clone contiguous cpu cuda detach double float half
    int long pin_memory resolve_conj resolve_neg short to type type_as xpu
"""
_ELEMENTWISE_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits hinge_embedding_loss huber_loss kl_div
    l1_loss margin_ranking_loss mse_loss poisson_nll_loss smooth_l1_loss soft_margin_loss
"""
_LOSSES_OF_ROWS = """
    cosine_embedding_loss multilabel_margin_loss multilabel_soft_margin_loss triplet_margin_loss
    triplet_margin_with_distance_loss
"""
_ALONG_FIRST_ARGUMENT = """
    all aminmax any argmax argmin count_nonzero cumprod cumsum
    log_softmax logcumsumexp logsumexp mean nanmean
    nansum prod softmax softmin std std_mean sum var var_mean
"""

_SWAP = both(axis(1, "dim0", "axis0"), axis(2, "dim1", "axis1"))
_NAMED_RULES: list[tuple[str, Rule]] = [
    (_POINTWISE, leafwise.pointwise),
    *[(f"__{op}__ __r{op}__ __i{op}__", leafwise.pointwise) for op in _OPERATORS.split()],
    (_PER_LEAF, leafwise.per_leaf),
    (_COPIES, leafwise.copy),
    ("masked_scatter masked_select", leafwise.masked),
    (_ELEMENTWISE_LOSSES, losses.elementwise),
    ("gaussian_nll_loss", losses.gaussian),
    (_LOSSES_OF_ROWS, losses.of_rows),
    ("cross_entropy multi_margin_loss nll_loss", losses.of_classes),
    ("allclose equal", pairs.compares),
    ("dot inner vdot", pairs.inner),
    ("einsum", pairs.einsum),
    ("broadcast_tensors", leafwise.broadcasts),
    ("index_put", indexing.put),
    ("embedding_bag", leafwise.embedding_bag),
    # The shape check that ends every rule is enough here: in row-major order, the same leading
    # sizes hold the same leaves.
    ("reshape reshape_as view view_as", view(lambda *_: True)),
    ("linear", when(features.has_features)),
    ("bilinear pairwise_distance", pairs.checked(when(and_paired(features.has_features)))),
    ("layer_norm rms_norm", when(features.normalizes_features)),
    ("batch_norm group_norm", when(lambda tensor, *_: features.are_features(tensor, 1))),
    ("scaled_dot_product_attention", sequences.scaled_attention),
    ("multi_head_attention_forward", sequences.multi_head_attention),
    ("gru lstm rnn_relu rnn_tanh", sequences.recurrent),
    ("pad", when(features.pads_features)),
    ("permute", view(features.permutes_features)),
    ("broadcast_to expand repeat tile", view(features.adds_no_axis)),
    ("expand_as", features.expand_as),
    ("__matmul__ bmm matmul mm mv", features.matmul),
    ("cat concat concatenate", features.joins(added=0)),
    ("stack", features.joins(added=1)),
    ("hstack", features.joins(added=0, default=1)),
    ("column_stack", features.joins(added=1, default=1)),
    ("dstack", features.joins(added=1, default=2)),
    ("max min", features.extreme),
    (_ALONG_FIRST_ARGUMENT, when(axis(1))),
    ("amax amin cummax cummin index_fill median nanmedian", when(axis(1), picks=True)),
    ("argsort glu", when(axis(1, default=-1))),
    ("mode sort", when(axis(1, default=-1), picks=True)),
    ("index_select narrow select unbind unflatten", view(axis(1))),
    ("chunk repeat_interleave split split_with_sizes tensor_split", view(axis(2))),
    ("norm", when(axis(2))),
    ("kthvalue topk", when(axis(2, default=-1), picks=True)),
    ("diff", when(and_paired(axis(2, default=-1)))),
    ("cross", when(and_paired(axis(2)))),
    ("normalize", when(axis(2, default=1))),
    ("gumbel_softmax", when(axis(4, default=-1))),
    ("roll", view(axis(2, "dims"))),
    ("flip", view(axes_from(1, "dims"))),
    ("flatten", view(axis(1, "start_dim"))),
    ("squeeze", view(axes_from(1, "dim", "axis"))),
    ("unsqueeze", sequences.unsqueeze),
    ("swapaxes swapdims transpose", view(_SWAP)),
    ("moveaxis movedim", view(both(axis(1, "source"), axis(2, "destination")))),
    ("scatter scatter_add", when(and_paired(axis(1)))),
    ("gather", view(and_paired(axis(1)))),
    ("take_along_dim", view(and_paired(axis(2)))),
    ("cosine_similarity", pairs.checked(when(and_paired(axis(2, default=1))))),
    ("__getitem__", indexing.get_item),
    ("__setitem__", indexing.set_item),
    # These replace what the names above gave to their in-place forms.
    ("squeeze_", in_place(axes_from(1, "dim", "axis"))),
    ("unsqueeze_", in_place(axis(1, added=1))),
    ("swapaxes_ swapdims_ transpose_", in_place(_SWAP)),
    ("as_strided_ t_", leafwise.rearranges),
    ("resize_ resize_as_", leafwise.resizes),
]


def _accessor(name: str, kind: str = "__get__") -> Function:
    return getattr(getattr(Tensor, name), kind)


RULES: dict[Any, Rule] = {
    getattr(namespace, spelling): rule
    for names, rule in _NAMED_RULES
    for name in names.split()
    for spelling in (name, name + "_")
    for namespace in (torch, Tensor, torch.nn.functional)
    if callable(getattr(namespace, spelling, None))
}
RULES |= {getattr(torch.special, name): leafwise.pointwise for name in sorted(_SPECIAL)}
RULES |= {
    torch.linalg.norm: when(axis(2)),
    torch.linalg.vector_norm: when(axis(2)),
    torch.linalg.cross: when(and_paired(axis(2, default=-1))),
    torch.linalg.vecdot: pairs.checked(when(and_paired(axis(2, default=-1)))),
    _accessor("real"): leafwise.per_leaf,
    _accessor("imag"): leafwise.per_leaf,
    _accessor("mT"): view(lambda tensor, *_: features.are_features(tensor, -2)),
    _accessor("data"): leafwise.get_data,
    _accessor("data", "__set__"): leafwise.set_data,
    Tensor.backward: run_backward,
    torch.autograd.backward: run_backward,
    torch.autograd.grad: run_backward,
}
# The functions under these names in `torch` itself take a number for their reduction.
for _name in (_ELEMENTWISE_LOSSES + _LOSSES_OF_ROWS).split():
    if hasattr(torch, _name):
        RULES[getattr(torch, _name)] = pairs.checked(unknown)
if torch.distributed.is_available():
    RULES |= {
        function: pairs.gathers
        for name, function in vars(torch.distributed).items()
        if name in ("all_gather", "all_gather_into_tensor", "all_gather_single")
    }
# `torch.export` passes on Python's operators, where everything else passes the tensor's methods.
RULES |= {
    function: RULES[method]
    for name, function in vars(operator).items()
    if name.startswith("__") and callable(method := getattr(Tensor, name, None)) and method in RULES
}
# These two take the table first, and the indices second.
del RULES[torch.embedding], RULES[torch.embedding_bag]

ALL_RULES = (unknown, *dict.fromkeys(RULES.values()))


@constant_when_compiled
def rule_number(func: Function) -> int:
    """The place of a rule in `ALL_RULES`. The compiler calls this, and so never traces `RULES`."""
    return ALL_RULES.index(RULES.get(func, unknown))


@constant_when_compiled
def is_data_getter(func: Function) -> bool:
    return RULES.get(func) is leafwise.get_data
