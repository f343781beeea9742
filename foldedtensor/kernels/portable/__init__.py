"""The backend for other devices and for tracers, made of torch operations.

Sizes come from the structure on the host, so nothing here waits for the device.
"""

from .attention import attention
from .moves import compose, indexer, mask, move, owners_of_leaves, parents_of, splice, take
from .pooling import attend, broadcast, item_ranges, locate, reduce, span_ranges
from .rowwise import map_rows, reduce_rows, sorting_order

__all__ = [
    "attend",
    "attention",
    "broadcast",
    "compose",
    "indexer",
    "item_ranges",
    "locate",
    "map_rows",
    "mask",
    "move",
    "owners_of_leaves",
    "parents_of",
    "reduce",
    "reduce_rows",
    "sorting_order",
    "span_ranges",
    "splice",
    "take",
]
