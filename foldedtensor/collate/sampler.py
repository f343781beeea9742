"""`TokenBudgetSampler`."""

from __future__ import annotations

import heapq
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch.distributed as dist
from torch.utils.data import Sampler

from ..layout.padding import check_size
from ..layout.structure import Integers, as_integers
from ..loading.arrow import Source, as_rows


class TokenBudgetSampler(Sampler[list[int]]):
    """A `batch_sampler` of samples of similar length, whose padded size fits `max_tokens`.

    A batch's padded size is its number of samples times its longest length; an empty sample
    counts as 1. `lengths` has one integer per sample, or is an Arrow or `datasets` column of
    lists, whose leaves are counted from its offsets; among dicts, those of the largest field.

    Each sample appears once an epoch, in an order fixed by `seed` and `set_epoch`. Without
    `shuffle`, the longest come first. `num_replicas` and `rank` default to those of torch's
    process group. Every rank gets as many batches: the largest are split to that end. Only
    if there are too few samples for that do the epoch's first batches come twice, fewer than
    `num_replicas` samples in all.

    >>> list(TokenBudgetSampler([2, 5, 3, 2], max_tokens=6, shuffle=False))
    [[1], [2, 0], [3]]
    """

    def __init__(
        self,
        lengths: Any,
        max_tokens: int,
        *,
        shuffle: bool = True,
        seed: int = 0,
        num_replicas: int | None = None,
        rank: int | None = None,
    ):
        if num_replicas is not None:
            num_replicas = check_size(num_replicas, "num_replicas", 1)
        self._num_replicas, self._rank = num_replicas, rank
        self.shuffle, self.epoch = shuffle, 0
        self.seed = check_size(seed, "seed", 0)
        self.max_tokens = check_size(max_tokens, "max_tokens", 1)
        self.lengths = _checked_lengths(lengths, self.max_tokens)
        self._cuts: dict[int, Integers] = {}

    # Lightning starts the process group after the sampler is made, so these ask for it late.
    @property
    def num_replicas(self) -> int:
        return self._num_replicas or (dist.get_world_size() if _has_group() else 1)

    @property
    def rank(self) -> int:
        rank, replicas = self._rank, self.num_replicas
        if rank is None and replicas > 1 and not _has_group():
            raise ValueError("there is no process group to take the rank from; pass rank=")
        if rank is None:
            rank = dist.get_rank() if replicas > 1 else 0
        if not 0 <= rank < replicas:
            raise ValueError(f"rank must be from 0 to {replicas - 1}, not {rank}")
        return rank

    @property
    def _bounds(self) -> Integers:
        """Only equal lengths change places between epochs, so every epoch is cut alike."""
        replicas = self.num_replicas
        if replicas not in self._cuts:
            self._cuts[replicas] = _cut(np.sort(self.lengths)[::-1], self.max_tokens, replicas)
        return self._cuts[replicas]

    def set_epoch(self, epoch: int) -> None:
        """Chooses the order of the next pass."""
        self.epoch = check_size(epoch, "epoch", 0)

    @property
    def sampler(self) -> TokenBudgetSampler:
        """Lightning and accelerate call `set_epoch` on a batch sampler's `sampler`."""
        return self

    def __len__(self) -> int:
        return -(-len(self._bounds) // self.num_replicas)

    def __iter__(self) -> Iterator[list[int]]:
        return _Epoch(self)

    def _plan(self, epoch: int) -> tuple[Integers, list[list[int]]]:
        """The samples in order, and the bounds among them of this rank's batches."""
        samples, batches = np.arange(len(self.lengths)), np.arange(len(self._bounds))
        if self.shuffle:
            generator = np.random.default_rng([self.seed, epoch])
            generator.shuffle(samples)
            generator.shuffle(batches)
        # NumPy sorts narrow integers by radix.
        longest = self.lengths.max(initial=0)
        shortfalls = (longest - self.lengths).astype(np.min_scalar_type(longest))
        samples = samples[np.argsort(shortfalls[samples], kind="stable")]
        batches = np.resize(batches, len(self) * self.num_replicas)
        return samples, self._bounds[batches[self.rank :: self.num_replicas]].tolist()


class _Epoch(Iterator[list[int]]):
    """torchdata's `StatefulDataLoader` saves and restores the state of this iterator."""

    def __init__(self, sampler: TokenBudgetSampler):
        self._sampler, self._epoch, self._done = sampler, sampler.epoch, 0
        self._plan: tuple[Integers, list[list[int]]] | None = None

    def __next__(self) -> list[int]:
        samples, bounds = self._plan = self._plan or self._sampler._plan(self._epoch)
        if self._done >= len(bounds):
            raise StopIteration
        begin, end = bounds[self._done]
        self._done += 1
        return samples[begin:end].tolist()

    def _options(self) -> dict[str, Any]:
        names = "max_tokens", "shuffle", "seed", "num_replicas"
        options = {name: getattr(self._sampler, name) for name in names}
        return {**options, "samples": len(self._sampler.lengths), "batches": len(self._sampler)}

    def state_dict(self) -> dict[str, Any]:
        return {"epoch": self._epoch, "done": self._done, "options": self._options()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["options"] != self._options():
            raise ValueError(
                f"the state is that of a sampler with {state['options']}, "
                f"but this one has {self._options()}"
            )
        self._epoch, self._done, self._plan = state["epoch"], state["done"], None
        # After a finished epoch, the loader starts the one that the user has set since.
        self._sampler.epoch = max(self._sampler.epoch, self._epoch)


def _has_group() -> bool:
    return dist.is_available() and dist.is_initialized()


def _cut(falling: Integers, max_tokens: int, replicas: int) -> Integers:
    """(begin, end) of each batch among the sorted samples."""
    batches, begin, count = [], 0, len(falling)
    while begin < count:
        size = min(max_tokens // (falling.item(begin) or 1), count - begin)
        batches.append((-size, begin))
        begin += size
    heapq.heapify(batches)
    while len(batches) % replicas and batches[0][0] < -1:
        size, begin = -batches[0][0], batches[0][1]
        heapq.heapreplace(batches, (-(size // 2), begin))
        heapq.heappush(batches, (size // 2 - size, begin + size // 2))
    edges = np.array([*sorted(begin for _, begin in batches), len(falling)])
    return np.stack([edges[:-1], edges[1:]], 1)


def _checked_lengths(given: Any, max_tokens: int) -> Integers:
    rows = as_rows(given, formats=(None, "arrow", "numpy", "torch"))
    lengths = as_integers(given if rows is None else _read_lengths(rows.source), "lengths")
    if lengths.ndim != 1:
        raise ValueError(f"lengths needs one integer per sample, but has shape {lengths.shape}")
    for at in np.flatnonzero((lengths < 0) | (lengths > max_tokens))[:1]:
        cause = "below 0" if lengths[at] < 0 else f"above max_tokens={max_tokens}"
        raise ValueError(f"sample {at} has a length of {lengths[at]}, which is {cause}")
    return lengths


def _read_lengths(source: Source) -> Any:
    if source.names is not None:
        raise ValueError(f"lengths must be one column, not a table of {source.names}")
    lengths = np.concatenate([_lengths_of(chunk) for chunk in source.chunks] or [[]])
    return lengths if source.order is None else lengths[source.order.to_numpy()]


def _lengths_of(array: Any) -> Any:
    import pyarrow as pa

    if counts := _leaves_per_row(array, is_sample=True):
        return np.max(counts, axis=0)
    if array.null_count or not pa.types.is_integer(array.type):
        found = "nulls" if array.null_count else array.type
        raise ValueError(f"lengths must hold integers or lists, but holds {found}")
    return array.to_numpy()


def _leaves_per_row(array: Any, is_sample: bool) -> list[Integers]:
    """For each field that the rows hold in lists. Inner lists of a fixed size are feature axes."""
    import pyarrow as pa
    import pyarrow.compute as pc

    array = array.storage if isinstance(array, pa.ExtensionArray) else array
    if isinstance(array, pa.StructArray):
        fields = [_leaves_per_row(child, is_sample) for child in array.flatten()]
        ones = [np.ones(len(array), np.int64)] if any(fields) and not all(fields) else []
        return [counts for field in fields for counts in field] + ones
    is_list = isinstance(array, pa.ListArray | pa.LargeListArray)
    if not is_list and not (is_sample and isinstance(array, pa.FixedSizeListArray)):
        return []
    lengths = pc.list_value_length(array).fill_null(0).to_numpy().astype(np.int64)
    inner, bounds = _leaves_per_row(array.flatten(), False), np.r_[0, lengths.cumsum()]
    return [np.diff(np.r_[0, counts.cumsum()][bounds]) for counts in inner] or [lengths]
