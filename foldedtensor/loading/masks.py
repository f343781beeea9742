"""The layout that a mask shows."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import TIGHT, Padding
from ..layout.structure import Structure

Flags = NDArray[np.bool_]


def layout_of_mask(mask: Flags) -> Layout:
    """Makes a layout with one dim for each axis of the mask.

    A row without a leaf is an empty item, unless it can be padding.
    """
    sides = {"right": mask, "left": np.flip(mask)}
    holes = {side: own[..., 1:] > own[..., :-1] for side, own in sides.items()}
    found = {side: _lengths(own) for side, own in sides.items() if not holes[side].any()}
    if not found:
        raise _hole(holes["right"].any(-1), np.flip(holes["left"]).any(-1))
    side = min(found, key=lambda side: sum(map(len, found[side])))
    structure = Structure.from_lengths([x[:: -1 if side == "left" else 1] for x in found[side]])
    dims = tuple(range(mask.ndim))
    widths = zip(dims, mask.shape, structure.widths(dims), strict=True)
    padding = Padding(side, 1, tuple((dim, width) for dim, width, own in widths if width > own))
    return Layout(structure, dims, None, TIGHT if padding == TIGHT else padding)


def _lengths(mask: Flags) -> list[NDArray[np.int64]]:
    """The lengths of each dim, from a mask whose padding is on the right."""
    lengths = [np.count_nonzero(mask, -1)]
    for axis in reversed(range(mask.ndim - 1)):
        # An item is there if it or a later one holds a leaf. Every row of the first axis is.
        there = np.logical_or.accumulate(lengths[0][..., ::-1] > 0, -1)[..., ::-1] | (axis == 0)
        lengths[:1] = np.count_nonzero(there, -1), lengths[0][there]
    return [np.atleast_1d(x) for x in lengths]


def _hole(not_right: Flags | np.bool_, not_left: Flags | np.bool_) -> ValueError:
    """The error for a bad mask. Each argument marks the rows with padding away from that side."""

    def first(rows: Flags | np.bool_) -> str:
        return "mask" + "".join(f"[{at}]" for at in np.unravel_index(rows.argmax(), rows.shape))

    if (not_right & not_left).any():
        found = f"{first(not_right & not_left)} has a hole or is padded on both sides"
    else:
        found = f"{first(not_right)} is padded on the left, but {first(not_left)} on the right"
    return ValueError(
        f"{found}; a mask must mark padding on one side only. To drop other leaves, fold the "
        "tensor without the mask and call filter()"
    )
