"""Cutting long rows into overlapping windows, and finding each leaf in them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .. import _C
from ..kernels import splice
from ..layout.devices import send
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Number, Padding
from ..layout.structure import Integers, Structure


class Extra(NamedTuple):
    """The leaves of a prefix or a suffix."""

    data: Tensor
    layout: Layout | None = None
    """Without a layout, `data` is one list of leaves for all the sequences."""
    dim: int = 0
    """The dim of `layout` that has one item for each sequence."""

    def lists(self) -> _C.Extras:
        return len(self.data) if self.layout is None else (self.layout.structure.core, self.dim)

    def leaves(self) -> int:
        return len(self.data) if self.layout is None else self.layout.leaves


class Cut:
    """The plan of the windows over each item of `dim`. A `step` of 0 overlaps them by a quarter."""

    def __init__(
        self,
        source: Layout,
        dim: int,
        size: int,
        step: int,
        prefix: Extra | None,
        suffix: Extra | None,
    ):
        self.source, self.dim = source, dim
        self._extras = [extra for extra in (prefix, suffix) if extra and extra.leaves()]
        self.counts: Integers
        """How many windows each item has."""
        self._there, self._back, self.counts = _C.windows(
            source.structure.core,
            dim,
            size,
            step,
            prefix.lists() if prefix else 0,
            suffix.lists() if suffix else 0,
        )
        leaf = source.full_names[-1] if source.full_names else None
        names = ("window", "leaf" if leaf in (None, "window") else leaf)
        # Rounding the width up could take it past `size`.
        padding = Padding(source.padding.side)
        self.layout = Layout(Structure(self._there.structure(), 2), (0, 1), names, padding)

    def inputs(self, data: Tensor, target: Layout, pad: Number) -> Tensor:
        """Lays out the leaves of the windows as `target`, which is a layout of the windows."""
        tensors: Sequence[Tensor] = (data, *[extra.data for extra in self._extras])
        sources = (self.source, *[extra.layout for extra in self._extras])
        return splice(tensors, sources, self._there, target, pad)

    def merge(self, outputs: Tensor, layout: Layout, target: Layout, pad: Number) -> Tensor:
        """Moves `outputs` from `layout`, of the windows, to `target`, of the original leaves."""
        return splice((outputs,), (layout,), self._back, target, pad)

    def items(self, device: torch.device) -> Tensor:
        return send(torch.from_numpy(np.arange(len(self.counts)).repeat(self.counts)), device)

    def places(self, device: torch.device) -> Tensor:
        offsets = self.source.structure.offsets(self.dim, len(self.source) - 1)
        own = np.arange(offsets[-1]) - offsets[:-1].repeat(np.diff(offsets))
        sources = [own, *[np.full(extra.leaves(), -1) for extra in self._extras]]
        tensors = list(map(torch.from_numpy, sources))
        return send(splice(tensors, [None] * len(tensors), self._there, self.layout, -1), device)
