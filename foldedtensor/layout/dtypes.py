"""torch's dtypes, as the extension numbers them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

# DLPack's kind of number, then the size in bits.
_KINDS = {
    0: (torch.int8, torch.int16, torch.int32, torch.int64),
    1: (torch.uint8, torch.uint16, torch.uint32, torch.uint64),
    2: (torch.float16, torch.float32, torch.float64),
    4: (torch.bfloat16,),
    5: (torch.complex64, torch.complex128),
    6: (torch.bool,),
}
CODES = {
    dtype: kind << 8 | dtype.itemsize * 8 for kind, dtypes in _KINDS.items() for dtype in dtypes
}
INFERRED, OBJECTS = -1, -2


def check_dtype(dtype: Any) -> torch.dtype:
    """Returns a torch dtype, also for one of NumPy's dtypes or Python's number types."""
    found = dtype
    if not isinstance(dtype, torch.dtype):
        found = getattr(torch, np.dtype(dtype).name, None)
    if found not in CODES:
        raise ValueError(f"dtype {dtype} is not one that torch computes with")
    return found
