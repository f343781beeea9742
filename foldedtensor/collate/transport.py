"""Sends a batch from a DataLoader's worker in one piece.

Left to torch, each tensor would cross as its own shared file, which takes a round trip
between the processes and stays open as long as the tensor lives.
"""

from __future__ import annotations

import copyreg
import io
import pickle
from itertools import repeat
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import get_worker_info

from ..dtypes import CODES
from ..tensor import FoldedTensor
from .batch import Batch

INLINE_BYTES = 1 << 18
"""Up to about this size, the pipe is faster than a shared file."""
_ALIGNMENT = 16


class Together(tuple[Any, ...]):
    """A tuple of fields that crosses in one piece, and arrives as a plain tuple."""

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return tuple, (tuple(self),)


def _reduce_plainly(value: Any) -> Any:
    reduce = copyreg.dispatch_table.get(type(value))
    return value.__reduce__() if reduce is None else reduce(value)


def _send(value: Any) -> Any:
    # Outside workers, a queue shares a tensor's memory, as torch promises.
    if get_worker_info() is None:
        return _reduce_plainly(value)
    pieces: list[tuple[int, Tensor]] = []
    size = 0
    # It stands for the memory of all the tensors, which the receiver supplies.
    memory = pickle.PickleBuffer(bytearray())

    def set_aside(tensor: Tensor) -> Any:
        nonlocal size
        is_dense = tensor.layout is torch.strided and not tensor.is_nested and tensor.dtype in CODES
        if not is_dense or not tensor.is_cpu or tensor.requires_grad or tensor.__dict__:
            return reduce_tensor(tensor)
        start = size
        pieces.append((start, tensor))
        size += tensor.nbytes + -tensor.nbytes % _ALIGNMENT
        return _take, (memory, start, tensor.nbytes, tensor.dtype, tuple(tensor.shape))

    file = io.BytesIO()
    pickler = ForkingPickler(file, 5, True, lambda buffer: buffer is not memory)
    pickler.dispatch_table.update({Tensor: set_aside, **dict.fromkeys(_SENT, _reduce_plainly)})
    pickler.dump(value)

    rest = file.getbuffer()
    total = size + len(rest)
    if total <= INLINE_BYTES:
        parcel: Any = bytearray(total)
        flat = torch.frombuffer(parcel, dtype=torch.uint8)
    else:
        parcel = flat = torch.empty(0, dtype=torch.uint8).set_(
            torch.UntypedStorage._new_shared(total)
        )
    for start, tensor in pieces:
        _window(flat, start, tensor.nbytes, tensor.dtype, tensor.shape).copy_(tensor)
    flat.numpy()[size:] = rest
    return _receive, (parcel, size)


def _window(flat: Tensor, start: int, size: int, dtype: torch.dtype, shape: Any) -> Tensor:
    return flat[start : start + size].view(dtype).view(shape)


def _take(*place: Any) -> Tensor:
    """A copy, so that a field that is kept holds neither a file nor the other fields."""
    return _window(*place).clone()


def _receive(parcel: Any, size: int) -> Any:
    flat = parcel if isinstance(parcel, Tensor) else torch.frombuffer(parcel, dtype=torch.uint8)
    return pickle.loads(flat.numpy()[size:].data, buffers=repeat(flat))


_SENT = (Batch, FoldedTensor, Together)
for kind in _SENT:
    ForkingPickler.register(kind, _send)
