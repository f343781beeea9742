"""Batches of nested, uneven data for PyTorch."""

from . import stored  # noqa: F401  (importing it teaches pickle the stored form)
from .build import as_folded_tensor
from .collate import (
    Batch,
    Field,
    Pool,
    PoolSpans,
    Refold,
    Spans,
    fold_collate,
    tokenize_words,
)
from .collate.sort import SortByLength
from .functions import (
    align_tensors,
    cat,
    flat_dot,
    flatten_tensors,
    sort_batch_by_length,
    unflatten_tensors,
)
from .layout import FoldedTensorLayout
from .tensor import FoldedTensor

__version__ = "1.0.0"

__all__ = [
    "Batch",
    "Field",
    "FoldedTensor",
    "FoldedTensorLayout",
    "Pool",
    "PoolSpans",
    "Refold",
    "SortByLength",
    "Spans",
    "align_tensors",
    "as_folded_tensor",
    "cat",
    "flat_dot",
    "flatten_tensors",
    "fold_collate",
    "sort_batch_by_length",
    "tokenize_words",
    "unflatten_tensors",
]
