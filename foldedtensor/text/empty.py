"""Empty lists that tell `datasets` their type.

`datasets.map` takes a column's type from its first batch. If that has only empty lists, it
takes them for lists of nulls, and then refuses the first number.
"""

from __future__ import annotations

from typing import Any

import numpy as np


class Leafless(list[Any]):
    """Nested lists that have no leaf, but whose type is that of integers `depth` lists deep."""

    def __init__(self, items: list[Any], depth: int):
        super().__init__(items)
        self._depth = depth

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """NumPy prefers this to `__array__`, so it sees an ordinary list."""
        array = np.array(list(self))
        return {**array.__array_interface__, "data": bytearray(array.tobytes())}

    def __array__(self) -> Any:
        """`datasets` calls this, and hands the one item of the result to Arrow."""
        import pyarrow as pa

        kind = pa.int64()
        for _ in range(self._depth):
            kind = pa.list_(kind)
        holder = np.empty((), object)
        holder[()] = pa.scalar(list(self), kind)
        return holder

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)
