"""`windows`, for rows that are longer than a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..carrier import NO_TRAITS, Carrier, adopt, parts
from ..devices import send
from ..dims import Dim
from ..dtypes import CODES
from ..layout import FoldedTensorLayout as Layout
from ..loader import as_tensor, load, reader
from ..ops.agree import mismatch, same_lengths
from ..ops.refold import from_leaves, leaves_of, take_leaves
from ..ops.windows import cut_windows
from ..padding import Padding, check_size
from ..structure import Integers


class Windows:
    """What `FoldedTensor.windows` returns."""

    def __init__(self, inputs: Any, source: Layout, best: Integers):
        self.inputs = inputs
        """The windows, folded as (window, leaf)."""
        self._source, self._best = source, best

    def merge(self, outputs: Tensor) -> Any:
        """From one row per leaf of `inputs` to one per original leaf, in the original layout.

        Each leaf comes from the window where it is furthest from the nearer edge.
        """
        _, layout, traits = parts(self.inputs)
        if isinstance(outputs, Carrier):
            outputs, own, traits = parts(outputs)
            if not same_lengths(layout, own):
                raise mismatch("the outputs are not those of these windows", layout, own)
            layout = own
        else:
            traits = NO_TRAITS
        layout.features_of(outputs)
        leaves = take_leaves(leaves_of(outputs, layout), self._best)
        return adopt(from_leaves(leaves, self._source, traits.pad_value), self._source, traits)


def _extra_leaves(values: Any, name: str, like: Tensor) -> Tensor:
    """A prefix or a suffix. A number stands for a leaf that holds it in every feature."""
    if not isinstance(values, Tensor) or values.dtype != like.dtype:
        values = as_tensor(load(values, reader(name), 1, CODES[like.dtype])[0])
    if values.ndim == 1:
        values = values.view(-1, *[1] * (like.ndim - 1)).expand(-1, *like.shape[1:])
    if values.shape[1:] != like.shape[1:] or values.ndim == 0:
        raise ValueError(
            f"{name} must be a list of leaves of shape {tuple(like.shape[1:])}, "
            f"but has shape {tuple(values.shape)}"
        )
    return send(values, like.device)


class Windowing(Carrier):
    def windows(
        self,
        dim: Dim,
        *,
        size: int,
        step: int,
        prefix: Sequence[Any] = (),
        suffix: Sequence[Any] = (),
    ) -> Windows:
        """Cuts each item of `dim` into windows of at most `size` leaves, `step` leaves apart.

        `size` includes `prefix` and `suffix`, which each window gets. An empty item keeps
        one window, which holds only those.

        >>> x = as_folded_tensor([[1, 2, 3, 4, 5]], full_names=("doc", "piece"))
        >>> windows = x.windows("doc", size=4, step=2, prefix=[101])
        >>> windows.inputs.tolist()
        [[101, 1, 2, 3], [101, 3, 4, 5]]
        >>> windows.merge(windows.inputs * 10).tolist()
        [[10, 20, 30, 40, 50]]
        """
        data, layout, traits = parts(self)
        leaves = leaves_of(data, layout)
        before, after = (
            _extra_leaves(prefix, "prefix", leaves),
            _extra_leaves(suffix, "suffix", leaves),
        )
        cut = cut_windows(
            layout.structure.offsets(layout.dim(dim), len(layout) - 1),
            check_size(size, "size", 1),
            check_size(step, "step", 1),
            before.shape[0],
            after.shape[0],
        )
        leaf = layout.full_names[-1] if layout.full_names else None
        names = ("window", "leaf" if leaf in (None, "window") else leaf)
        # Rounding the width up could take it past `size`.
        target = Layout(cut.structure, (0, 1), names, Padding(layout.padding.side))
        chosen = take_leaves(torch.cat([leaves, before, after]), cut.sources)
        inputs = adopt(
            from_leaves(chosen, target, traits.pad_value), target, traits._replace(counted_in=None)
        )
        return Windows(inputs, layout, cut.best)
