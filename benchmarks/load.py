"""`as_folded_tensor`: from samples to one padded tensor."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import torch
from nested_ragged_tensors.ragged_numpy import JointNestedRaggedTensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

import foldedtensor

from .data import nested
from .harness import COPY, OLD, OURS, Contender, Contenders, copying, old_release
from .recipes import Case

SHAPES = {2: [(20, 200)], 3: [(5, 30), (5, 40)], 4: [(3, 12), (5, 30), (1, 3)]}


def pad_with_numpy(values: np.ndarray, lengths: list[np.ndarray]) -> Tensor:
    """`lengths` are those of the dims after the first."""
    mask = np.ones(len(lengths[0]), bool)
    for of_dim in lengths:
        counts = np.zeros(mask.shape, np.int32)
        counts[mask] = of_dim
        mask = np.arange(of_dim.max(), dtype=np.int32) < counts[..., None]
    padded = np.zeros(mask.shape, values.dtype)
    padded[mask] = values
    return torch.from_numpy(padded)


def through_numpy(data: list[Any], depth: int, dtype: Any) -> Tensor:
    lengths = []
    for _ in range(depth - 1):
        lengths.append(np.fromiter(map(len, data), np.int64, len(data)))
        data = list(chain.from_iterable(data))
    return pad_with_numpy(np.fromiter(data, dtype, len(data)), lengths)


def through_arrow(array: pa.Array, dtype: Any) -> Tensor:
    lengths = []
    while pa.types.is_list(array.type):
        lengths.append(np.diff(array.offsets.to_numpy()))
        array = array.flatten()
    return pad_with_numpy(array.to_numpy(zero_copy_only=False).astype(dtype), lengths)


def through_awkward(array: ak.Array, dtype: Any) -> Tensor:
    lengths = [ak.flatten(ak.num(array, axis), None).to_numpy() for axis in range(1, array.ndim)]
    return pad_with_numpy(ak.flatten(array, None).to_numpy().astype(dtype), lengths)


def contenders(data: Any, depth: int, dtype: torch.dtype | None = None) -> Contenders:
    """Peers are told the depth and the dtype; we are not, but for bfloat16."""
    result = foldedtensor.as_folded_tensor(data, dtype=dtype)
    dims, old, kind = tuple(range(depth)), old_release().as_folded_tensor, result.dtype
    numpy_kind = (result.float() if dtype else result).numpy().dtype
    peers: dict[str, Callable[[], Tensor]] = {}
    if isinstance(data, pa.Array):
        peers["NumPy"] = lambda: through_arrow(data, numpy_kind)
        peers["Awkward"] = lambda: through_awkward(ak.from_arrow(data), numpy_kind)
    elif isinstance(data[0], list):
        peers[OLD] = lambda: old(data, data_dims=dims, dtype=torch.float if dtype else kind)
        peers["NumPy"] = lambda: through_numpy(data, depth, numpy_kind)
        peers["pyarrow"] = lambda: through_arrow(pa.array(data), numpy_kind)
        peers["Awkward"] = lambda: through_awkward(ak.from_iter(data), numpy_kind)
        peers["nested_ragged_tensors"] = lambda: torch.from_numpy(
            JointNestedRaggedTensorDict({"x": data}, schema={"x": numpy_kind}).to_dense()["x"]
        )
    if depth == 2 and isinstance(data, list):
        peers["pad_sequence"] = lambda: pad_sequence(
            data if torch.is_tensor(data[0]) else [torch.as_tensor(x, dtype=kind) for x in data],
            True,
        )
    if dtype:
        peers = {name: lambda run=run: run().to(dtype) for name, run in peers.items()}
    return {
        OURS: Contender(lambda _: foldedtensor.as_folded_tensor(data, dtype=dtype)),
        **{name: Contender(lambda _, run=run: run()) for name, run in peers.items()},
        COPY: copying(result.nbytes),
    }


def _ids(depth: int, leaves: int) -> Contenders:
    return contenders(nested(leaves, SHAPES[depth]), depth)


def _rows(convert: Callable[[list[int]], Any]) -> Contenders:
    return contenders([convert(row) for row in nested(10_000, SHAPES[2])], 2)


def _floats() -> list[Any]:
    return nested(100_000, SHAPES[3], lambda rng: rng.random())


OTHERS: dict[str, Callable[[], Contenders]] = {
    "4 ids": lambda: contenders([[1, 2, 3], [4]], 2),
    "300 ids": lambda: contenders(nested(300, [(5, 30)]), 2),
    "one huge row": lambda: contenders([*nested(600, [(2, 10)]), *nested(1, [(9_000, 9_000)])], 2),
    "mostly empty rows": lambda: contenders(
        [row * (at % 10 == 0) for at, row in enumerate(nested(60_000, [(2, 10)]))], 2
    ),
    "depth 6": lambda: contenders(nested(20_000, [(2, 4)] * 5), 6),
    "floats": lambda: contenders(_floats(), 3),
    "bfloat16": lambda: contenders(_floats(), 3, torch.bfloat16),
    "bools": lambda: contenders(nested(100_000, SHAPES[3], lambda rng: rng.random() < 0.5), 3),
    "NumPy rows": lambda: _rows(np.array),
    "tensor rows": lambda: _rows(torch.tensor),
    "tensor rows x 256": lambda: _rows(lambda row: torch.randn(len(row), 256)),
    "non-contiguous rows": lambda: _rows(lambda row: torch.tensor(row * 2)[::2]),
    "an Arrow array": lambda: contenders(pa.array(nested(100_000, SHAPES[3])), 3),
}


def cases() -> Iterator[Case]:
    for depth in SHAPES:
        for leaves in (10_000, 100_000, 1_000_000):
            label = f"depth {depth}, {leaves:,} ids"
            yield "as_folded_tensor, ids", label, partial(_ids, depth, leaves)
    for label, make in OTHERS.items():
        yield "as_folded_tensor, others", label, make
