"""Sends a batch from a DataLoader's worker in one piece.

Left to torch, each tensor would cross as its own shared file, which takes a round trip
between the processes and stays open as long as the tensor lives. Both ends run the same code, so
folded tensors skip the stored form, whose checks would take longer than collating.
"""

from __future__ import annotations

import copyreg
import io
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

from .. import _C
from .._torch import new_shared_storage
from ..layout.dtypes import CODES
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import TIGHT
from ..layout.structure import Structure
from ..loading.loader import DTYPES
from ..tensor.carrier import NO_TRAITS, Traits, adopt, parts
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
    # This buffer stands for the memory of all the tensors, which the receiver supplies.
    memory = pickle.PickleBuffer(bytearray())

    def set_aside(values: Any) -> tuple[Any, ...]:
        nonlocal size
        pieces.append(values.view(np.uint8))
        start, size = size, size + values.nbytes
        return memory, start, len(values), values.dtype.char

    def reduce_plain(tensor: Tensor) -> Any:
        if not _is_only_values(tensor):
            return reduce_tensor(tensor)
        return _take, (set_aside(_flat_values(tensor)), CODES[tensor.dtype], tuple(tensor.shape))

    def reduce_folded(tensor: FoldedTensor) -> Any:
        data, layout, traits = parts(tensor)
        if not _is_only_values(data):
            return _reduce_plainly(tensor)
        return _fold, (reduce_plain(data)[1], layout, None if traits is NO_TRAITS else traits)

    def reduce_structure(structure: Structure) -> Any:
        dim = structure.depth - 1
        lengths = _narrowed(structure.lengths(dim), 0, structure.longest(dim - 1, dim))
        return _extend, (structure.outside(dim), set_aside(lengths))

    file = io.BytesIO()
    pickler = ForkingPickler(file, 5, True, lambda buffer: buffer is not memory)
    pickler.dispatch_table.update(
        {
            Batch: _reduce_plainly,
            Together: _reduce_plainly,
            Tensor: reduce_plain,
            FoldedTensor: reduce_folded,
            Layout: _reduce_layout,
            Structure: reduce_structure,
        }
    )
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


def _is_only_values(tensor: Tensor) -> bool:
    is_dense = tensor.layout is torch.strided and not tensor.is_nested and tensor.dtype in CODES
    return is_dense and tensor.is_cpu and not tensor.requires_grad and not tensor.__dict__


def _flat_values(tensor: Tensor) -> Any:
    """The tensor's bytes. int64 values are narrowed if that spares the pipe some work."""
    if tensor.dtype is torch.int64:
        values = tensor.numpy(force=True).ravel()
        is_worth_it = 1 << 13 <= values.nbytes < INLINE_BYTES
        return _narrowed(values, int(values.min()), int(values.max())) if is_worth_it else values
    flat = tensor.resolve_conj().resolve_neg().contiguous().as_strided((tensor.numel(),), (1,))
    return flat.view(torch.uint8).numpy()


def _narrowed(values: Any, least: int, most: int) -> Any:
    size = max(most, ~least)
    return values.astype(
        "b" if size < 2**7 else "h" if size < 2**15 else "i" if size < 2**31 else "q"
    )


def _reduce_layout(layout: Layout) -> Any:
    options = layout.structure, layout.data_dims, layout.full_names
    return Layout, options if layout.padding is TIGHT else (*options, layout.padding)


def _opened(memory: Any, start: int, count: int, kind: str) -> Any:
    return np.frombuffer(memory, kind, count, start)


def _take(piece: tuple[Any, ...], code: int, shape: tuple[int, ...]) -> Tensor:
    """Copies a tensor out, so that a field that is kept holds neither a file nor other fields."""
    values, dtype = _opened(*piece), DTYPES[code]
    if dtype is torch.int64:
        return torch.from_numpy(values.reshape(shape).astype(np.int64))
    if values.size == 0:
        return torch.empty(shape, dtype=dtype, device="cpu")
    # Detaching makes it a tensor of its own to autograd, instead of a view.
    return torch.frombuffer(values.copy(), dtype=dtype).view(shape).detach()


def _fold(values: tuple[Any, ...], layout: Layout, traits: Traits | None) -> FoldedTensor:
    return adopt(_take(*values), layout, NO_TRAITS if traits is None else traits)


def _extend(outer: Structure | None, piece: tuple[Any, ...]) -> Structure:
    core = _C.Structure(None if outer is None else outer.core, _opened(*piece).astype(np.int64))
    return Structure(core, 1 if outer is None else outer.depth + 1, outer)


def _receive_shared(handle: bytes, size: int) -> Any:
    return _receive(pickle.loads(handle).numpy(), size)


def _receive(parcel: Any, size: int) -> Any:
    memory = np.frombuffer(parcel, np.uint8)
    result = pickle.loads(memory[size:].data, buffers=repeat(memory))
    guard_against_cuts(result)
    return result


for kind in (Batch, FoldedTensor, Together):
    ForkingPickler.register(kind, _send)
