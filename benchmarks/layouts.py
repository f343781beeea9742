"""Changes of layout, what is derived from a layout, and exports. None has a backward here."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa
import torch
from nested_ragged_tensors.ragged_numpy import JointNestedRaggedTensorDict
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from foldedtensor import Batch, Refold

from .harness import COPY, OLD, OURS, Contender, Contenders, copying, old_release
from .inputs import Input, offsets_of
from .recipes import Case, on_each_input
from .selection import runs


def unprepared(peers: dict[str, Callable[[], Any]], **options: Any) -> Contenders:
    return {name: Contender(lambda _, run=run: run(), **options) for name, run in peers.items()}


def old_fold(given: Input, data: Tensor, dims: tuple[str, ...]) -> Callable[[], Any]:
    return lambda: old_release().as_folded_tensor(data, dims, given.names, lengths=given.nesting)


def mask_from_lengths(given: Input) -> Tensor:
    if given.side == "left":
        return torch.arange(given.longest - 1, -1, -1) < given.lengths[:, None]
    return torch.arange(given.longest) < given.lengths[:, None]


def to_padded(given: Input) -> Contenders:
    flat, dims = given.flat, ("row", "leaf")

    def jagged() -> Tensor:
        return torch.nested.nested_tensor_from_jagged(flat, given.offsets, max_seqlen=given.longest)

    def masked() -> Tensor:
        padded = flat.new_zeros(given.rows, given.longest, *given.features)
        return padded.index_put_((mask_from_lengths(given),), flat)

    found = {
        OURS: Contender(lambda x: x.refold(dims), lambda: given.fold(flat, False)),
        OLD: Contender(lambda x: x.refold(dims), old_fold(given, flat, ("leaf",))),
        "jagged": Contender(lambda x: x.to_padded_tensor(0), jagged),
        COPY: copying((flat.nbytes + given.padded.nbytes) // 2),
    }
    peers = {
        "pad_sequence": lambda: pad_sequence(flat.split(given.sizes), True, 0, given.side),
        "mask": masked,
    }
    if not given.features:
        array, ragged = (
            given.awkward(),
            JointNestedRaggedTensorDict({"x": given.awkward().tolist()}),
        )
        peers["Awkward"] = lambda: ak.to_torch(
            ak.fill_none(ak.pad_none(array, given.longest, clip=True), flat.numpy().dtype.type(0))
        )
        peers["nested_ragged_tensors"] = lambda: torch.from_numpy(ragged.to_dense()["x"])
    return found | unprepared(peers)


def to_flat(given: Input, as_transform: bool = False) -> Contenders:
    padded, transform = given.padded, Refold("leaf")
    ours = (lambda x: transform(Batch(x=x))["x"]) if as_transform else lambda x: x.refold("leaf")
    return {
        OURS: Contender(ours, lambda: given.fold(padded, True)),
        OLD: Contender(lambda x: x.refold("leaf"), old_fold(given, padded, ("row", "leaf"))),
        "mask": Contender(lambda _: padded[mask_from_lengths(given)]),
        COPY: copying((given.flat.nbytes + padded.nbytes) // 2),
    }


def derived(name: str, given: Input) -> Contenders:
    peer = {
        "mask": lambda: mask_from_lengths(given),
        "indexer": lambda: mask_from_lengths(given).flatten().nonzero()[:, 0],
    }[name]
    return {
        OURS: Contender(lambda x: getattr(x, name), lambda: given.fold(given.padded, True)),
        **unprepared({"torch": peer}),
        COPY: copying(peer().nbytes),
    }


def index_ranges(given: Input) -> Contenders:
    rows, begins, ends = torch.arange(given.rows), given.lengths // 4, given.lengths

    def ours(x: Any) -> tuple[Tensor, ...]:
        return x.lengths.make_indices_ranges(
            begins=(rows, begins), ends=(rows, ends), indice_dims=("row", "leaf")
        )

    def peer() -> tuple[Tensor, ...]:
        lengths, starts = ends - begins, given.offsets[rows]
        if given.is_padded:
            starts = rows * given.longest + (given.longest - ends if given.side == "left" else 0)
        indices = runs(starts + begins, lengths)
        return indices, offsets_of(lengths)[:-1], torch.repeat_interleave(lengths)

    size = sum(tensor.nbytes for tensor in peer())
    return {OURS: Contender(ours, given.fold), **unprepared({"torch": peer}), COPY: copying(size)}


def _leaves(given: Input) -> Tensor:
    return given.padded[given.mask] if given.is_padded else given.flat


def to_lists(given: Input) -> Contenders | None:
    if given.features:
        return None
    array, bounds = given.awkward(), given.offsets.tolist()

    def slices() -> list[Any]:
        values = _leaves(given).tolist()
        return [values[begin:end] for begin, end in pairwise(bounds)]

    peers = {"tolist": slices} | ({} if given.is_padded else {"Awkward": array.tolist})
    ours = Contender(lambda x: x.to_nested_lists(), given.fold)
    return {OURS: ours, **unprepared(peers), COPY: copying(given.flat.nbytes)}


def to_arrow(given: Input) -> Contenders | None:
    if given.depth > 2:
        return None

    def pyarrow() -> pa.Array:
        leaves = _leaves(given) if given.is_padded else given.flat.clone()
        values = pa.array((leaves.float() if given.has_gradient else leaves).numpy().ravel())
        for width in given.features:
            values = pa.FixedSizeListArray.from_arrays(values, width)
        return pa.LargeListArray.from_arrays(given.offsets.numpy(), values)

    def result(array: pa.Array) -> list[np.ndarray]:
        values = array.flatten().flatten() if given.features else array.flatten()
        return [array.offsets.to_numpy().copy(), np.array(values)]

    ours = Contender(lambda x: x.to_arrow(), given.fold, result)
    peers = unprepared({"pyarrow": pyarrow}, result=result)
    return {OURS: ours, **peers, COPY: copying((given.data.nbytes + given.flat.nbytes) // 2)}


def to_jagged(given: Input) -> Contenders:
    def peer() -> Tensor:
        bounds = {"min_seqlen": min(given.sizes), "max_seqlen": given.longest}
        return torch.nested.nested_tensor_from_jagged(_leaves(given), given.offsets, **bounds)

    def result(nested: Tensor) -> list[Tensor]:
        return [nested.values(), nested.offsets()]

    ours = Contender(lambda x: x.to_nested_tensor(), given.fold, result)
    peers = unprepared({"torch": peer}, result=result)
    return {OURS: ours, **peers, COPY: copying(given.flat.nbytes)}


def unbound(given: Input) -> Contenders:
    ours = Contender(lambda x: x.unbind("row"), given.fold, torch.cat)
    peers = unprepared({"split": lambda: _leaves(given).split(given.sizes)}, result=torch.cat)
    return {OURS: ours, **peers, COPY: copying(given.flat.nbytes)}


def cases() -> Iterator[Case]:
    return on_each_input(
        {
            "refold to padded": to_padded,
            "refold to flat": to_flat,
            "Refold": partial(to_flat, as_transform=True),
            "mask": partial(derived, "mask"),
            "indexer": partial(derived, "indexer"),
            "make_indices_ranges": index_ranges,
            "to_nested_lists": to_lists,
            "to_arrow": to_arrow,
            "to_nested_tensor": to_jagged,
            "unbind": unbound,
        }
    )
