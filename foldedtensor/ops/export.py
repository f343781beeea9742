"""The leaves in other libraries' nested types."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from ..layout import FoldedTensorLayout as Layout
from .refold import leaves_of


def to_arrow(data: Tensor, layout: Layout) -> Any:
    import pyarrow as pa

    if data.is_complex():
        raise ValueError("Arrow has no complex numbers; store torch.view_as_real of the tensor")
    leaves = leaves_of(data.detach(), layout)
    # Arrow arrays never change, so they cannot share the tensor's memory.
    dtype = torch.float32 if data.dtype is torch.bfloat16 else data.dtype
    array = pa.array(leaves.to("cpu", dtype, copy=layout.is_flat).reshape(-1).numpy(force=True))
    for axis in reversed(range(1, leaves.ndim)):
        kind, count = pa.list_(array.type, leaves.shape[axis]), math.prod(leaves.shape[:axis])
        array = pa.Array.from_buffers(kind, count, [None], children=[array])
    for dim in reversed(range(1, len(layout))):
        array = pa.LargeListArray.from_arrays(layout.structure.offsets(dim - 1, dim), array)
    return array
