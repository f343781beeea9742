"""`ArrowDataset`."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch.utils.data import Dataset, IterableDataset

from ..loading.arrow import Rows, Source, decoders_of, open_dataset


class ArrowDataset(Dataset[Any]):
    """Gives a `DataLoader` rows that `fold_collate` reads straight from Arrow's buffers.

    `source` is a `datasets.Dataset`, a `datasets.IterableDataset` or a `pyarrow.Table`. Opening it
    copies no values, and a spawned worker reopens a dataset's files. The batches equal those made
    from Python rows, except that a column's type fixes its depth and its kind of number, even where
    a batch has no values.

    If the dataset's format chooses columns, the rows have only those. A transform from
    `with_transform` still runs, on Python rows as usual.

    >>> import pyarrow as pa
    >>> dataset = ArrowDataset(pa.table({"ids": [[1, 2], [3], [4]]}))
    >>> loader = torch.utils.data.DataLoader(dataset, batch_size=2, collate_fn=fold_collate())
    >>> [batch["ids"].tolist() for batch in loader]
    [[[1, 2], [3, 0]], [[4]]]
    """

    def __new__(cls, source: Any) -> Any:
        if cls is not ArrowDataset:
            return super().__new__(cls)
        # A DataLoader tells streams from indexed datasets by their class.
        return super().__new__(_Stream if isinstance(source, IterableDataset) else _Indexed)

    def __init__(self, source: Any):
        self.source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowDataset, (self.source,)


class _Indexed(ArrowDataset):
    def __init__(self, source: Any):
        import pyarrow as pa

        super().__init__(source)
        if isinstance(source, pa.Table):
            self._fingerprint, self._opened = None, Source(source)
            return
        import datasets

        if not isinstance(source, datasets.Dataset):
            raise TypeError(
                "ArrowDataset takes a datasets.Dataset (one split), a datasets.IterableDataset "
                f"or a pyarrow.Table, not a {type(source).__name__}"
            )
        self._open()

    def _open(self) -> None:
        self._fingerprint = self.source._fingerprint
        self._opened = open_dataset(self.source)
        self._transformed = self.source.format["type"] == "custom"

    def __len__(self) -> int:
        return self._opened.size

    def __getitems__(self, indices: Sequence[int]) -> Any:
        if self._fingerprint is not None:
            # `set_format` and `set_transform` change a dataset in place, with its fingerprint.
            if self._fingerprint != self.source._fingerprint:
                self._open()
            if self._transformed:
                return self.source.__getitems__(indices)
        return Rows(self._opened, indices if type(indices) is list else list(indices))

    def __getitem__(self, index: Any) -> Any:
        """One row; for a slice or a list of indices, rows that the collator takes."""
        if isinstance(index, slice):
            index = range(len(self))[index]
        if np.ndim(index):
            return self.__getitems__(index)
        return self.__getitems__([operator.index(index)])[0]


class _Stream(ArrowDataset, IterableDataset[Any]):
    """A stream of `datasets`, which splits itself among workers and ranks, and can resume."""

    def __init__(self, source: Any):
        import datasets

        if not isinstance(source, datasets.IterableDataset):
            raise TypeError(f"ArrowDataset cannot read a {type(source).__name__}")
        super().__init__(source)

    def __iter__(self) -> Iterator[Any]:
        source = self.source
        start, source._starting_state_dict = source._starting_state_dict, None
        # `datasets` would pass over the state of a later epoch, and apply any other in each pass.
        epoch = max(source.epoch, start["epoch"] if start else 0)
        start = start if start and start["epoch"] == epoch else None
        # Rows without types, or to be decoded, are Python objects whatever is asked for.
        is_arrow = source.features is not None and not decoders_of(source.features)
        if start and start["examples_iterable"].get("type") != "RebatchedArrowExamplesIterable":
            is_arrow = False  # The state comes from a pass over Python rows.
        # This copy has an epoch of its own, while that of the source is shared among the workers.
        rows = source.with_format("arrow" if is_arrow else format_of_stream(source))
        rows.set_epoch(epoch)
        rows.load_state_dict(start)
        source._state_dict = start or source._state_dict
        return self._keeping_state(rows)

    def _keeping_state(self, rows: Any) -> Iterator[Any]:
        """Yields the rows, and gives the source the state that a direct read would have left."""
        for row in rows:
            self.source._state_dict = rows._state_dict
            yield row

    @property
    def epoch(self) -> int:
        return self.source.epoch

    def set_epoch(self, epoch: int) -> None:
        self.source.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.source.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.source.load_state_dict(state)


def format_of_stream(stream: Any) -> str | None:
    return stream._formatting and stream._formatting.format_type
