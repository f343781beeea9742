"""Making new structure: counts, places, merged dims, gathered leaves, spans and pairs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..._torch import never_compiled_alone
from ...kernels import host_array, is_on_host, leave_graph, splice
from ...kernels.exact import require_integers
from ...kernels.offsets import counts_of, places_of, planning_device
from ...layout.devices import send
from ...layout.dims import Dim
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import Number, check_pad_value, check_size
from ...layout.structure import ROOT, Integers
from ...ops import derive, origin
from ...ops.agree import mismatch, same_lengths
from ...ops.align import align
from ...ops.refold import from_leaves, leaves_of, refold
from ...ops.regroup import flattened, unflattened
from ...ops.spans import counted_from, folded_bounds, shared_parent
from ..carrier import (
    NO_TRAITS,
    Carrier,
    Parts,
    Traits,
    adopt,
    delivered,
    host_copy_of,
    keep_on_host,
    layout_of,
    of_places,
    operand,
    parts_for_counting,
    parts_for_planning,
    regrouped,
    require_known_start,
    traits_of,
    without_dispatch,
    wrap,
)
from .by_name import Located, by_name, named_dim

if TYPE_CHECKING:
    from ..folded import FoldedTensor


def _folded(value: object, name: str) -> Carrier:
    if not isinstance(value, Carrier):
        raise TypeError(f"{name} is a {type(value).__name__}, but must be a FoldedTensor")
    return value


def _device(tensor: Carrier) -> torch.device:
    with without_dispatch():
        return tensor.device


def _outer(layout: Layout, inner: int, dim: Dim | None, option: str) -> int:
    outer = inner - 1 if dim is None else layout.dim(dim)
    if outer >= inner:
        raise ValueError(f"{option} must be outside {layout.label(inner)}, but is {dim!r}")
    return outer


def _innermost(layout: Layout, dim: str, method: str) -> int:
    number = named_dim(layout, dim)
    if number < len(layout) - 1:
        raise ValueError(
            f"{method} takes the innermost dim, {layout.label(len(layout) - 1)}, not {dim!r}; "
            "first remove the inner dims with pool, or merge them with flatten"
        )
    return number


def _on_host(tensor: object, name: str) -> tuple[Integers, Layout]:
    """One integer for each leaf, on the host. Without a host copy, this waits for the device."""
    values, layout, _ = parts_for_planning(_folded(tensor, name))
    require_integers(values, name)
    if values.ndim > len(layout.data_dims):
        raise ValueError(f"{name} needs one integer for each item, not shape {tuple(values.shape)}")
    return host_array(leaves_of(values.long(), layout)), layout


def _counting_from(tensor: Carrier, dim: int) -> Parts:
    """The parts for a result that keeps only the dims down to `dim`. Spans and indices whose
    parent is inside that dim are rebased."""
    data, layout, traits = operand(tensor)
    if traits.counted_in is None:
        may_count = dim < len(layout) - 2 and data.dtype in (torch.int64, torch.int32)
        return data, layout, traits.unsure() if may_count else traits
    if traits.is_unsure or not origin.loses_parent(traits.counted_in, layout, dim):
        return data, layout, regrouped(traits, layout, dim)
    leaves = leaves_of(*parts_for_planning(tensor)[:2])
    shifts, counted = origin.rebased(traits.counted_in, layout, dim, math.prod(leaves.shape[1:]))
    moved = leaves + send(torch.from_numpy(shifts), leaves.device).view(leaves.shape)
    if not is_on_host(leaves) or leaves.numpy().min(initial=0) < 0:
        moved = torch.where(leaves < 0, leaves, moved)  # A negative index names no item.
    return operand(delivered(moved, layout.flattened(), traits.counting(counted), tensor.device))


def _regroup(data: Tensor, source: Layout, target: Layout, traits: Traits) -> FoldedTensor:
    """The same leaves under other dims. Flat ones are not copied."""
    if source.is_flat and target.is_flat:
        result = wrap(data, target, traits)
    else:
        with without_dispatch():
            result = adopt(refold(data, source, target, traits.pad_value), target, traits)
    if isinstance(data, Carrier) and host_copy_of(data):
        keep_on_host(result, data)
    return result


class Deriving(Carrier):
    def count(self, dim: Dim, per: Dim | None = None) -> FoldedTensor:
        """Counts the items of `dim` in each item of `per`, or by default in each parent.

        The count of the outermost dim is a plain tensor, since the parent of that dim is the whole
        batch.

        >>> x = as_folded_tensor([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
        >>> x.count("word").to_nested_lists(), x.count("word", per="doc").tolist()
        ([[1, 2], [1]], [3, 1])
        """
        layout, device = layout_of(self), _device(self)
        inner = layout.dim(dim)
        outer = _outer(layout, inner, per, "per")
        counts = counts_of(layout.structure, outer, inner, planning_device(device))
        if outer == ROOT:
            return send(counts[0], device)  # type: ignore[return-value]
        return delivered(counts, layout.up_to(outer), NO_TRAITS, device)

    def positions(self, dim: Dim, within: Dim | None = None) -> FoldedTensor:
        """Numbers the items of `dim` from 0, starting again in each item of `within`.

        By default, the numbers start again in each parent.

        >>> x = as_folded_tensor([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
        >>> x.positions("word", within="doc").to_nested_lists()
        [[[0], [1, 2]], [[0]]]
        """
        layout, device = layout_of(self), _device(self)
        inner = layout.dim(dim)
        outer = _outer(layout, inner, within, "within")
        places = places_of(layout.structure, outer, inner, planning_device(device))
        # Positions are features more often than indices, so they are never rebased, only refused.
        target = layout.up_to(inner)
        traits = of_places(target) if outer == inner - 1 else NO_TRAITS
        return delivered(places, target, traits.unsure(), device)

    @by_name
    def flatten(self, start_dim: str, end_dim: str | None = None) -> FoldedTensor:
        """Merges the dims from `start_dim` to `end_dim` into one, which has the last one's name.

        `end_dim` is the innermost dim by default. The dims that are merged away lose their axes.
        Spans and indices that counted from one of them are rebased to count from their new parent.

        >>> x = as_folded_tensor([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
        >>> x.flatten(start_dim="sent", end_dim="word").to_nested_lists()
        [[1, 2, 3], [4]]
        """
        leave_graph("flatten")
        data, layout, traits = operand(self)
        first, counted = named_dim(layout, start_dim), traits.counted_in
        last = len(layout) - 1 if end_dim is None else named_dim(layout, end_dim)
        if last < first:
            raise ValueError(
                f"flatten takes the outer dim first, but {start_dim!r} is the inner one"
            )
        target, source = flattened(layout, first, last), layout
        # The numbers keep their parent if it is the last of these dims, or inside it.
        if first == last or origin.loses_parent(counted, layout, last - 1):
            traits = traits.counting(origin.after_flattening(counted, layout, first, last))
        else:
            data, source, traits = _counting_from(self, first - 1)
        return _regroup(data, source, target, traits)

    @by_name
    def unflatten(self, dim: str, counts: FoldedTensor) -> FoldedTensor:
        """Groups each parent's items of `dim` under a new dim, the innermost one of `counts`.

        `counts` says how many items each new item holds. In each parent, the counts must add up to
        that parent's number of items. A padded tensor gets an axis for the new dim.

        >>> x = as_folded_tensor([[1, 2, 3], [4]], full_names=("doc", "word"))
        >>> counts = as_folded_tensor([[1, 2], [1]], full_names=("doc", "sent"))
        >>> x.unflatten("word", counts).to_nested_lists()
        [[[1], [2, 3]], [[4]]]
        """
        leave_graph("unflatten")
        data, layout, traits = operand(self)
        sizes, groups = _on_host(counts, "counts")
        target = unflattened(layout, named_dim(layout, dim), groups, sizes)
        counted = origin.after_unflattening(traits.counted_in, layout, target, layout.dim(dim))
        return _regroup(data, layout, target, traits.counting(counted))

    @by_name
    def gather(
        self, dim: str, index: FoldedTensor, *, missing: Number | None = None
    ) -> FoldedTensor:
        """Looks up the leaves that a folded `index` points at, in the layout of the index.

        An index counts from the start of the innermost dim that it shares with this tensor by name.
        A negative index has no target, as when `find` found nothing: it gives `missing`, or is an
        error if you pass no `missing`. The feature axes of the index come before this tensor's.

        >>> x = as_folded_tensor([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
        >>> index = as_folded_tensor([[2, 0], []], full_names=("doc", "head"))
        >>> x.gather("word", index).to_nested_lists()
        [[3, 1], []]
        """
        layout, target = layout_of(self), layout_of(_folded(index, "index"))
        values, own, theirs = parts_for_counting(index)
        require_integers(values, "an index")
        over = _innermost(layout, dim, "gather")
        parent, own_parent = counted_from(own, theirs.counted_in, layout, over, "indices")
        data, source, traits = _counting_from(self, parent)
        places = leaves_of(values.long(), own)
        plan, pad = (source, parent, places, target, own_parent), traits.pad_value
        with without_dispatch():
            if missing is None:
                found = derive.gather(data, *plan, pad)
            else:
                found = derive.gather_or(check_pad_value(missing), data, *plan, pad)
        return adopt(found, target, traits.naming(None) if places.ndim > 1 else traits)

    @by_name
    def topk(
        self, k: int | FoldedTensor, dim: str, largest: bool = True, sorted: bool = True
    ) -> Located:
        """Returns each parent's `k` largest leaves as `values`, and their places as `indices`.

        `k` is a number, or a folded tensor with one number for each parent. A parent with fewer
        than `k` leaves gives all that it has, and the earlier leaf wins a tie. With `sorted=False`,
        the leaves keep their order.

        >>> x = as_folded_tensor([[1, 5, 3], [4]], full_names=("doc", "word"))
        >>> x.topk(k=2, dim="word").indices.to_nested_lists()
        [[1, 2], [0]]
        """
        leave_graph("topk")
        data, layout, traits = operand(self)
        parent = _innermost(layout, dim, "topk") - 1
        counts: Integers | int
        if isinstance(k, Carrier):
            counts, own = _on_host(k, "k")
            if parent == ROOT or not same_lengths(own, layout.up_to(parent)):
                raise mismatch(f"k needs one number for each parent of {dim!r}", own, layout, "")
            check_size(int(counts.min(initial=0)), "k", 0)
        else:
            counts = check_size(k, "k", 0)
        with without_dispatch():
            values, places, target = derive.topk(data, layout, counts, bool(largest), bool(sorted))
        return Located(
            adopt(from_leaves(values, target, traits.pad_value), target, traits),
            adopt(from_leaves(places, target), target, of_places(layout)),
        )

    @never_compiled_alone
    def spans(self, over: Dim, max_width: int, name: str = "span") -> FoldedTensor:
        """Lists every span of 1 to `max_width` items of `over` in each parent.

        The spans are ordered by begin and then by end. In the result, the dim `name` replaces
        `over`, and a last axis holds (begin, end).

        >>> x = as_folded_tensor([[7, 8], [9]], full_names=("doc", "word"))
        >>> x.spans(over="word", max_width=2).to_nested_lists()
        [[[0, 1], [0, 2], [1, 2]], [[0, 1]]]
        """
        leave_graph("spans")
        layout = layout_of(self)
        unit, names = layout.dim(over), layout.full_names
        if not names or None in names[: unit + 1] or name in names:
            raise ValueError(
                "spans find their items by name, so each dim needs a name and name= must be new, "
                f"but the dims are {names} and name is {name!r}"
            )
        bounds, target = derive.all_spans(layout, unit, check_size(max_width, "max_width", 1), name)
        return delivered(bounds, target, Traits(0, layout.up_to(unit).flattened()), self.device)

    @never_compiled_alone
    def take_spans(self, spans: FoldedTensor, *, over: Dim) -> FoldedTensor:
        """Takes the items of `over` inside each span, and nests them below the dims of the spans.

        The spans count as in `pool_spans`. The result is flat if both tensors are.

        >>> x = as_folded_tensor([[1, 2, 3], [4]], full_names=("doc", "word"))
        >>> spans = as_folded_tensor([[(0, 2), (1, 3)], []], full_names=("doc", "span"))
        >>> x.take_spans(spans, over="word").to_nested_lists()
        [[[1, 2], [2, 3]], []]
        """
        leave_graph("take_spans")
        layout, (values, own, theirs) = layout_of(self), parts_for_counting(_folded(spans, "spans"))
        bounds = folded_bounds(values, own, theirs.counted_in, layout, layout.dim(over), None)
        data, source, traits = _counting_from(self, bounds.parent)
        with without_dispatch():
            # Rebased numbers are flat, but the result follows the layout that they had.
            data = data if source is layout else refold(data, source, layout)
            taken, target = derive.take_spans(
                data, layout, bounds, layout_of(spans), traits.pad_value
            )
        return adopt(taken, target, traits)

    @never_compiled_alone
    def pairs(
        self,
        dim: str,
        other: FoldedTensor | None = None,
        *,
        before: int | None = None,
        name: str = "other",
    ) -> tuple[FoldedTensor, FoldedTensor]:
        """Pairs each leaf with each leaf of `other`, or of this tensor, in the same parent.

        The result is `(left, right)`, two tensors with a new innermost dim `name`. `left` repeats
        this tensor's leaves, and `right` holds their partners. The parent is the innermost dim
        outside `dim` that the two tensors share by name. `before=n` pairs a leaf only with the n
        leaves before it, in their order; `other` must then have this tensor's lengths.

        >>> x = as_folded_tensor([[1, 2, 3]], full_names=("doc", "word"))
        >>> [side.to_nested_lists() for side in x.pairs("word", before=2)]
        [[[[], [2], [3, 3]]], [[[], [1], [1, 2]]]]
        """
        leave_graph("pairs")
        partner = self if other is None else _folded(other, "other")
        (data, layout, traits), theirs = operand(self), layout_of(partner)
        parent = other_parent = _innermost(layout, dim, "pairs") - 1
        if before is not None:
            before = check_size(before, "before", 0)
            if not same_lengths(layout, theirs):
                raise mismatch(
                    "before= needs two tensors with the same lengths", layout, theirs, ""
                )
        elif other is not None:
            parent, other_parent = _parents(layout, theirs, "pairs")
        picks, target = derive.partners(layout, parent, theirs, other_parent, before, name)
        values, source, own = _counting_from(partner, other_parent)
        with without_dispatch():
            right = splice((values,), (source,), picks, target, own.pad_value)
            left = align(data, layout, target, traits.pad_value)
        return adopt(left, target, regrouped(traits, layout, len(layout))), adopt(
            right, target, own
        )

    def find(self, other: FoldedTensor) -> FoldedTensor:
        """Finds each leaf among the leaves that `other` has in the same parent.

        The result holds the place of the first equal leaf, or -1 if there is none. The parent is
        the innermost outer dim that the two tensors share by name. Feature axes are compared whole,
        so you can look up spans among spans. Spans are first rebased to that parent.

        >>> a = as_folded_tensor([[7, 8], [7]], full_names=("doc", "word"))
        >>> a.find(as_folded_tensor([[8, 7], []], full_names=("doc", "key"))).to_nested_lists()
        [[1, 0], [-1]]
        """
        layout, theirs = layout_of(self), layout_of(_folded(other, "other"))
        parent, other_parent = _parents(layout, theirs, "find")
        sides = _comparable(self, parent), _comparable(other, other_parent)
        ours, known = [side[2].counted_in for side in sides]
        if ours is not None and known is not None:
            origin.require_same_origin(ours, known)
        with without_dispatch():
            wanted, leaves = [leaves_of(*side[:2]) for side in sides]
            places = derive.find(wanted, layout, parent, leaves, theirs, other_parent)
        traits = of_places(theirs, -1) if layout.full_names else Traits(-1)
        return adopt(from_leaves(places, layout, -1), layout, traits)


def _parents(layout: Layout, other: Layout, method: str) -> tuple[int, int]:
    """The innermost outer dim that two tensors share: its number in each."""
    if len(other) == len(layout) == 1:
        return ROOT, ROOT
    if layout.full_names and other.full_names and min(len(other), len(layout)) > 1:
        return shared_parent(other.up_to(len(other) - 2), layout, len(layout) - 1, "partners")
    outer = len(layout) - 2
    if len(other) != len(layout) or not same_lengths(layout.up_to(outer), other.up_to(outer)):
        raise mismatch(f"{method} needs two tensors that share a parent", layout, other, "")
    return outer, outer


def _comparable(tensor: Carrier, parent: int) -> Parts:
    """The parts of the tensor, with spans and indices counted from `parent`."""
    if traits_of(tensor).counted_in is None:
        if tensor.shape[-1:] == (2,) and len(layout_of(tensor).data_dims) < tensor.ndim:
            require_known_start(traits_of(tensor))
        return operand(tensor)
    found = _counting_from(tensor, parent)
    if found[2].counted_in is None:
        raise ValueError(
            "find cannot rebase numbers that come from arithmetic on spans or indices; flatten "
            "them first, or pass x.with_data(x) to compare them as they are"
        )
    return found
