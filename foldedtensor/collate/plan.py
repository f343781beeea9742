"""Everything about collating some columns that is the same for each batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ..kernels.exact import is_whole
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import IGNORED, Padding
from ..loading.loader import Axes, as_tensor, lay_out, load
from ..tensor.carrier import NO_TRAITS, Traits, adopt
from .batch import Batch
from .columns import Column
from .sharing import Sharing
from .spans import check_spans, counted_layout, link_spans
from .truncate import require_one_parent, truncate

_OF_LABELS = Traits(IGNORED)


class Plan:
    def __init__(self, columns: Sequence[Column], cuts: Mapping[str, slice], padding: Padding):
        keys = [column.key for column in columns]
        if len(set(keys)) < len(keys):
            raise ValueError(f"two fields have the same key path among {keys}")
        for name in cuts:
            require_one_parent(columns, name)
        self.columns, self.cuts, self.padding = columns, cuts, padding
        self.sharing, self.links = Sharing(columns), link_spans(columns)
        self.axes = [None if cuts else Axes(c.data_dims, c.names) for c in columns]
        self.traits = [Traits(c.pad_value) if c.pad_value else NO_TRAITS for c in columns]

    def __call__(self, samples: Any) -> Batch:
        columns, values, structures = self.columns, [], []
        for column, axes in zip(columns, self.axes, strict=True):
            depth, pad = len(column.names), column.pad_value or 0
            leaves, structure = load(samples, column.reader, depth, column.dtype, pad, axes)
            values.append(leaves)
            structures.append(structure)
            del leaves
        structures = self.sharing.share(structures)
        for link in self.links:
            values[link.spans] = check_spans(
                link, as_tensor(values[link.spans]), columns, structures
            )
        if self.cuts:
            truncate(self.cuts, columns, self.links, values, structures)
            structures = self.sharing.share(structures)

        traits = self.traits.copy()
        for link in self.links:
            traits[link.spans] = Traits(counted_in=counted_layout(link, columns, structures))
        batch = Batch()
        layouts: dict[Any, Layout] = {}
        for at, column in enumerate(columns):
            # Each field's flat values are freed as soon as they are padded.
            leaves, values[at] = values[at], None
            if type(leaves) is list:
                batch[column.key] = structures[at].nest(leaves)
                continue
            dims = column.data_dims, column.names
            layout = layouts.get(dims)
            if layout is None:
                layout = layouts[dims] = Layout(structures[at], *dims, self.padding)
            if column.pad_value is None:
                leaves = as_tensor(leaves)
                if leaves.dtype.is_signed and is_whole(leaves.dtype):
                    traits[at] = _OF_LABELS
            try:
                data = lay_out(leaves, layout, traits[at].pad_value)
            except (ValueError, MemoryError) as error:
                raise type(error)(f"field {column.key!r}: {error}") from None
            batch[column.key] = adopt(data, layout, traits[at])
        return batch
