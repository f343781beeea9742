"""Tensors that stand for Python objects, since a compiled graph can pass on nothing else."""

from __future__ import annotations

from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor


class _Memory(np.ndarray[Any, Any]):
    """The memory of a handle. It keeps its object alive for as long as a tensor uses it."""

    held: Any


_numbers = count()
_living: WeakValueDictionary[int, _Memory] = WeakValueDictionary()


def handle_for(held: Any) -> Tensor:
    number = next(_numbers)
    memory = _living[number] = np.array([number]).view(_Memory)
    memory.held = held
    return torch.from_numpy(memory)


def held_by(handle: Tensor) -> Any:
    return _living[handle.item()].held  # type: ignore[index]
