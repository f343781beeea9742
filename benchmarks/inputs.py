"""The tensors that every operation is timed on, in each form that a contender wants."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import awkward as ak
import torch
from torch import Tensor

import foldedtensor


def offsets_of(lengths: Tensor) -> Tensor:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def between(least: int, most: int, leaves: int = 12_000) -> Tensor:
    """Lengths that add up to about `leaves`."""
    return torch.randint(least, most + 1, (2 * leaves // (least + most),))


def _with_long_rows(leaves: int, every: int, length: int) -> Tensor:
    lengths = between(2, 10, leaves)
    lengths[::every] = length
    return lengths


def _mostly_empty() -> Tensor:
    lengths = between(2, 10, 60_000)
    return lengths * (torch.rand(len(lengths)) < 0.1)


@dataclass
class Input:
    """Rows of leaves. Floats require a gradient, and are then timed forward and backward."""

    lengths: Tensor
    features: tuple[int, ...] = ()
    dtype: torch.dtype = torch.float32
    is_padded: bool = False
    side: str = "right"
    is_strided: bool = False
    depth: int = 2

    def __post_init__(self) -> None:
        self.offsets, self.owners = offsets_of(self.lengths), torch.repeat_interleave(self.lengths)
        self.rows, self.leaves = len(self.lengths), len(self.owners)
        self.sizes, self.longest = self.lengths.tolist(), int(self.lengths.max())
        self.index = torch.arange(self.leaves)
        self.ranks = self.index - self.offsets[self.owners]
        self.counts = self.wide(self.lengths).clamp(min=1).to(self.dtype)
        self.has_gradient = self.dtype.is_floating_point
        self.names = (*"abcd"[: self.depth - 2], "row", "leaf")
        self.nesting = [[self.rows], self.sizes]
        for _ in range(self.depth - 2):
            (count,) = self.nesting[0]
            self.nesting[:1] = [-(-count // 3)], [min(3, count - at) for at in range(0, count, 3)]

    def wide(self, tensor: Tensor) -> Tensor:
        """With an axis of size 1 for each feature axis."""
        return tensor.view(*tensor.shape, *[1] * len(self.features))

    def values(self, count: int) -> Tensor:
        """No two floats tie, since contenders share out a tie's gradient differently."""
        distinct = torch.randperm(torch.Size((count, *self.features)).numel())
        if self.dtype is torch.bool:
            distinct = distinct % 2
        elif self.has_gradient:
            distinct = (1 + distinct * 8.0 / len(distinct)).to(self.dtype)
        return distinct.to(self.dtype).view(count, *self.features)

    @cached_property
    def mask(self) -> Tensor:
        mask = torch.arange(self.longest) < self.lengths[:, None]
        return mask.flip(1) if self.side == "left" else mask

    @cached_property
    def positions(self) -> Tensor:
        return self.mask.flatten().nonzero()[:, 0]

    @cached_property
    def flat(self) -> Tensor:
        return self.values(self.leaves)

    @cached_property
    def padded(self) -> Tensor:
        padded = self.flat.new_zeros(*self.mask.shape, *self.features)
        padded[self.mask] = self.flat.detach()
        # Time-major, as a recurrent layer leaves it.
        return padded.transpose(0, 1).contiguous().transpose(0, 1) if self.is_strided else padded

    @property
    def data(self) -> Tensor:
        return self.padded if self.is_padded else self.flat

    def awkward(self, leaves: Tensor | None = None) -> ak.Array:
        return ak.unflatten((self.flat if leaves is None else leaves).numpy(), self.lengths.numpy())

    def fold(self, data: Tensor | None = None, is_padded: bool | None = None) -> Any:
        """A folded tensor with a new layout. It has been through no operation yet."""
        is_padded = self.is_padded if is_padded is None else is_padded
        dims = self.names[-2:] if is_padded else self.names[-1:]
        layout = foldedtensor.FoldedTensorLayout(self._nesting, dims, self.names)
        data = self.data if data is None else data
        return foldedtensor.as_folded_tensor(data, lengths=layout.refolded(side=self.side))

    @cached_property
    def _nesting(self) -> list[Tensor]:
        return [torch.tensor(lengths) for lengths in self.nesting]


_USUAL = partial(between, 5, 40)
INPUTS: dict[str, Callable[[], Input]] = {
    "tiny": lambda: Input(_USUAL(180), (16,), is_padded=True),
    "usual": lambda: Input(_USUAL(), (64,), is_padded=True),
    "10x": lambda: Input(_USUAL(120_000), (64,), is_padded=True),
    "flat": lambda: Input(_USUAL(), (64,)),
    "short wide rows": lambda: Input(between(1, 3), (384,)),
    "long rows": lambda: Input(between(150, 250), (128,)),
    "one huge row": lambda: Input(_with_long_rows(1_200, 1_000, 3_000), (32,)),
    "mostly empty rows": lambda: Input(_mostly_empty(), (32,)),
    "depth 6": lambda: Input(between(2, 6), (32,), depth=6),
    "left padding": lambda: Input(_USUAL(), (64,), is_padded=True, side="left"),
    "bfloat16": lambda: Input(_USUAL(), (64,), torch.bfloat16, is_padded=True),
    "non-contiguous": lambda: Input(_USUAL(), (64,), is_padded=True, is_strided=True),
    "scores, short rows": lambda: Input(between(2, 4)),
    "scores, long rows": lambda: Input(between(150, 250)),
    "scores, uneven rows": lambda: Input(_with_long_rows(6_000, 50, 300)),
    "ids": lambda: Input(_USUAL(), dtype=torch.int64, is_padded=True),
    "flat ids": lambda: Input(_USUAL(), dtype=torch.int64),
    "bools": lambda: Input(_USUAL(), dtype=torch.bool),
}
