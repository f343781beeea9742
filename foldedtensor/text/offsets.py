"""`offsets_to_spans` and `spans_to_offsets`."""

from __future__ import annotations

from .._torch import never_compiled_alone
from ..kernels import leave_graph
from ..ops.origin import counts
from ..ops.overlaps import covered_bounds, overlapped_items
from ..ops.spans import shared_parent
from ..tensor.carrier import Traits, traits_of
from ..tensor.folded import FoldedTensor
from .operands import checked_layout, counted_dim, host_leaves, leaves_inside, sent


@never_compiled_alone
def offsets_to_spans(bounds: FoldedTensor, offsets: FoldedTensor) -> FoldedTensor:
    """Turns half-open `bounds`, in characters or seconds, into spans of the items they overlap.

    Each leaf of `offsets` is an item's (begin, end), in order. The two tensors count inside the
    innermost dim that they share by name. The result has the layout of `bounds`. Bounds that
    overlap no item are an error, and an item whose offsets are empty overlaps nothing.

    >>> offsets = as_folded_tensor([[(0, 3), (4, 8), (9, 12)]], full_names=("doc", "word"))
    >>> bounds = as_folded_tensor([[(0, 8), (10, 11)]], full_names=("doc", "ent"))
    >>> offsets_to_spans(bounds, offsets).to_nested_lists()
    [[[0, 2], [2, 3]]]
    """
    leave_graph("offsets_to_spans")
    own, layout = checked_layout(bounds, "bounds"), checked_layout(offsets, "offsets")
    over = len(layout) - 1
    if counts(traits_of(bounds).counted_in, layout, over):
        raise ValueError(
            f"these bounds are already spans of {layout.label(over)}; collate bounds in "
            "characters with Field, or let Spans(offsets=) turn them into spans"
        )
    parent, own_parent = shared_parent(own, layout, over, "bounds")
    wanted = host_leaves(bounds), own.structure, own_parent
    spans = overlapped_items(*wanted, host_leaves(offsets), layout.structure, parent, "bounds")
    return sent(spans, own, bounds.device, Traits(counted_in=layout.flattened()))


@never_compiled_alone
def spans_to_offsets(spans: FoldedTensor, offsets: FoldedTensor) -> FoldedTensor:
    """Turns spans into bounds: where the first item of each begins, and where its last ends.

    Each leaf of `offsets` is an item's (begin, end), in order. The result has the layout of
    `spans` and the unit of `offsets`. An empty span is an error.

    >>> offsets = as_folded_tensor([[(0, 3), (4, 8), (9, 12)]], full_names=("doc", "word"))
    >>> spans = as_folded_tensor([[(0, 2), (2, 3)]], full_names=("doc", "ent"))
    >>> spans_to_offsets(spans, offsets).to_nested_lists()
    [[[0, 8], [9, 12]]]
    """
    leave_graph("spans_to_offsets")
    own, layout = checked_layout(spans, "spans"), checked_layout(offsets, "offsets")
    over = counted_dim(layout, traits_of(spans).counted_in)
    found, first, stop = leaves_inside(spans, layout, over)
    bounds = covered_bounds(first, stop, host_leaves(offsets), layout.structure, found.parent)
    return sent(bounds, own, spans.device)
