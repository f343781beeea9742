"""From samples to batches of folded tensors."""

from .batch import Batch
from .collator import fold_collate
from .fields import Field, Spans
from .tokenize import tokenize_words
from .transforms import Pool, PoolSpans, Refold

__all__ = [
    "Batch",
    "Field",
    "Pool",
    "PoolSpans",
    "Refold",
    "Spans",
    "fold_collate",
    "tokenize_words",
]
