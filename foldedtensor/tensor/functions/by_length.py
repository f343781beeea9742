"""Sorting a batch by the lengths of its samples."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...layout.devices import as_torch, send, send_together
from ...layout.structure import Integers
from ...ops.places import Places, by_index
from ..carrier import Carrier, layout_of, without_dispatch
from ..folded import FoldedTensor
from ..methods.selection import take
from .vectors import values_of


def leaf_counts(tensor: Carrier) -> Integers:
    """How many leaves each outermost item holds."""
    layout = layout_of(tensor)
    return layout.structure.counts(0, len(layout) - 1)


def inverse(order: Tensor) -> Tensor:
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def longest_first(counts: Integers) -> Tensor:
    """The stable order by falling count. Keys are narrowed, since NumPy sorts those by radix."""
    keys = counts.max(initial=0) - counts
    narrow = keys.astype(np.min_scalar_type(keys.max(initial=0)))
    return torch.from_numpy(narrow.argsort(kind="stable"))


def reorder_batch(tensor: FoldedTensor, order: Tensor) -> FoldedTensor:
    """The outermost items in this order, padded on the right."""
    ordered = take(tensor, by_index(tensor.lengths, Places(order, 0, True)))
    return ordered if ordered.padding_side == "right" else ordered.refold(padding_side="right")


def sort_batch_by_length(
    tensor: Tensor, sequence_lengths: Any = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sorts the samples of a batch by length, longest first. Ties keep their order.

    The result is `(sorted, sorted_lengths, restoration_indices, permutation_index)`, and
    `sorted[restoration_indices]` restores the batch.

    A plain tensor needs `sequence_lengths`. A folded tensor brings its own lengths, which stay on
    the CPU, as `pack_padded_sequence` wants them. The folded tensor must have axes for just its
    outermost and innermost dims, and it comes back folded and padded on the right.

    >>> ordered, lengths, restore, _ = sort_batch_by_length(as_folded_tensor([[1], [2, 3]]))
    >>> lengths.tolist(), ordered[restore].tolist()
    ([2, 1], [[1, 0], [2, 3]])
    """
    lengths = None if sequence_lengths is None else values_of(as_torch(sequence_lengths))
    if isinstance(tensor, FoldedTensor):
        if len(tensor.data_dims) != 2 or tensor.data_dims[0] != 0:
            raise ValueError(
                "sorting by length needs axes for the outermost dim and the innermost, but the "
                f"tensor has {tensor.lengths.describe()}; write refold(0, -1)"
            )
        counts = leaf_counts(tensor)
        if lengths is not None and lengths.tolist() != counts.tolist():
            raise ValueError(
                f"sequence_lengths is {lengths.tolist()}, but the tensor's are {counts.tolist()}"
            )
        order = longest_first(counts)
        ordered = reorder_batch(tensor, order)
        with without_dispatch():
            indices = send_together([inverse(order), order], tensor.device)
        return ordered, torch.from_numpy(counts).index_select(0, order), indices[0], indices[1]
    if lengths is None:
        raise ValueError("a plain tensor needs sequence_lengths")
    if (
        tensor.ndim < 2
        or lengths.shape != tensor.shape[:1]
        or (lengths.numel() and lengths.is_floating_point())
    ):
        raise ValueError(
            f"sequence_lengths must be one integer for each row of shape {tuple(tensor.shape)}, "
            f"but is {lengths.dtype} of shape {tuple(lengths.shape)}"
        )
    if lengths.is_cpu and ((lengths < 0) | (lengths > tensor.shape[1])).any():
        raise ValueError(
            f"sequence_lengths must be from 0 to {tensor.shape[1]}, but is {lengths.tolist()}"
        )

    lengths, order = lengths.sort(descending=True, stable=True)
    device = tensor.device
    restoration, permutation = send(inverse(order), device), send(order, device)
    return tensor.index_select(0, permutation), lengths, restoration, permutation
