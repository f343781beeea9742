"""The backend for `torch.export`, `torch.func`, forward-mode autograd and other subclasses.

It is made of ordinary torch operations, which torch can differentiate and ONNX can express.
Its plans are made with such operations too, and no branch depends on a length.
"""

from ..formulas import sorting_order
from .moves import indexer, mask, move, splice
from .pooling import edges, extreme, linear, member_plans, per_row, places, plan, reads_rows, repeat

HAS_DERIVATIVES = True

__all__ = [
    "edges",
    "extreme",
    "indexer",
    "linear",
    "mask",
    "member_plans",
    "move",
    "per_row",
    "places",
    "plan",
    "reads_rows",
    "repeat",
    "sorting_order",
    "splice",
]
