"""`FoldedTensor`: its methods check their arguments and call an operation."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from torch import Tensor

from ..kernels import ORDINARY_TYPES, backend_for
from ..layout.devices import as_torch
from ..layout.dims import Dim, Names
from ..layout.layout import FoldedTensorLayout
from ..layout.padding import Number, check_pad_value, encode_pad_value
from ..layout.summary import Summary, summarize
from ..ops.agree import mismatch, require_same_leaves, same_lengths
from ..ops.export import to_arrow, to_jagged
from ..ops.pool import pool
from ..ops.refold import leaves_of, refold
from ..ops.spans import folded_bounds, plain_bounds
from .carrier import (
    NO_TRAITS,
    Carrier,
    Traits,
    adopt,
    adopt_picked,
    computed,
    disown,
    host_copy_of,
    keep_on_host,
    layout_of,
    operand,
    parts,
    parts_for_counting,
    regrouped,
    traits_of,
    without_dispatch,
    wrap,
)
from .dispatch import dispatch
from .methods.deriving import Deriving
from .methods.naming import Naming
from .methods.reductions import Reductions
from .methods.selection import Selecting
from .methods.sequences import Sequences
from .methods.windows import Windowing


class FoldedTensor(Reductions, Selecting, Deriving, Naming, Windowing, Sequences):
    """A tensor of nested, uneven data that remembers its lengths.

    Its axes are those of its `data_dims`, then any feature axes. Build one with
    `as_folded_tensor` or `fold_collate`. The constructor wraps `data` without a copy; it
    ignores `indexer` and `mask`, which follow from the lengths.

    >>> x = as_folded_tensor([[1, 2, 3], [4]], full_names=("doc", "word"))
    >>> x * 2
    FoldedTensor([[2, 4, 6],
                  [8, 0, 0]])
    """

    _mask = None
    """Programs for 0.4.0 read this, where it is a cached mask or None."""

    def __new__(
        cls,
        data: Tensor,
        lengths: Sequence[Sequence[int]],
        data_dims: Iterable[Dim] | None = None,
        full_names: Iterable[str] | None = None,
        indexer: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> FoldedTensor:
        return _with_layout(data, FoldedTensorLayout.of(lengths, data_dims, full_names))

    __torch_function__: Any = classmethod(dispatch)

    @property
    def lengths(self) -> FoldedTensorLayout:
        """Per dim, how many items each parent has."""
        return layout_of(self)

    @property
    def data_dims(self) -> tuple[int, ...]:
        """The numbers of the dims that have an axis."""
        return layout_of(self).data_dims

    @property
    def full_names(self) -> Names | None:
        """The names of all the dims, outermost first."""
        return layout_of(self).full_names

    @property
    def pad_value(self) -> Number:
        """What the next `refold` pads with."""
        return traits_of(self).pad_value

    @property
    def padding_side(self) -> str:
        """Either "right" or "left"."""
        return layout_of(self).padding.side

    @property
    def mask(self) -> Tensor:
        """A plain boolean tensor in the shape of the `data_dims`, true at each leaf."""
        return self._derived("mask")

    @property
    def indexer(self) -> Tensor:
        """Each leaf's position in the flattened `data_dims`."""
        return self._derived("indexer")

    def _derived(self, name: str) -> Tensor:
        """It is made anew each time, since the caller may edit it."""
        data, layout, _ = operand(self)
        with without_dispatch():
            compute, device = getattr(backend_for(data), name), data.device
        return compute(layout, device)

    def as_tensor(self) -> Tensor:
        """The plain tensor, which shares this one's memory and gradients."""
        return parts(self)[0]

    def with_data(self, data: Tensor) -> FoldedTensor:
        """`data`, of shape `(*data_dims, *features)`, with this layout and no copy.

        >>> x = as_folded_tensor([[1, 2], [3]], full_names=("doc", "word"))
        >>> x.with_data(torch.ones(2, 2, 5)).refold("word").shape
        torch.Size([3, 5])
        """
        return _with_layout(data, layout_of(self))

    def summary(self) -> Summary:
        """A table of each dim's lengths, and of how much of each layout would be padding.

        >>> x = as_folded_tensor([[[1], [2, 3, 4]], [[5]]], full_names=("doc", "sent", "word"))
        >>> x.summary()
        dim   items  shortest  mean  longest
        doc       2         2   2.0        2
        sent      3         1   1.5        2
        word      5         1   1.7        3
        <BLANKLINE>
        data_dims            shape      padding
        (word)               (5,)            0%
        (doc, word)          (2, 4)         38%
        (sent, word)         (3, 3)         44%
        (doc, sent, word) *  (2, 2, 3)      58%
        """
        return summarize(layout_of(self))

    def to_nested_lists(self) -> list[Any]:
        """The leaves without padding.

        >>> as_folded_tensor([[1, 2], [], [3]]).to_nested_lists()
        [[1, 2], [], [3]]
        """
        data, layout, _ = parts(self)
        return layout.structure.nest(leaves_of(data.detach(), layout).tolist())

    def to_arrow(self) -> Any:
        """The leaves without padding, as a `pyarrow` array with one row per outermost item.

        Dims become large lists, and feature axes fixed-size lists. Arrow has no bfloat16, so
        that becomes float32, which holds it exactly.

        >>> as_folded_tensor([[1, 2], []]).to_arrow().to_pylist()
        [[1, 2], []]
        """
        data, layout, _ = parts(self)
        return to_arrow(data, layout)

    def to_nested_tensor(self, dim: Dim | None = None) -> Tensor:
        """A jagged `torch.nested` tensor with one row per item of `dim`; no copy if flat.

        By default the rows are those of the last axis or, if flat, of the innermost dim.

        >>> as_folded_tensor([[1, 2], [3]], data_dims=(1,)).to_nested_tensor().unbind()
        (tensor([1, 2]), tensor([3]))
        """
        data, layout, _ = parts(self)
        if len(layout) == 1:
            raise ValueError("a nested tensor needs two dims, but this tensor has one")
        default = (len(layout) - 2, *layout.data_dims)[-2]
        return to_jagged(data, layout, default if dim is None else layout.dim(dim))

    def refold(
        self,
        *dims: Dim | Iterable[Dim],
        pad_value: Number | None = None,
        padding_side: str | None = None,
        pad_to_multiple_of: int | None = None,
        pad_to: Mapping[Any, int] | None = None,
    ) -> FoldedTensor:
        """The same leaves, with an axis for each of `dims` and then the feature axes.

        `dims` increase and end with the innermost dim; without any, the axes stay. The pad
        value, the side and the multiple last until they are changed. `pad_to_multiple_of`
        rounds up every axis but the first. `pad_to` maps dims to fixed widths, which last
        while the axes stay; but `refold(-1)` is always without padding. The padding of the
        result holds the pad value. Returns `self` if nothing changes and there is no padding.

        >>> x = as_folded_tensor([[[1], [2, 3]], [[4]]], full_names=("doc", "sent", "word"))
        >>> x.refold("doc", "word", pad_value=-1)
        FoldedTensor([[ 1,  2,  3],
                      [ 4, -1, -1]])
        """
        data, source, traits = operand(self)
        given: Any = dims[0] if len(dims) == 1 else dims or None
        target = source.refolded(given, padding_side, pad_to_multiple_of, pad_to)
        with without_dispatch():
            if pad_value is not None:
                traits = traits.padding_with(check_pad_value(pad_value))
                encode_pad_value(traits.pad_value, data.dtype)
            elif target is source and not source.may_pad:
                return self
            moved = refold(data, source, target, traits.pad_value)
        result = adopt(moved, target, traits)
        if traits.counted_in is not None and host_copy_of(self):
            keep_on_host(result, self)
        return result

    def pool(self, dim: Dim, mode: str = "mean", *, scores: Tensor | None = None) -> FoldedTensor:
        """One row per item of `dim`, over all the leaves inside it; 0 if there are none.

        `mode` is "sum", "mean", "max", "min", "first" or "last". `scores`, with one value
        per leaf, gives a softmax-weighted sum instead. The result keeps the `data_dims`
        outside `dim`, and the feature axes.

        >>> x = as_folded_tensor([[[1, 3], []], [[5]]], full_names=("doc", "word", "piece"))
        >>> x.pool("word").to_nested_lists()
        [[2.0, 0.0], [5.0]]
        """
        data, layout, traits = operand(self)
        weights = None if scores is None else self._per_leaf(scores)
        number = layout.dim(dim)
        target = layout.up_to(number)
        with without_dispatch():
            pooled = pool(data, layout, number, target, mode, weights)
        return _pooled(pooled, target, traits, mode, layout)

    @overload
    def pool_spans(
        self, spans: FoldedTensor, *, over: Dim, mode: str = ..., scores: Tensor | None = ...
    ) -> FoldedTensor: ...
    @overload
    def pool_spans(
        self,
        spans: Any,
        *,
        over: Dim,
        mode: str = ...,
        scores: Tensor | None = ...,
        absolute: bool = ...,
    ) -> Tensor: ...
    def pool_spans(
        self,
        spans: Any,
        *,
        over: Dim,
        mode: str = "mean",
        scores: Tensor | None = None,
        absolute: bool = False,
    ) -> Tensor:
        """One row per span; `mode` and `scores` are those of `pool`.

        `spans[..., 0]` and `spans[..., 1]` are half-open bounds in items of `over`. Folded
        spans count from the start of the innermost dim that they share with this tensor,
        and give the result their layout. Plain ones count from the start of the batch, and
        give a plain result of shape `(*spans.shape[:-1], *features)`. Folded spans that have
        lost their layout look the same, so plain ones need `absolute=True`, unless `over` is
        the outermost dim.

        >>> x = as_folded_tensor([[1, 2, 3], [4, 5]], full_names=("doc", "word"))
        >>> spans = as_folded_tensor([[(0, 2), (1, 3)], [(0, 1)]], full_names=("doc", "span"))
        >>> x.pool_spans(spans, over="word", mode="sum").to_nested_lists()
        [[3, 5], [4]]
        """
        data, layout, traits = operand(self)
        unit, weights = layout.dim(over), None if scores is None else self._per_leaf(scores)
        target = None
        if isinstance(spans, Carrier):
            if absolute:
                raise ValueError("folded spans count inside their parents; drop absolute=True")
            (values, own, theirs), target = parts_for_counting(spans), layout_of(spans)
            bounds = folded_bounds(
                values, own, theirs.counted_in, layout, unit, host_copy_of(spans)
            )
        elif unit and not absolute:
            raise ValueError(
                f"these spans are not folded, so they would count each {layout.label(unit)} "
                "from the start of the batch; pass absolute=True if they do. Folded spans lose "
                "their layout in numbered indexing; select them by name, or use with_data"
            )
        else:
            bounds, shape = plain_bounds(as_torch(spans), unit)
        with without_dispatch():
            pooled = pool(data, layout, bounds, target, mode, weights)
        if target is not None:
            return _pooled(pooled, target, traits, mode, layout)
        return pooled if len(shape) == 1 else pooled.reshape((*shape, *pooled.shape[1:]))

    def _per_leaf(self, scores: Tensor) -> Tensor:
        """One score per leaf, without padding."""
        layout = layout_of(self)
        if isinstance(scores, Carrier):
            scores, own, _ = parts(scores)
            if not same_lengths(layout, own):
                raise mismatch("the tensor and its scores have different lengths", layout, own)
            layout = own
        scores = as_torch(scores)
        if layout.features_of(scores) not in ((), (1,)) or scores.is_complex():
            raise ValueError(
                f"scores need one real value per leaf, in shape {layout.shape}, "
                f"but are {scores.dtype} of shape {tuple(scores.shape)}"
            )
        return leaves_of(scores, layout).flatten()

    def set_(self, *args: Any, **kwargs: Any) -> Tensor:
        # It replaces the leaves, and torch does not send it to `__torch_function__`.
        Tensor.set_(self, *args, **kwargs)
        disown(self)
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> FoldedTensor:
        if not self.is_leaf:
            raise RuntimeError("only tensors that are graph leaves support deepcopy")
        data = copy.deepcopy(self.as_tensor().detach(), memo).requires_grad_(self.requires_grad)
        data.grad = copy.deepcopy(self.grad, memo)
        return adopt(data, self._layout, self._traits)


def _pooled(
    rows: Tensor, target: FoldedTensorLayout, traits: Traits, mode: str, source: FoldedTensorLayout
) -> FoldedTensor:
    if traits is NO_TRAITS or mode in ("sum", "mean"):
        return adopt(rows, target, computed(traits))
    return adopt_picked(rows, target, regrouped(traits, source, len(target) - 1))


def _with_layout(data: Tensor, layout: FoldedTensorLayout) -> FoldedTensor:
    if isinstance(data, Carrier):
        data, own, _ = parts(data)
        require_same_leaves(layout, own)
    elif not isinstance(data, Tensor):
        raise TypeError(f"a tensor is expected, not {type(data).__name__}")
    layout.features_of(data)
    return wrap(data, layout)


Carrier.public_class = FoldedTensor
ORDINARY_TYPES.add(FoldedTensor)
