"""Keeps accelerate, and so transformers' Trainer, from cutting a batch without a word.

It takes the first axis of every tensor for the samples, which is not so of flat fields. Its
data loaders call `Batch.to` on each batch, which is where they meet ours. Tuples and lone
tensors have no such call, so they are checked as they leave the collator or a worker.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

from torch import Tensor
from torch.utils.data import SequentialSampler

from ..tensor.folded import FoldedTensor
from .sampler import TokenBudgetSampler


def guard_against_cuts(batch: Any, collator: Any = None) -> None:
    """`batch` is a dict, a tuple or a tensor. `collator` is given if it has just made it."""
    if "accelerate.data_loader" not in sys.modules:
        return
    from accelerate.data_loader import DataLoaderDispatcher
    from accelerate.state import GradientState, PartialState

    loader = GradientState().active_dataloader
    if loader is None:
        return
    tensors = list(_tensors_in(batch))
    if collator is not None and collator is not loader.collate_fn:
        return
    if isinstance(loader, DataLoaderDispatcher):
        is_folded = any(isinstance(tensor, FoldedTensor) for tensor in tensors)
        if isinstance(batch, dict) and is_folded and not loader.split_batches:
            return  # It has joined its own batches into plain tensors, so this is another's.
        raise ValueError(
            "accelerate joins and slices dispatched batches along their first axis, which drops "
            "their layouts and cuts flat fields; pass dispatch_batches=False to its "
            "DataLoaderConfiguration, or in Trainer's accelerator_config"
        )
    if PartialState().num_processes == 1:
        # No sample was repeated to fill the last batch, so gather_for_metrics has none to drop.
        loader.remainder = min(loader.remainder, 0)
        return

    batches = getattr(loader.batch_sampler, "batch_sampler", None)
    if isinstance(batches, TokenBudgetSampler) and batches.num_replicas > 1:
        raise ValueError(
            "accelerate would split among the ranks what TokenBudgetSampler has split already, "
            "and skip samples; pass num_replicas=1, or do not prepare this DataLoader"
        )
    in_order = isinstance(getattr(batches, "sampler", None), SequentialSampler)
    if in_order and loader.remainder > 0 and not _has_one_row_per_sample(tensors):
        raise ValueError(
            "accelerate repeats samples to fill the last batch of each rank, and drops them from "
            "gathered results by rows, which would cut flat fields; evaluate with fields that "
            f"keep their outermost dim, or with a multiple of {loader.total_batch_size} samples"
        )


def _tensors_in(batch: Any) -> Iterable[Tensor]:
    if isinstance(batch, dict | tuple):
        for value in batch.values() if isinstance(batch, dict) else batch:
            yield from _tensors_in(value)
    elif isinstance(batch, Tensor) and batch.ndim:
        yield batch


def _has_one_row_per_sample(tensors: list[Tensor]) -> bool:
    flat = any(isinstance(x, FoldedTensor) and x.data_dims[0] > 0 for x in tensors)
    return not flat and len({len(x) for x in tensors}) < 2
