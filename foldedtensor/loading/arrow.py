"""Arrow data as the C++ loader takes it: opened once, then read by rows without a copy."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from .. import _C
from .arrow_lists import with_plain_lists


def require_room(items: int, bytes_each: int) -> None:
    if items * bytes_each > _C.machine_memory():
        raise MemoryError(f"a sequence of {items} items is too large for this machine")


def _validate(data: Any) -> None:
    # The C interface does not give the sizes of buffers, and a file's are not checked when read.
    try:
        data.validate()
    except ValueError as error:
        raise ValueError(f"the Arrow data is damaged: {error}") from None


def _opened(data: Any) -> _C.ArrowTable:
    return _C.ArrowTable(data.__arrow_c_stream__())


class Source:
    """A `pyarrow` table or chunked array.

    Its row i is row `order[i]` of the data, if there is an `order`. `decoders` are the
    `datasets.Features` of the columns whose Python values differ from what is stored.
    """

    def __init__(self, data: Any, order: Any = None, decoders: Any = ()):
        _validate(data)
        data = with_plain_lists(data)
        self.data, self.order, self.decoders = data, order, decoders
        self.size = len(data if order is None else order)
        self.core = _opened(data)
        if order is not None:
            _validate(order)
        self.order_core = None if order is None else _opened(order)
        self.names: list[str] | None = getattr(data, "column_names", None)
        self.fields: Any = None
        """What the collator has found out about the type of the data."""

    @cached_property
    def chunks(self) -> list[Any]:
        """The chunks that the core numbers. Slicing `data` would search them all."""
        chunks = self.data.chunks if self.names is None else self.data.to_batches()
        return [chunk for chunk in chunks if len(chunk)]


class Rows(_C.ArrowRows):
    """Some or all rows of a source. The object stands for the list of their Python values."""

    def __init__(self, source: Source, chosen: Sequence[int] | None = None):
        _C.ArrowRows.__init__(self, source.core, source.order_core, chosen)
        self.source, self._chosen = source, chosen
        self._columns: dict[str | None, list[Any]] = {}

    def column(self, name: str | None) -> list[Any]:
        """The Python values of a table's column; with None, those of an array."""
        if name not in self._columns:
            require_room(len(self), 8)
            source, values = self.source, []
            for at, begin, end in self.runs():
                chunk = source.chunks[at] if name is None else source.chunks[at].column(name)
                values += chunk.slice(begin, end - begin).to_pylist()
            if name in source.decoders:
                values = source.decoders.decode_column(values, name)
            self._columns[name] = values
        return self._columns[name]

    def in_python(self, keys: Sequence[Any] | None = None) -> list[Any]:
        """The rows as Python objects. Those of a table get only the columns among `keys`."""
        if self.source.names is None:
            return self.column(None)
        columns = {n: self.column(n) for n in self.source.names if keys is None or n in keys}
        return [{name: values[at] for name, values in columns.items()} for at in range(len(self))]

    def __getitem__(self, at: int) -> Row:
        return Row(self.source, (range(len(self)) if self._chosen is None else self._chosen)[at])

    def __iter__(self) -> Iterator[Row]:
        return map(self.__getitem__, range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.in_python(),)


class Row(Mapping[str, Any]):
    """A row of a table, which makes a Python value only when it is asked for one."""

    __slots__ = ("index", "source")

    def __init__(self, source: Source, index: int):
        self.source, self.index = source, index

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return Rows(self.source, [self.index]).column(name)[0]

    def __contains__(self, name: object) -> bool:
        return name in (self.source.names or ())

    def __iter__(self) -> Iterator[str]:
        return iter(self.source.names or ())

    def __len__(self) -> int:
        return len(self.source.names or ())

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def decoders_of(features: Any) -> Any:
    from datasets import Features
    from datasets.features.features import require_decoding

    return Features({name: kind for name, kind in features.items() if require_decoding(kind)})


def visible_columns(dataset: Any) -> list[str]:
    """The columns that the rows of a `datasets.Dataset` have, in its present format."""
    shown = dataset.format
    return [n for n in dataset.column_names if shown["output_all_columns"] or n in shown["columns"]]


def _order_of(dataset: Any) -> Any:
    """The dataset's order of rows. `shuffle`, `select` and `filter` change it, not the table."""
    return None if dataset._indices is None else dataset._indices.column(0)


def open_dataset(dataset: Any) -> Source:
    table = dataset.data.table.select(visible_columns(dataset))
    return Source(table, _order_of(dataset), decoders_of(dataset.features))


def from_arrow_interface(item: Any) -> Any:
    """An object of another library that offers Arrow's interface, as `pyarrow` data.

    Anything else stays as it is. So does the data of pandas, which may hold any object, unless
    its dtype is one of Arrow's.
    """
    kind = type(item)
    if kind.__module__.partition(".")[0] in ("builtins", "pandas"):
        is_arrow = hasattr(getattr(item, "dtype", None), "pyarrow_dtype")
        return getattr(item, "array", item).__arrow_array__() if is_arrow else item
    if not hasattr(kind, "__arrow_c_stream__") and not hasattr(kind, "__arrow_c_array__"):
        return item
    import pyarrow as pa

    if isinstance(item, pa.Table | pa.ChunkedArray | pa.RecordBatch | pa.Array):
        return item
    if isinstance(item, pa.RecordBatchReader):
        return item.read_all()
    array = pa.chunked_array(item if hasattr(kind, "__arrow_c_stream__") else [pa.array(item)])
    # The interface gives a table as an array of structs.
    is_table = pa.types.is_struct(array.type) and not array.null_count
    return pa.Table.from_struct_array(array) if is_table and len(array) else array


def as_rows(item: Any, formats: Sequence[str | None] = (None, "arrow")) -> Rows | None:
    """The rows of Arrow data, or of a `datasets` dataset or column in one of `formats`.

    The default formats leave the values and their dtype as they are stored.
    """
    if isinstance(item, Rows):
        return item
    item = from_arrow_interface(item)
    # Objects of these packages can exist only if the packages have been imported.
    pa = sys.modules.get("pyarrow")
    datasets: Any = sys.modules.get("datasets.arrow_dataset")
    if pa and isinstance(item, pa.Table | pa.ChunkedArray):
        return Rows(Source(item))
    if pa and isinstance(item, pa.RecordBatch):
        return Rows(Source(pa.Table.from_batches([item])))
    if pa and isinstance(item, pa.Array):
        return Rows(Source(pa.chunked_array([item])))
    if not hasattr(datasets, "Dataset"):
        return None
    # Before its version 4, `datasets` gave a column as a list.
    is_column = isinstance(item, getattr(datasets, "Column", ()))
    dataset = item.source if is_column else item
    if not isinstance(dataset, datasets.Dataset) or dataset.format["type"] not in formats:
        return None
    if not is_column:
        return Rows(open_dataset(dataset))
    if item.column_name in decoders_of(dataset.features):
        return None
    return Rows(Source(dataset.data.column(item.column_name), _order_of(dataset)))


def joined(samples: list[Any]) -> Any:
    """Samples that were taken from Arrow data one by one, as rows that are read together."""
    first, pa = samples[0], sys.modules.get("pyarrow")
    if type(first) is Row:
        if all(type(row) is Row and row.source is first.source for row in samples):
            return Rows(first.source, [row.index for row in samples])
    elif pa and all(isinstance(sample, pa.Table | pa.RecordBatch) for sample in samples):
        samples = [x if isinstance(x, pa.Table) else pa.Table.from_batches([x]) for x in samples]
        if all(table.schema == first.schema for table in samples):
            return Rows(Source(pa.concat_tables(samples)))
        return [row for table in samples for row in table.to_pylist()]
    return samples
