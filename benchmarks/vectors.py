"""Tensors as one vector, without their padding."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from foldedtensor import flat_dot, flatten_tensors, unflatten_tensors

from .harness import COPY, OURS, Contender, Contenders, copying
from .inputs import Input
from .recipes import Case, on_each_input


def _vector(given: Input) -> Tensor:
    if not given.is_padded:
        return given.flat.flatten()
    return given.padded.flatten(0, 1).index_select(0, given.positions).flatten()


def flattened(given: Input) -> Contenders:
    return {
        OURS: Contender(lambda x: flatten_tensors([x, x]), given.fold),
        "torch": Contender(lambda _: torch.cat([_vector(given), _vector(given)])),
        COPY: copying(given.data.nbytes + given.flat.nbytes),
    }


def unflattened(given: Input) -> Contenders | None:
    """A flat layout would only give a view."""
    vector = given.flat.flatten()

    def ours(x: Any) -> Tensor:
        return unflatten_tensors(vector, [(x.lengths, *given.features)])[0]

    def peer(_: None) -> Tensor:
        cells = vector.new_zeros(given.mask.numel(), *given.features)
        return cells.index_put_((given.positions,), vector.view(given.flat.shape)).view(shape)

    shape, copy = given.padded.shape, copying((given.data.nbytes + vector.nbytes) // 2)
    found = {OURS: Contender(ours, given.fold), "torch": Contender(peer), COPY: copy}
    return found if given.is_padded else None


def dot(given: Input) -> Contenders | None:
    if given.dtype is torch.bool:
        return None
    found = {
        OURS: Contender(lambda x: flat_dot(x, x), given.fold),
        "torch": Contender(lambda _: torch.dot(_vector(given), _vector(given))),
        COPY: copying(given.data.nbytes),
    }
    mask = given.wide(given.mask)
    masked = Contender(lambda _: torch.dot((given.data * mask).flatten(), given.data.flatten()))
    return found | ({"masked": masked} if given.is_padded else {})


def cases() -> Iterator[Case]:
    return on_each_input(
        {"flatten_tensors": flattened, "unflatten_tensors": unflattened, "flat_dot": dot}
    )
