"""Transforms: callables from a `Batch` to a new one, for workers or for `forward`."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..layout.dims import Dim, as_dims
from ..ops.pool import check_mode
from .batch import Batch, folded_field


class Refold:
    """`Batch.refold` as a transform.

    >>> collate = fold_collate(full_names=("doc", "word"), transforms=[Refold("word")])
    >>> collate([{"ids": [1, 2]}, {"ids": [3]}])["ids"]
    FoldedTensor([1, 2, 3])
    """

    def __init__(self, *dims: Dim | Iterable[Dim], fields: Iterable[Any] | None = None):
        self.dims: Any = as_dims(dims[0]) if len(dims) == 1 else dims
        if not self.dims:
            raise ValueError("Refold needs at least one dim")
        self.fields = None if fields is None else as_dims(fields)

    def __call__(self, batch: Batch) -> Batch:
        return Batch(batch).refold(self.dims, fields=self.fields)

    def __repr__(self) -> str:
        return f"Refold({self.dims}, fields={self.fields})"


@dataclass(frozen=True)
class Pool:
    """`FoldedTensor.pool` of a field. The result replaces it, or goes under `into`.

    >>> batch = fold_collate(full_names=("doc", "word"))([{"x": [1, 2]}, {"x": [5]}])
    >>> Pool("x", "doc", "sum", into="total")(batch)["total"]
    FoldedTensor([3, 5])
    """

    field: Any
    dim: Dim
    mode: str = "mean"
    into: Any = None

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def __call__(self, batch: Batch) -> Batch:
        pooled = folded_field(batch, self.field).pool(self.dim, self.mode)
        return Batch({**batch, self.field if self.into is None else self.into: pooled})


@dataclass(frozen=True)
class PoolSpans:
    """`FoldedTensor.pool_spans` of a field, over the field `spans`; `into` as in `Pool`.

    >>> collate = fold_collate({"x": ("doc", "word"), "ents": Spans(("doc", "ent"), "word")})
    >>> batch = collate([{"x": [1, 2, 4], "ents": [(1, 3)]}])
    >>> PoolSpans("x", "ents", "word")(batch)["x"]
    FoldedTensor([[3.]])
    """

    field: Any
    spans: Any
    over: Dim
    mode: str = "mean"
    into: Any = None
    absolute: bool = False

    def __post_init__(self) -> None:
        check_mode(self.mode)

    def __call__(self, batch: Batch) -> Batch:
        tensor = folded_field(batch, self.field)
        pooled = tensor.pool_spans(
            batch[self.spans], over=self.over, mode=self.mode, absolute=self.absolute
        )
        return Batch({**batch, self.field if self.into is None else self.into: pooled})
