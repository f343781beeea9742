"""From samples to batches of folded tensors."""

from ..text.tokenize import tokenize_words
from .batch import Batch
from .collator import fold_collate
from .dataset import ArrowDataset
from .fields import Field, Spans
from .mapping import fold_map
from .pack import Pack
from .sampler import TokenBudgetSampler
from .sort import SortByLength
from .stream import TokenBudgetStream
from .transforms import Pool, PoolSpans, Refold

__all__ = [
    "ArrowDataset",
    "Batch",
    "Field",
    "Pack",
    "Pool",
    "PoolSpans",
    "Refold",
    "SortByLength",
    "Spans",
    "TokenBudgetSampler",
    "TokenBudgetStream",
    "fold_collate",
    "fold_map",
    "tokenize_words",
]
