"""`spans_to_tags` and `tags_to_spans`."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from .._torch import never_compiled_alone
from ..kernels import leave_graph
from ..kernels.spans import SpanBounds
from ..layout.devices import send
from ..layout.dims import Dim, check_names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import IGNORED
from ..layout.structure import Integers, Structure
from ..ops.agree import mismatch, same_lengths
from ..ops.refold import leaves_of
from ..tensor.carrier import Traits, parts, traits_of
from ..tensor.folded import FoldedTensor
from .operands import checked_layout, classes_of, counted_dim, host_leaves, leaves_inside, sent


@never_compiled_alone
def spans_to_tags(
    spans: FoldedTensor, labels: FoldedTensor | None, like: FoldedTensor, *, over: Dim | None = None
) -> FoldedTensor:
    """Makes one BIO tag for each leaf of `like`, from spans and their labels.

    The result has the layout and the device of `like`, and is padded with -100. A tag is 0 outside
    the spans, `2 * label + 1` at a span's first leaf, and `2 * label + 2` at its other leaves.
    `labels` has one integer for each span; None gives every span the label 0. Spans that overlap or
    are empty are an error.

    Collated spans know which dim they count, so spans of words can also tag pieces. For other
    spans, that dim is `over`, by default the innermost.

    >>> words = as_folded_tensor([[5, 6, 7], [8]], full_names=("doc", "word"))
    >>> spans = as_folded_tensor([[(1, 3)], [(0, 1)]], full_names=("doc", "ent"))
    >>> labels = as_folded_tensor([[0], [1]], full_names=("doc", "ent"))
    >>> spans_to_tags(spans, labels, like=words).tolist()
    [[0, 1, 2], [3, -100, -100]]
    """
    leave_graph("spans_to_tags")
    own, layout = checked_layout(spans, "spans"), checked_layout(like, "like")
    unit = counted_dim(layout, traits_of(spans).counted_in) if over is None else layout.dim(over)
    bounds, first, stop = leaves_inside(spans, layout, unit)
    _require_apart(first, stop, bounds, own)
    # These are the tags if each span's label is its number. Spans that lie apart have distinct
    # begins and distinct ends, so no step is lost.
    inside, steps = np.arange(2, 2 * len(first) + 2, 2), np.zeros(layout.leaves + 1, np.int64)
    steps[first] = inside
    steps[stop] -= inside
    numbered = steps[:-1].cumsum()
    numbered[first] -= 1
    device = like.device
    doubled = 2 * send(_labels(labels, own), device)
    table = pad(torch.stack([doubled + 1, doubled + 2], 1).flatten(), (1, 0))
    tags = table.index_select(0, send(torch.from_numpy(numbered), device))
    return sent(tags, layout, device, Traits(IGNORED))


def _labels(labels: FoldedTensor | None, own: Layout) -> Tensor:
    if labels is None:
        return torch.zeros(own.leaves, dtype=torch.int64, device="cpu")
    layout = checked_layout(labels, "labels")
    if not same_lengths(layout, own):
        raise mismatch("the spans and the labels differ in lengths", own, layout, "")
    leaves = leaves_of(*parts(labels)[:2])
    return classes_of(leaves, layout, "labels", "filter out the spans that have none")


def _require_apart(first: Integers, stop: Integers, bounds: SpanBounds, own: Layout) -> None:
    order = first.argsort(kind="stable")
    overlaps = first[order[1:]] < stop[order[:-1]]
    if overlaps.any():
        one, other = [
            f"spans{own.structure.core.path(at)} is {tuple(bounds.bounds[at].tolist())}"
            for at in order[overlaps.argmax() :][:2]
        ]
        raise ValueError(
            f"{one} and {other}, but tags cannot show spans that overlap. Filter one out, or "
            "classify spans with pool_spans. If the two only share a word, "
            "tokenize_text(..., by_piece=True) makes the words smaller"
        )


@never_compiled_alone
def tags_to_spans(
    tags: FoldedTensor, *, within: Dim | None = None, name: str = "span"
) -> tuple[FoldedTensor, FoldedTensor]:
    """Returns the spans that BIO tags mark, in order, and their labels.

    This function reverses `spans_to_tags`. Each item of `within`, or by default each parent, is one
    sequence of tags. Both results have the dims down to `within` and then a new dim `name`. The
    spans count from the start of their sequence. An inside tag that continues no span of its label
    begins a new span, as in seqeval.

    >>> tags = as_folded_tensor([[0, 1, 2], [4]], full_names=("doc", "word"))
    >>> [x.to_nested_lists() for x in tags_to_spans(tags)]
    [[[[1, 3]], [[0, 1]]], [[0], [1]]]
    """
    leave_graph("tags_to_spans")
    layout = checked_layout(tags, "tags")
    leaf = len(layout) - 1
    parent = leaf - 1 if within is None else layout.dim(within)
    if not 0 <= parent < leaf:
        raise ValueError(
            f"a sequence of tags is an item of a dim outside {layout.label(leaf)}, such as a "
            "document; pass such a dim as within=, or put a single sequence in a list"
        )
    advice = "clamp(min=0) puts the leaves with -100 outside"
    values = classes_of(host_leaves(tags), layout, "tags", advice).numpy()
    starts = layout.structure.offsets(parent, leaf)
    # A run of leaves goes on while each has the inside tag of the one before, or both have 0.
    is_edge = np.ones(len(values) + 1, bool)
    is_edge[1:-1] = values[1:] != (values[:-1] + 1) & -2
    is_edge[starts] = True
    edges = is_edge.nonzero()[0]
    runs = values[edges[:-1]].nonzero()[0]
    first = edges[runs]
    counts = np.diff(first.searchsorted(starts))
    shifts = starts[:-1].repeat(counts)
    spans = np.empty((len(first), 2), np.int64)
    spans[:, 0], spans[:, 1] = first - shifts, edges[runs + 1] - shifts

    names = layout.full_names
    if names and name in names:
        raise ValueError(f"the tags have a dim {name!r} already; pass another name=")
    target = Layout(
        Structure.extend(layout.structure.up_to(parent), counts),
        (*[dim for dim in layout.data_dims if dim <= parent], parent + 1),
        names and check_names((*names[: parent + 1], name), parent + 2),
        layout.padding.unfixed(),
    )
    origin = layout.flattened() if names and None not in names else None
    return (
        sent(torch.from_numpy(spans), target, tags.device, Traits(counted_in=origin)),
        sent(torch.from_numpy((values[first] - 1) >> 1), target, tags.device),
    )
