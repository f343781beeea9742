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
    "Spans",
    "as_folded_tensor",
    "fold_collate",
    "tokenize_words",
]
