"""Attention by groups of torch's own."""

from __future__ import annotations

from torch import Tensor
from torch.compiler import is_dynamo_compiling

from ..attention import Attending, attention_in_groups
from ..groups import ACCELERATOR_CALL, Groups
from .moves import splice
from .one_group import OneGroup

CPU_CALL = 64
"""What one more call of torch's attention costs on the CPU, as a number of padded cells."""


def attention(query: Tensor, key: Tensor, value: Tensor, on: Attending) -> Tensor:
    groups: Groups | OneGroup
    if is_dynamo_compiling():
        groups = OneGroup(on.keys, on.key_dim, key.device)
    else:
        groups = Groups(splice, on.planned_lengths(), CPU_CALL if key.is_cpu else ACCELERATOR_CALL)
    return attention_in_groups(groups, query, key, value, on)
