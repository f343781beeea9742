"""`make_indices_ranges`: from ranges in nested coordinates to storage positions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from . import _C
from .structure import as_integers


def make_indices_ranges(
    geometry: _C.Geometry,
    begins: Sequence[Any],
    ends: Sequence[Any],
    dims: tuple[int, ...],
    return_tensors: str | None,
) -> tuple[Any, ...]:
    if return_tensors not in (None, "list", "np", "pt"):
        raise ValueError(f"return_tensors must be 'list', 'np' or 'pt', not {return_tensors!r}")
    if not len(begins) == len(ends) == len(dims):
        raise ValueError(
            f"begins and ends need one coordinate for each of the {len(dims)} "
            f"indice_dims, but have {len(begins)} and {len(ends)}"
        )
    coordinates = np.broadcast_arrays(
        *[as_integers(values, "begins") for values in begins],
        *[as_integers(values, "ends") for values in ends],
    )
    first, last = np.array(coordinates).reshape(2, len(dims), coordinates[0].size)
    ranges = _C.Ranges.of_coordinates(geometry[0], dims, first, last)
    indices = torch._C._from_dlpack(ranges.positions(geometry)).numpy()
    members = ranges.members()
    results = (
        indices,
        members[:-1].reshape(coordinates[0].shape),
        np.repeat(np.arange(len(members) - 1), np.diff(members)),
    )

    like = begins[0]
    if return_tensors is None:
        is_array = isinstance(like, np.ndarray | np.generic)
        return_tensors = "pt" if torch.is_tensor(like) else "np" if is_array else "list"
    if return_tensors == "np":
        return results
    if return_tensors == "list":
        return tuple(array.tolist() for array in results)
    device = like.device if torch.is_tensor(like) else "cpu"
    return tuple(torch.from_numpy(array).to(device) for array in results)
