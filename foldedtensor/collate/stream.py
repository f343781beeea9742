"""`TokenBudgetStream`."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from ..layout.padding import check_size
from ..layout.structure import Integers, as_integers
from ..loading.adapt import as_record
from ..loading.arrow import Rows, joined
from .budget import Budget
from .lengths import length_of, read_lengths


class TokenBudgetStream(IterableDataset[list[Any]]):
    """Turns a stream of samples into a stream of batches that fit a budget of `max_tokens`.

    Give this dataset to a `DataLoader` with `batch_size=None` and a `collate_fn`. It reads
    `buffer_size` samples at a time, and batches them as `TokenBudgetSampler` would, with the same
    options. `length` is the key of the field whose leaves count, or a function of a sample.

    The source must split itself among workers and ranks, as a stream of `datasets` does. Ranks may
    then get different numbers of batches, so train for a fixed number of steps.

    >>> rows = [{"ids": [1, 2, 3]}, {"ids": [4]}, {"ids": [5, 6]}]
    >>> stream = TokenBudgetStream(rows, length="ids", max_tokens=4, shuffle=False)
    >>> loader = torch.utils.data.DataLoader(stream, batch_size=None, collate_fn=fold_collate())
    >>> [batch["ids"].tolist() for batch in loader]
    [[[1, 2, 3]], [[5, 6], [4, 0]]]
    """

    def __init__(
        self,
        source: Iterable[Any],
        length: Any | Callable[[Any], int],
        max_tokens: int,
        *,
        buffer_size: int = 4096,
        shuffle: bool = True,
        seed: int = 0,
        packed: bool = False,
        max_samples: int | None = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
    ):
        self.source, self.length, self.shuffle = source, length, bool(shuffle)
        self.buffer_size = check_size(buffer_size, "buffer_size", 1)
        self.seed = check_size(seed, "seed", 0)
        budget = Budget(max_tokens, packed, max_samples, max_length, pad_to_multiple_of)
        self._budget = budget.checked()
        self._start(0)

    def _start(self, epoch: int) -> None:
        # "done" counts the batches of the current buffer, and "source" is the state before it.
        self._state: dict[str, Any] = {"epoch": epoch, "buffers": 0, "done": 0, "source": None}
        self._state["source_epoch"] = None
        self._is_next = True
        """Whether the state is that of the next pass, and not of one that has begun."""

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of the next pass, in this stream and in its source.

        Without this call, each pass is a new epoch of this stream, but only in a `DataLoader`
        without workers.
        """
        if not self._is_next or self._state["epoch"] != epoch:
            self._start(check_size(epoch, "epoch", 0))
        if hasattr(self.source, "set_epoch"):
            self.source.set_epoch(epoch)

    def __iter__(self) -> Iterator[list[Any]]:
        source: Any = self.source
        worker = get_worker_info()
        if (
            worker is not None
            and worker.num_workers > 1
            and not isinstance(source, IterableDataset)
        ):
            raise ValueError(
                f"each worker would read all of this {type(source).__name__}; pass an "
                "IterableDataset that splits itself among workers, or use TokenBudgetSampler"
            )
        if not self._is_next:
            self._start(self._state["epoch"] + 1)
        self._is_next = False
        if self._state["source_epoch"] is not None or self._state["source"] is not None:
            # A stream of `datasets` would start each later pass from this state too.
            source = copy.deepcopy(source)
            if self._state["source_epoch"] is not None:
                source.set_epoch(self._state["source_epoch"])
            if self._state["source"] is not None:
                source.load_state_dict(self._state["source"])
        return self._batches(source, self._state)

    def _batches(self, source: Any, state: dict[str, Any]) -> Iterator[list[Any]]:
        samples = iter(source)
        if state["source"] is None:
            # Without a state of its own, the source is read again up to the buffer.
            samples = islice(samples, state["buffers"] * self.buffer_size, None)
        while buffer := list(islice(samples, self.buffer_size)):
            first = state["buffers"] * self.buffer_size
            generator = np.random.default_rng([self.seed, state["epoch"], state["buffers"]])
            batches = self._budget.batches_of(self._lengths(buffer), self.shuffle, first)
            order, edges = batches.arrange(generator)
            groups = np.split(order, edges[1:-1])
            if self.shuffle:
                generator.shuffle(groups)
            for group in groups[state["done"] :]:
                state["done"] += 1
                yield [buffer[at] for at in group.tolist()]
            own = source.state_dict() if hasattr(source, "state_dict") else None
            state.update(buffers=state["buffers"] + 1, done=0, source=own)

    def _lengths(self, samples: list[Any]) -> Integers:
        if callable(self.length):
            return as_integers([self.length(sample) for sample in samples], "lengths")
        if type(rows := joined(samples)) is Rows and not isinstance(samples[0], Mapping):
            if len(rows) != len(samples):
                raise ValueError("a stream of tables must give one row at a time")
            return read_lengths(rows.source.data[self.length].combine_chunks())
        samples = rows
        values = [(as_record(sample) or sample)[self.length] for sample in samples]
        return as_integers(list(map(length_of, values)), "lengths")

    def state_dict(self) -> dict[str, Any]:
        """Returns where the current pass stands. torchdata's `StatefulDataLoader` saves this."""
        state = {**self._state, "options": self._options()}
        if state["source_epoch"] is None and hasattr(self.source, "set_epoch"):
            state["source_epoch"] = getattr(self.source, "epoch", state["epoch"])
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Makes the next pass resume from a state that `state_dict` returned."""
        if state["options"] != self._options():
            raise ValueError(
                f"the state is that of a stream with {state['options']}, "
                f"but this one has {self._options()}"
            )
        self._state, self._is_next = dict(state), True

    def _options(self) -> dict[str, Any]:
        own = {"buffer_size": self.buffer_size, "shuffle": self.shuffle, "seed": self.seed}
        return self._budget._asdict() | own
