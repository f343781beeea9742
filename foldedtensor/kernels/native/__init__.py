"""The CPU backend: C++ kernels, and their derivatives."""

import torch

from ... import _C
from .attention import attention
from .moves import indexer, lend, mask, move, move_rows
from .pooling import broadcast, item_ranges, locate, reduce, span_ranges
from .rowwise import attend, map_rows, reduce_rows, sorting_order
from .splices import splice

__all__ = [
    "attend",
    "attention",
    "broadcast",
    "indexer",
    "item_ranges",
    "lend",
    "locate",
    "map_rows",
    "mask",
    "move",
    "move_rows",
    "reduce",
    "reduce_rows",
    "sorting_order",
    "span_ranges",
    "splice",
]

_C.limit_vectors(torch.backends.cpu.get_cpu_capability())
