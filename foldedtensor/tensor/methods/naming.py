"""Naming axes, and lining tensors up by those names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ...layout.axis_names import (
    AxisNames,
    order_axes,
    renamed,
    require_distinct,
    require_refinement,
)
from ...layout.layout import FoldedTensorLayout as Layout
from ...ops import origin
from ...ops.align import align
from ..carrier import (
    Carrier,
    Traits,
    adopt,
    feature_names,
    layout_of,
    operand,
    parts,
    relabel,
    without_dispatch,
    wrap,
)

if TYPE_CHECKING:
    from ..folded import FoldedTensor


def _or_none(names: AxisNames) -> Any:
    return names if any(name is not None for name in names) else None


def _features(tensor: Carrier) -> AxisNames:
    return feature_names(tensor) or (None,) * (tensor.ndim - len(layout_of(tensor).data_dims))


def _all_names(tensor: Carrier) -> AxisNames:
    layout = layout_of(tensor)
    return (*(layout.full_names or (None,) * len(layout)), *_features(tensor))


def _new_names(tensor: Carrier, names: Sequence[Any], mapping: Mapping[str, Any]) -> AxisNames:
    current, layout = _all_names(tensor), layout_of(tensor)
    if len(names) == 1 and names[0] is None and not mapping:
        return (None,) * len(current)
    return renamed(current, [*layout.data_dims, *range(len(layout), len(current))], names, mapping)


def _labels(tensor: Carrier, names: AxisNames) -> tuple[Layout, Traits]:
    _, layout, traits = parts(tensor)
    dims = _or_none(names[: len(layout)])
    counted = origin.after_renaming(traits.counted_in, layout.full_names, dims)
    features = _or_none(names[len(layout) :])
    return layout.with_names(dims), traits.counting(counted).naming(features)


def _reorder(data: Tensor, order: Sequence[tuple[int | None, Any]]) -> Tensor:
    moved = data.permute([axis for axis, _ in order if axis is not None])
    return moved[tuple([None if axis is None else slice(None) for axis, _ in order])]


class Naming(Carrier):
    @property
    def names(self) -> AxisNames:
        """The name of each axis: first those of the `data_dims`, then of the feature axes.

        An axis without a name has None.
        """
        names = _all_names(self)
        return (*[names[dim] for dim in layout_of(self).data_dims], *_features(self))

    def rename(self, *names: Any, **mapping: str | None) -> FoldedTensor:
        """Returns a view with other names, given in the order of the axes or as `old="new"`.

        Give one name for each axis, with `...` for the names that stay. You may instead name every
        dim, including those without an axis, and then every feature axis. `rename(None)` drops all
        names. The names of feature axes last through copies, refolding, pooling, operations by name
        and pointwise operations.

        >>> x = as_folded_tensor([torch.ones(2, 4)], full_names=("doc", "word"))
        >>> x.rename(..., "hidden").rename(word="token").names
        ('doc', 'token', 'hidden')
        """
        return wrap(parts(self)[0], *_labels(self, _new_names(self, names, mapping)))

    def rename_(self, *names: Any, **mapping: str | None) -> FoldedTensor:
        """Renames this tensor in place. The arguments are those of `rename`."""
        relabel(self, *_labels(self, _new_names(self, names, mapping)))
        return self  # type: ignore[return-value]

    def refine_names(self, *names: Any) -> FoldedTensor:
        """Returns a view in which the dims and axes that had no name have the given names.

        The names are given in order, as for `rename`. Changing an existing name is an error.
        """
        refined = _new_names(self, names, {})
        require_refinement(_all_names(self), refined)
        return wrap(parts(self)[0], *_labels(self, refined))

    def align_to(self, *names: Any) -> Tensor:
        """Returns a view with the axes in this order, and an axis of size 1 for each new name.

        `...` stands for the axes that are not mentioned. The view is plain if the axes of the
        dims do not stay in front and in order.

        >>> x = as_folded_tensor([torch.ones(2, 4)], full_names=("doc", "word"))
        >>> x.rename(..., "hidden").align_to(..., "head", "hidden").shape
        torch.Size([1, 2, 1, 4])
        """
        data, layout, traits = parts(self)
        order, axes = order_axes(self.names, names), len(layout.data_dims)
        view = _reorder(data, order)
        if [axis for axis, _ in order[:axes]] != list(range(axes)):
            return view
        features = tuple([name for _, name in order[axes:]])
        require_distinct((*(layout.full_names or ()), *features))
        return wrap(view, layout, traits.naming(_or_none(features)))

    def align_as(self, other: Any) -> FoldedTensor:
        """Gives this tensor the layout of `other`, repeating each value for the leaves inside.

        This tensor's dims must be among those of `other`, in the same order. Without names, they
        are taken for the outermost dims. The feature axes stay as they are, unless both tensors
        name all of theirs: then the axes are ordered like those of `other`, with size 1 for the
        ones that this tensor lacks.

        >>> x = as_folded_tensor([[1, 3], [5]], full_names=("doc", "word"))
        >>> (x - x.mean("word").align_as(x)).to_nested_lists()
        [[-1.0, 1.0], [0.0]]
        """
        if not isinstance(other, Carrier):
            raise TypeError(f"align_as takes a FoldedTensor, not {type(other).__name__}")
        data, layout, traits = operand(self)
        target, theirs = layout_of(other), feature_names(other)
        if traits.counted_in is not None and layout.full_names != target.full_names:
            traits = traits.counting(origin.after_regrouping(traits.counted_in, layout))
        if traits.feature_names:
            require_distinct((*(target.full_names or ()), *traits.feature_names))
        with without_dispatch():
            aligned = align(data, layout, target, traits.pad_value)
        result = adopt(aligned, target, traits)
        if theirs and None not in theirs and None not in _features(self):
            order = order_axes(_features(self), theirs)
            axes = len(target.data_dims)
            kept = [(axis, None) for axis in range(axes)]
            moved = [(None if axis is None else axes + axis, name) for axis, name in order]
            view = _reorder(parts(result)[0], [*kept, *moved])
            return wrap(view, target, traits.naming(theirs))
        return result
