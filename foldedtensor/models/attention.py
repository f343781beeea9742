"""`attention`."""

from __future__ import annotations

import torch
from torch import Tensor

from .._torch import never_compiled_alone
from ..kernels import attend_in_sequences, leave_graph_if_allowed
from ..kernels.attention import Attending
from ..layout.dims import Dim
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import ROOT
from ..ops.agree import mismatch, same_groups, same_lengths
from ..ops.refold import refold
from ..tensor.carrier import Carrier, adopt, computed, parts
from ..tensor.folded import FoldedTensor

_FLOATS = (torch.float32, torch.float64, torch.bfloat16, torch.float16)


@never_compiled_alone
def attention(
    query: FoldedTensor,
    key: FoldedTensor,
    value: FoldedTensor,
    dim: Dim,
    *,
    causal: bool = False,
    dropout_p: float = 0.0,
    scale: float | None = None,
) -> FoldedTensor:
    """Computes scaled dot-product attention inside each item of `dim`.

    The feature axes are (heads, width) or (width,). Any layout works, and the result has that of
    `query`. Keys and values may have other lengths than the queries. They may also have fewer
    heads, if their number divides that of the queries' heads. A query whose item has no keys gets
    0. With `causal`, a leaf sees only itself and earlier leaves, so each item needs as many keys as
    queries. `dropout_p` and `scale` are those of torch's `scaled_dot_product_attention`: pass a
    `dropout_p` of 0 when evaluating.

    >>> x = as_folded_tensor([[[1.0], [3.0]], [[5.0]]], full_names=("doc", "word"))
    >>> attention(query=x * 0, key=x, value=x, dim="doc").to_nested_lists()
    [[[2.0], [2.0]], [[5.0]]]
    """
    leave_graph_if_allowed()
    for name, tensor in (("query", query), ("key", key), ("value", value)):
        if not isinstance(tensor, Carrier):
            raise TypeError(f"{name} is a {type(tensor).__name__}, but must be a FoldedTensor")
    if isinstance(scale, Tensor):
        raise TypeError("scale must be a number; to learn a scale, multiply the query by it")
    if not 0 <= dropout_p <= 1:
        raise ValueError(f"dropout_p must be from 0 to 1, not {dropout_p}")
    (q, queries, traits), (k, keys, _), (v, values, _) = parts(query), parts(key), parts(value)
    if not same_lengths(keys, values):
        raise mismatch("the keys and the values have different lengths", keys, values, "")
    if (values.data_dims, values.padding) != (keys.data_dims, keys.padding):
        v = refold(v, values, keys)
    query_dim, key_dim = _sequence_dims(queries, keys, dim, causal)

    features = queries.features_of(q), keys.features_of(k), keys.features_of(v)
    _check_features(*features)
    q, k, v = _in_one_dtype(q, k, v)
    has_heads = len(features[0]) == 2
    if not has_heads:
        q, k, v = q.unsqueeze(-2), k.unsqueeze(-2), v.unsqueeze(-2)
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    on = Attending(queries, query_dim, keys, key_dim, bool(causal), dropout_p, scale)
    result = attend_in_sequences(q, k, v, on)
    return adopt(result if has_heads else result.squeeze(-2), queries, computed(traits))


def _sequence_dims(queries: Layout, keys: Layout, dim: Dim, causal: bool) -> tuple[int, int]:
    """The number of `dim` in each layout, after checking that they have the same sequences."""
    ours, theirs = queries.dim(dim), keys.dim(dim)
    first, second = queries.structure, keys.structure
    if first is second and ours == theirs:
        return ours, theirs
    if ours == theirs:
        same = same_lengths(queries.up_to(ours), keys.up_to(theirs))
    else:
        same = same_groups(first, (ROOT, ours), second, (ROOT, theirs))
    if not same:
        problem = f"the queries and the keys have different items of {queries.label(ours)}"
        raise mismatch(problem, queries, keys, "")
    leaves = (ours, len(queries) - 1), (theirs, len(keys) - 1)
    if causal and not same_groups(first, leaves[0], second, leaves[1]):
        problem = "causal attention needs as many keys as queries, to know which key comes earlier"
        raise mismatch(problem, queries, keys, "")
    return ours, theirs


def _check_features(query: tuple[int, ...], key: tuple[int, ...], value: tuple[int, ...]) -> None:
    if len(query) not in (1, 2) or not len(query) == len(key) == len(value):
        problem = "must all be (heads, width), or all be (width,)"
    elif 0 in (*query, *key, *value):
        problem = "cannot be empty"
    elif query[-1] != key[-1]:
        problem = "must give the query and the key one width"
    elif len(query) == 2 and (key[0] != value[0] or query[0] % key[0]):
        problem = "must give the key and the value one number of heads, which divides the query's"
    else:
        return
    raise ValueError(
        f"the feature axes of attention {problem}, but the query has {tuple(query)}, the key "
        f"{tuple(key)} and the value {tuple(value)}"
    )


def _in_one_dtype(*tensors: Tensor) -> list[Tensor]:
    """The tensors in one float dtype: under autocast, the one that torch's attention takes."""
    device, cast = tensors[0].device, list(tensors)
    if any(x.device != device for x in tensors):
        raise ValueError(f"attention needs one device, not {[str(x.device) for x in tensors]}")
    if device.type != "meta" and torch.is_autocast_enabled(device.type):
        dtype = torch.get_autocast_dtype(device.type)
        cast = [x.to(dtype) if x.is_floating_point() and x.itemsize < 8 else x for x in tensors]
    if cast[0].dtype not in _FLOATS or any(x.dtype != cast[0].dtype for x in cast):
        raise ValueError(f"attention needs floats of one dtype, not {[x.dtype for x in cast]}")
    return cast
