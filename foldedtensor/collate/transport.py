"""Sends a batch from a DataLoader's worker in one piece.

Left to torch, each tensor would cross as its own shared file, which takes a round trip
between the processes and stays open as long as the tensor lives.
"""

from __future__ import annotations

import copyreg
import io
import math
import pickle
from contextlib import suppress
from itertools import repeat
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor
from torch.utils.data import get_worker_info

from .._torch import new_shared_storage
from ..layout.dtypes import CODES
from ..tensor.folded import FoldedTensor
from .batch import Batch
from .trainers import guard_against_cuts

INLINE_BYTES = 1 << 19
"""Up to about this size, the pipe is faster than a shared file."""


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
    # This runs in the queue's own thread, where an error would only be printed, and the batch lost.
    try:
        return _parcel(value)
    except Exception as error:
        return _fail, (f"a worker could not send its batch: {error!r}",)


def _fail(message: str) -> None:
    raise RuntimeError(message)


def _parcel(value: Any) -> Any:
    pieces: list[Any] = []
    size = 0
    # It stands for the memory of all the tensors, which the receiver supplies.
    memory = pickle.PickleBuffer(bytearray())

    def set_aside(tensor: Tensor) -> Any:
        nonlocal size
        is_dense = tensor.layout is torch.strided and not tensor.is_nested and tensor.dtype in CODES
        if not is_dense or not tensor.is_cpu or tensor.requires_grad or tensor.__dict__:
            return reduce_tensor(tensor)
        flat = tensor.resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
        pieces.append(flat.view(torch.uint8).numpy())
        start, size = size, size + tensor.nbytes
        return _take, (memory, start, tensor.dtype, tuple(tensor.shape))

    file = io.BytesIO()
    pickler = ForkingPickler(file, 5, True, lambda buffer: buffer is not memory)
    pickler.dispatch_table.update({Tensor: set_aside, **dict.fromkeys(_SENT, _reduce_plainly)})
    pickler.dump(value)

    pieces.append(np.frombuffer(file.getbuffer(), np.uint8))
    total = size + file.tell()
    if total > INLINE_BYTES:
        # Without shared memory or file descriptors to spare, the pipe is slower but still works.
        with suppress(RuntimeError, OSError):
            storage = new_shared_storage(total)
            shared = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
            np.concatenate(pieces, out=shared.numpy())
            return _receive_shared, (bytes(ForkingPickler.dumps(shared)), size)
    return _receive, (b"".join(pieces), size)


def _take(memory: Any, start: int, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    """A copy, so that a field that is kept holds neither a file nor the other fields."""
    values = memory[start : start + math.prod(shape) * dtype.itemsize].copy()
    if values.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    return torch.frombuffer(values, dtype=dtype).view(shape)


def _receive_shared(handle: bytes, size: int) -> Any:
    return _receive(pickle.loads(handle).numpy(), size)


def _receive(parcel: Any, size: int) -> Any:
    memory = np.frombuffer(parcel, np.uint8)
    result = pickle.loads(memory[size:].data, buffers=repeat(memory))
    guard_against_cuts(result)
    return result


_SENT = (Batch, FoldedTensor, Together)
for kind in _SENT:
    ForkingPickler.register(kind, _send)
