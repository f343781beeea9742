"""Attention as the backends take it, and its form in torch's own attention."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.structure import Integers

CPU_CALL = 64
"""What one more call of torch's attention costs on the CPU, as a number of padded cells."""


class Attending(NamedTuple):
    """The layouts and options of attention, for tensors with the feature axes (heads, width)."""

    queries: Layout
    """The layout of the query and of the result."""
    query_dim: int
    keys: Layout
    """The layout of the key and of the value."""
    key_dim: int
    causal: bool
    """If true, each sequence has as many keys as queries."""
    dropout: float
    scale: float

    def planned_lengths(self) -> Integers:
        """For each sequence, the larger of its two lengths; 0 if it lacks queries or keys."""
        queries = self.queries.structure.counts(self.query_dim, len(self.queries) - 1)
        keys = self.keys.structure.counts(self.key_dim, len(self.keys) - 1)
        return np.maximum(queries, keys) * (np.minimum(queries, keys) > 0)


def attention_in_groups(
    groups: Any, query: Tensor, key: Tensor, value: Tensor, on: Attending
) -> Tensor:
    rows = zip(
        groups.rows(query, on.queries, on.query_dim, 0),
        groups.rows(key, on.keys, on.key_dim, 0),
        groups.rows(value, on.keys, on.key_dim, 0),
        groups.masks(on.keys, on.key_dim, key.device),
        strict=True,
    )
    results = [
        scaled_dot_product_attention(
            q.transpose(1, 2),
            k.transpose(1, 2),
            v.transpose(1, 2),
            # Padding comes after each query, so a causal one cannot see it.
            attn_mask=None if on.causal else mask[:, None, None],
            dropout_p=on.dropout,
            is_causal=on.causal,
            scale=on.scale,
            enable_gqa=bool(query.shape[-2] != key.shape[-2]),
        ).transpose(1, 2)
        for q, k, v, mask in rows
    ]
    return groups.leaves(results, on.queries, on.query_dim)
