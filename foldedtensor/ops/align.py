"""Giving one tensor the layout of another."""

from __future__ import annotations

from torch import Tensor

from ..kernels import backend_for
from ..kernels.pooling import broadcast
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number
from ..layout.structure import ROOT
from .agree import same_groups
from .refold import refold


def _matching_dims(source: Layout, target: Layout) -> list[int]:
    """Where the dims of `source` are in `target`: by name, or else the outermost ones."""
    ours, theirs = source.full_names, target.full_names
    if ours is None or theirs is None or ours == theirs[: len(ours)]:
        dims = list(range(len(source)))
    else:
        dims = [theirs.index(name) if name and name in theirs else len(theirs) for name in ours]
    if dims[-1] >= len(target) or dims != sorted(dims):
        raise ValueError(
            f"the dims {ours or len(source)} are not among the dims {theirs or len(target)}, in "
            "order; pool() the inner ones away, or rename() them"
        )
    return dims


def require_within(source: Layout, target: Layout) -> int:
    """The dim of `target` whose items are the leaves of `source`."""
    dim = source.data_dims[-1]
    # A reduction of the target, the usual source, needs no comparison.
    if source.structure is not target.structure.up_to(dim) or (
        source.full_names
        and target.full_names
        and source.full_names != target.full_names[: dim + 1]
    ):
        dims = _matching_dims(source, target)
        for at, pair in enumerate(zip((ROOT, *dims[:-1]), dims, strict=True)):
            if not same_groups(source.structure, (at - 1, at), target.structure, pair):
                raise ValueError(
                    f"the lengths of {source.label(at)} differ: one tensor has "
                    f"{source.describe()}, and the other {target.describe()}"
                )
        return dims[-1]
    return dim


def align(data: Tensor, source: Layout, target: Layout, pad: Number) -> Tensor:
    """Each leaf of `source`, repeated for the leaves of `target` inside it."""
    dim = require_within(source, target)
    if dim == target.data_dims[-1]:
        return refold(data, source, target, pad)
    return broadcast(backend_for(data), data, source, dim, target, 0 if target.is_flat else pad)
