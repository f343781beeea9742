"""From samples to batches of folded tensors."""

from ..text.tokenize import tokenize_words
from .batch import Batch
from .collator import fold_collate
from .dataset import ArrowDataset
from .fields import Field, Index, Spans
from .mapping import fold_map
from .pack import Pack
from .sampler import TokenBudgetSampler
from .sort import SortByLength
from .stream import TokenBudgetStream
from .transforms import Pool, PoolSpans, Refold
from .truncate import RandomCrop

__all__ = [
    "ArrowDataset",
    "Batch",
    "Field",
    "Index",
    "Pack",
    "Pool",
    "PoolSpans",
    "RandomCrop",
    "Refold",
    "SortByLength",
    "Spans",
    "TokenBudgetSampler",
    "TokenBudgetStream",
    "fold_collate",
    "fold_map",
    "tokenize_words",
]
