"""`windows`, for rows that are longer than a model takes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ... import _C
from ...layout.devices import send
from ...layout.dims import Dim
from ...layout.dtypes import CODES
from ...layout.layout import FoldedTensorLayout as Layout
from ...layout.padding import check_size
from ...loading.loader import as_tensor, load, reader
from ...ops.agree import mismatch, same_lengths
from ...ops.select import splice
from ...ops.windows import cut_windows
from ..carrier import NO_TRAITS, Carrier, adopt, parts


class Windows:
    """What `FoldedTensor.windows` returns. Its `inputs` are folded as (window, leaf)."""

    def __init__(self, inputs: Any, source: Layout, best: _C.Picks):
        self.inputs = inputs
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
        merged = splice((outputs,), (layout,), self._best, self._source, traits.pad_value)
        return adopt(merged, self._source, traits)


def _extra_leaves(values: Any, name: str, like: Tensor, features: tuple[int, ...]) -> Tensor:
    """A prefix or a suffix. A number stands for a leaf that holds it in every feature."""
    if not isinstance(values, Tensor) or values.dtype != like.dtype:
        values = as_tensor(load(values, reader(name), 1, CODES[like.dtype])[0])
    if values.ndim == 1 and features:
        values = values.view(-1, *[1] * len(features)).expand(-1, *features)
    if values.shape[1:] != features or values.ndim == 0:
        raise ValueError(
            f"{name} must be a list of leaves of shape {tuple(features)}, "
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
        size, step, ends = check_size(size, "size", 1), check_size(step, "step", 1), None
        if type(prefix) is not tuple or type(suffix) is not tuple or prefix or suffix:
            features = data.shape[len(layout.data_dims) :]
            before = _extra_leaves(prefix, "prefix", data, features)
            both = torch.cat([before, _extra_leaves(suffix, "suffix", data, features)])
            ends = (both, len(before)) if len(both) else None
        inputs, target, best = cut_windows(
            data, layout, layout.dim(dim), size, step, ends, traits.pad_value
        )
        return Windows(adopt(inputs, target, traits.counting(None)), layout, best)
