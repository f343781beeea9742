"""Functions of several tensors."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from .carrier import Carrier, adopt, layout_of, operand, parts, without_dispatch, wrap
from .devices import send
from .exact import is_whole, promoted, require_unwrapped
from .layout import FoldedTensorLayout as Layout
from .methods.selection import take
from .ops.ranks import Ranks, by_ranks
from .ops.refold import from_leaves, leaves_of
from .ops.select import join
from .structure import Integers
from .tensor import FoldedTensor


def _require_folded(tensors: Sequence[Any], function: str) -> None:
    for at, tensor in enumerate(tensors):
        if not isinstance(tensor, Carrier):
            raise TypeError(
                f"{function} takes folded tensors, but tensor {at} is a {type(tensor).__name__}"
            )


def cat(tensors: Iterable[Tensor], dim: str | int) -> Tensor:
    """Joins batches along the outermost dim, or each parent's items along an inner one.

    The result has the `data_dims` and the padding of the first tensor. A number means
    `torch.cat`.

    >>> x = as_folded_tensor([[1, 2], [3]], full_names=("doc", "word"))
    >>> cat([x, x * 10], "word").to_nested_lists()
    [[1, 2, 10, 20], [3, 30]]
    """
    listed: list[Any] = list(tensors)
    if not isinstance(dim, str):
        return torch.cat(listed, dim)
    if not listed:
        raise ValueError("cat needs at least one tensor")
    _require_folded(listed, "cat by name")
    datas, layouts, traits = zip(*map(operand, listed), strict=True)
    if len({own.feature_names for own in traits if own.feature_names}) > 1:
        raise ValueError(f"the feature axes have different names: {[x.names for x in listed]}")
    kept, counted = traits[0], traits[0].counted_in
    # Spans of several batches, or for other lengths, no longer count in the first's items.
    if counted is not None and (
        dim in (counted.full_names or ())
        or any(other.counted_in not in (None, counted) for other in traits)
    ):
        kept = kept.counting(None)
    if dim in (kept.feature_names or ()):
        return wrap(torch.cat(listed, listed[0].names.index(dim)), layouts[0], kept)
    with without_dispatch():
        joined, layout = join(datas, layouts, layouts[0].dim(dim), kept.pad_value)
    return adopt(joined, layout, kept)


def align_tensors(*tensors: FoldedTensor) -> tuple[FoldedTensor, ...]:
    """Each tensor's `align_as` the deepest one, or the first of the deepest.

    >>> x = as_folded_tensor([[1, 2], [3]], full_names=("doc", "word"))
    >>> align_tensors(x.sum("word"), x)[0].to_nested_lists()
    [[3, 3], [3]]
    """
    _require_folded(tensors, "align_tensors")
    deepest = max(tensors, key=lambda tensor: len(tensor.lengths), default=None)
    return tuple([x if x is deepest else x.align_as(deepest) for x in tensors])


def leaf_counts(tensor: Carrier) -> Integers:
    """How many leaves each outermost item holds."""
    layout = layout_of(tensor)
    return layout.structure.counts(0, len(layout) - 1)


def inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def reorder_batch(tensor: FoldedTensor, order: Tensor) -> FoldedTensor:
    """The outermost items in this order, padded on the right."""
    ordered = take(tensor, by_ranks(tensor.lengths, Ranks(order, 0, True)))
    return ordered.refold(padding_side="right") if ordered.padding_side == "left" else ordered


def sort_batch_by_length(
    tensor: Tensor, sequence_lengths: Any = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """`(sorted, sorted_lengths, restoration_indices, permutation_index)`: longest first, stable.

    `sorted[restoration_indices]` restores the batch. A folded tensor must have axes for its
    outermost dim and one more. It brings its own lengths, which stay on the CPU as
    `pack_padded_sequence` wants them, and it comes back folded and padded on the right.

    >>> ordered, lengths, restore, _ = sort_batch_by_length(as_folded_tensor([[1], [2, 3]]))
    >>> lengths.tolist(), ordered[restore].tolist()
    ([2, 1], [[1, 0], [2, 3]])
    """
    lengths = None if sequence_lengths is None else _values(torch.as_tensor(sequence_lengths))
    if isinstance(tensor, FoldedTensor):
        if len(tensor.data_dims) != 2 or tensor.data_dims[0] != 0:
            raise ValueError(
                "sorting by length needs axes for the outermost dim and the innermost, but the "
                f"tensor has {tensor.lengths.describe()}; write refold(0, -1)"
            )
        given, lengths = lengths, torch.from_numpy(leaf_counts(tensor))
        if given is not None and given.tolist() != lengths.tolist():
            raise ValueError(
                f"sequence_lengths is {given.tolist()}, but the tensor's are {lengths.tolist()}"
            )
    elif lengths is None:
        raise ValueError("a plain tensor needs sequence_lengths")
    elif (
        tensor.ndim < 2
        or lengths.shape != tensor.shape[:1]
        or (lengths.numel() and lengths.is_floating_point())
    ):
        raise ValueError(
            f"sequence_lengths must be one integer for each row of shape {tuple(tensor.shape)}, "
            f"but is {lengths.dtype} of shape {tuple(lengths.shape)}"
        )
    elif lengths.is_cpu and ((lengths < 0) | (lengths > tensor.shape[1])).any():
        raise ValueError(
            f"sequence_lengths must be from 0 to {tensor.shape[1]}, but is {lengths.tolist()}"
        )

    lengths, order = lengths.sort(descending=True, stable=True)
    device = tensor.device
    restoration, permutation = send(inverse(order), device), send(order, device)
    if isinstance(tensor, FoldedTensor):
        return reorder_batch(tensor, order), lengths, restoration, permutation
    return tensor.index_select(0, permutation), lengths, restoration, permutation


def _values(tensor: Tensor) -> Tensor:
    """Without padding, if it is folded."""
    return leaves_of(*parts(tensor)[:2]) if isinstance(tensor, Carrier) else tensor


def flatten_tensors(tensors: Iterable[Tensor]) -> Tensor:
    """One vector of the values of all the tensors. Folded ones count without their padding.

    >>> flatten_tensors([torch.ones(2, 3), torch.ones(4, 1, 1)]).shape
    torch.Size([10])
    """
    vectors = [_values(tensor).flatten() for tensor in tensors]
    return torch.cat(list(promoted(vectors))) if vectors else torch.empty(0)


def unflatten_tensors(vector: Tensor, shapes: Iterable[Any]) -> list[Tensor]:
    """The reverse of `flatten_tensors`: views of `vector`, with these shapes.

    A layout gives a folded tensor, and `(layout, *features)` one with feature axes. A padded
    layout needs a copy.

    >>> x = as_folded_tensor([[0, 0], [0]])
    >>> unflatten_tensors(torch.arange(5), [(2,), x.lengths])[1].to_nested_lists()
    [[2, 3], [4]]
    """
    layouts, flat_shapes = [], []
    for shape in shapes:
        sizes = (
            list(shape)
            if isinstance(shape, Iterable) and not isinstance(shape, Layout)
            else [shape]
        )
        layouts.append(sizes[0] if sizes and isinstance(sizes[0], Layout) else None)
        if layouts[-1] is not None:
            sizes[0] = sizes[0].leaves
        flat_shapes.append([operator.index(size) for size in sizes])
        if min(flat_shapes[-1], default=0) < 0:
            raise ValueError(f"a size cannot be negative, but a shape is {tuple(flat_shapes[-1])}")
    counts, values = [math.prod(shape) for shape in flat_shapes], _values(vector)
    if values.shape != (sum(counts),):
        raise ValueError(
            f"the shapes need a vector of {sum(counts)} values, not {tuple(values.shape)}"
        )
    results: list[Tensor] = []
    start = 0
    for count, shape, layout in zip(counts, flat_shapes, layouts, strict=True):
        view, start = values[start : start + count].view(shape), start + count
        results.append(view if layout is None else adopt(from_leaves(view, layout), layout))
    return results


def flat_dot(a: Tensor, b: Tensor) -> Tensor:
    """The dot product of two tensors with equally many values, not counting any padding.

    >>> flat_dot(torch.tensor([1, 2, 3, 4]), torch.tensor([[10, 9], [8, 7]]))
    tensor(80)
    """
    first, second = [_values(torch.as_tensor(x)).flatten() for x in (a, b)]
    if first.shape != second.shape:
        raise ValueError(f"one tensor has {first.numel()} values, and the other {second.numel()}")
    dtype = torch.promote_types(first.dtype, second.dtype)
    if not is_whole(dtype):
        # torch's own product of 16-bit floats is several times slower on the CPU.
        wide = torch.float32 if dtype.itemsize == 2 else dtype
        return torch.dot(first.to(wide), second.to(wide)).to(dtype)
    result = (first.long() * second.long()).sum()
    require_unwrapped(result, torch.dot(first.double(), second.double()))
    return result
