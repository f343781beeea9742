"""Keeps accelerate, and so transformers' Trainer, from silently cutting a batch.

accelerate takes the first axis of every tensor for the samples, which is wrong for flat fields. A
batch is checked as it leaves the collator or a worker, and in `Batch.to`. The check looks only at
the `DataLoader` that is fetching the batch at that moment.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import SequentialSampler

from ..tensor.folded import FoldedTensor
from .sampler import TokenBudgetSampler


def _callers_in(module: str) -> Iterator[tuple[str, Any]]:
    """The name and the first argument of each running function of a module, innermost first."""
    frame: FrameType | None = sys._getframe()
    while frame := frame and frame.f_back:
        if frame.f_globals.get("__name__") == module and frame.f_code.co_argcount:
            yield frame.f_code.co_name, frame.f_locals.get(frame.f_code.co_varnames[0])


class _Remainder:
    """The number of samples in the last batch, as `gather_for_metrics` reads it in a lone process.

    That function cuts each result to this many rows. No sample was repeated, so the only result
    that needs the cut is a loss which was repeated for each place of a full batch, as Trainer's is.
    This number therefore cuts no other result, and is otherwise equal to the one that it replaces.
    """

    def __init__(self, samples: int, batch_size: int):
        self.samples, self.batch_size = samples, batch_size
        self.fits_a_flat_field = False
        """Whether a flat result of the last batch could have as many rows as that loss."""

    def notice(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            if (
                isinstance(tensor, FoldedTensor)
                and tensor.lengths.structure.count(0) == self.samples
            ):
                counts = map(tensor.lengths.structure.count, range(len(tensor.lengths)))
                self.fits_a_flat_field |= self.batch_size in counts

    def __index__(self) -> int:
        name, result = next(_callers_in("accelerate.accelerator"), (None, None))
        return self.samples if name is None or self._is_a_repeated_loss(result) else sys.maxsize

    def _is_a_repeated_loss(self, result: Any) -> bool:
        if type(result) is not Tensor or result.shape != (self.batch_size,):
            return False
        if self.fits_a_flat_field and not any(_callers_in("transformers.trainer")):
            return False
        return result.is_floating_point() and bool(result.isclose(result[0], 0, 0, True).all())

    def __eq__(self, other: object) -> bool:
        return self.samples == other

    def __gt__(self, other: int) -> bool:
        return self.samples > other

    def __hash__(self) -> int:
        return hash(self.samples)

    def __repr__(self) -> str:
        return repr(self.samples)


def guard_against_cuts(batch: Any) -> None:
    """Keeps accelerate from cutting `batch`, or raises. `batch` is a dict, a tuple or a tensor."""
    module = sys.modules.get("accelerate.data_loader")
    if module is None or not module.GradientState().in_dataloader:
        return
    kinds = module.DataLoaderShard, module.DataLoaderDispatcher
    callers = _callers_in(module.__name__)
    loader = next((owner for _, owner in callers if type(owner) in kinds), None)
    if loader is None:
        return
    if type(loader) is module.DataLoaderDispatcher:
        raise ValueError(
            "accelerate joins and slices dispatched batches along their first axis, which drops "
            "their layouts and cuts flat fields; pass dispatch_batches=False to its "
            "DataLoaderConfiguration, or in Trainer's accelerator_config"
        )
    if module.PartialState().num_processes == 1:
        if type(loader.remainder) is int and loader.remainder > 0:
            loader.remainder = _Remainder(loader.remainder, loader.total_batch_size)
        if type(loader.remainder) is _Remainder:
            loader.remainder.notice(_tensors_in(batch))
        return

    is_stream = isinstance(loader.dataset, module.IterableDatasetShard) and loader.remainder < 0
    if is_stream and not loader.dataset.drop_last and _is_evaluating():
        raise ValueError(
            "accelerate repeats samples to fill the last batches of a stream, and cannot drop them "
            "from gathered results, since a stream has no length; evaluate on a dataset that "
            "has a length"
        )
    batches = getattr(loader.batch_sampler, "batch_sampler", None)
    if isinstance(batches, TokenBudgetSampler) and batches.num_replicas > 1:
        raise ValueError(
            "accelerate would split among the ranks what TokenBudgetSampler has split already, "
            "and skip samples; pass num_replicas=1, or do not prepare this DataLoader"
        )
    in_order = isinstance(getattr(batches, "sampler", None), SequentialSampler)
    if in_order and loader.remainder > 0 and not _has_one_row_per_sample(list(_tensors_in(batch))):
        raise ValueError(
            "accelerate repeats samples to fill the last batch of each rank, and drops them from "
            "gathered results by rows, which would cut flat fields; evaluate with fields that "
            f"keep their outermost dim, or with a multiple of {loader.total_batch_size} samples"
        )


def _is_evaluating() -> bool:
    callers = [name for name, _ in _callers_in("transformers.trainer")]
    return "evaluation_loop" in callers or not torch.is_grad_enabled()


def _tensors_in(batch: Any) -> Iterable[Tensor]:
    if isinstance(batch, dict | tuple):
        for value in batch.values() if isinstance(batch, dict) else batch:
            yield from _tensors_in(value)
    elif isinstance(batch, Tensor) and batch.ndim:
        yield batch


def _has_one_row_per_sample(tensors: list[Tensor]) -> bool:
    folded = [x for x in tensors if isinstance(x, FoldedTensor)]
    flat = any(x.data_dims[0] > 0 or (x.full_names or "")[:1] == ("pack",) for x in folded)
    return not flat and len({len(x) for x in tensors}) < 2
