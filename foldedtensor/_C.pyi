"""The C++ extension. Tensors cross as DLPack capsules, contiguous and on the CPU."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

_Integers: TypeAlias = NDArray[np.int64]
_Capsule: TypeAlias = Any

# Aliases for annotations only. A geometry is (structure, data_dims, shape, left); where
# an int may stand for one, it counts leaves along one axis.
Geometry: TypeAlias = tuple[Structure, tuple[int, ...], tuple[int, ...], bool]
# (ranges, where the leaves sit, where the row of each range sits)
Plan: TypeAlias = tuple[Ranges, Geometry | int, Geometry | int]

MAX_DIMS: int

@final
class Structure:
    def __init__(self, outer: Structure | None, lengths: _Integers, /) -> None: ...
    def outer(self) -> Structure: ...
    def inside(self, outer: Structure, /) -> Structure: ...
    def widths(self, dims: tuple[int, ...], /) -> tuple[int, ...]: ...
    def path(self, item: int, /) -> str: ...
    def equals(self, other: Structure, /) -> bool: ...
    def offsets(self, outer: int, inner: int, /) -> _Integers: ...
    def groups_like(
        self, outer: int, inner: int, other: Structure, other_outer: int, other_inner: int, /
    ) -> bool: ...

@final
class Ranges:
    @staticmethod
    def of_items(structure: Structure, dim: int, /) -> Ranges: ...
    @staticmethod
    def of_spans(
        structure: Structure,
        parent: int,
        over: int,
        bounds: _Capsule,
        spans: Structure,
        spans_parent: int,
        name: str,
        /,
    ) -> Ranges: ...
    @staticmethod
    def of_coordinates(
        structure: Structure, dims: Sequence[int], begins: _Integers, ends: _Integers, /
    ) -> Ranges: ...
    def count(self) -> int: ...
    def edges(self, last: bool, /) -> Ranges: ...
    def members(self) -> _Integers: ...
    def positions(self, geometry: Geometry | int, /) -> _Capsule: ...

def indexer(geometry: Geometry, /) -> _Capsule: ...
def mask(geometry: Geometry, /) -> _Capsule: ...

class Linear(enum.Enum):
    SUM = ...
    MEAN = ...
    WEIGHTED = ...
    CHOSEN = ...

def limit_vectors(widest: str, /) -> str: ...
def move_rows(
    data: _Capsule, source: Geometry | None, target: Geometry, pad: bytes, threads: int, /
) -> _Capsule: ...
def reduce(
    data: _Capsule, plan: Plan, kind: Linear, operand: _Capsule | None, threads: int, /
) -> _Capsule: ...
def spread(
    rows: _Capsule, plan: Plan, kind: Linear, operand: _Capsule | None, threads: int, /
) -> _Capsule: ...
def member_dots(data: _Capsule, rows: _Capsule, plan: Plan, threads: int, /) -> _Capsule: ...
def extreme(
    data: _Capsule, plan: Plan, largest: bool, with_ranks: bool, threads: int, /
) -> tuple[_Capsule, _Capsule | None]: ...
def per_row(
    kernel: str, operands: Sequence[_Capsule], plan: Plan, option: float, threads: int, /
) -> _Capsule: ...

@final
class ArrowTable:
    def __init__(self, stream: _Capsule, /) -> None: ...

class ArrowRows:
    def __init__(
        self, table: ArrowTable, order: ArrowTable | None, chosen: Sequence[int] | None, /
    ) -> None: ...
    def __len__(self) -> int: ...
    def runs(self) -> list[tuple[int, int, int]]:
        """(chunk, begin, end) for each stretch of adjacent rows; empty chunks do not count."""

@final
class Field:
    def __init__(
        self,
        name: str,
        keys: tuple[tuple[Any, ...], ...],
        pair_keys: tuple[str, ...],
        missing: tuple[Any, ...],
        strict_features: bool,
        objects_allowed: bool,
        adapt: Callable[[Any, bool, bool], Any],
        /,
    ) -> None: ...

def load(
    data: Any, field: Field, dims: int, dtype: int, default_float: int, without_values: int, /
) -> tuple[Any, Structure, int, int, list[tuple[int, Any]]]:
    """(values, structure, dims, depth of the structure, live tensors)"""

def machine_memory() -> int: ...
