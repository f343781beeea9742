"""Where packed sequences lie, and the inputs that tell a model so."""

from __future__ import annotations

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..layout.devices import send
from ..layout.dims import check_names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import Padding
from ..layout.structure import Integers, Structure


class Recipe(NamedTuple):
    """What keeps the sequences of a row apart."""

    causal: bool
    mask: bool
    first_position: int
    mask_dtype: torch.dtype | None = None
    left_out: tuple[str, ...] = ()
    """The inputs that the model does not take."""


class PackedRows:
    """The samples of `tokens` in order: in one row, or in rows of `size`.

    A segment is a sequence, or a stretch of the padding that ends a row.
    """

    def __init__(self, tokens: Layout, dim: int, size: int | None):
        structure, leaf = tokens.structure, len(tokens) - 1
        self.tokens, self.size = tokens, size
        lengths = structure.counts(dim, leaf)
        self.longest = int(lengths.max(initial=0))
        counts = [structure.count(0)] if size is None else _fill(structure.counts(0, leaf), size)
        self._samples = Structure.extend(Structure.extend(None, [len(counts)]), counts)
        self.layout = self.layout_for(tokens, leaf)
        self.shape = self.layout.shape
        if self.shape[0] * self.shape[1] > tokens.leaves:
            lengths = self._with_padding(lengths, dim)
        self.bounds: Integers = np.concatenate([[0], lengths.cumsum()])
        """Where each segment starts among the cells of all the rows, and their end."""
        self._lengths = lengths

    def _with_padding(self, lengths: Integers, dim: int) -> Integers:
        """The lengths of the segments, with those of the padding.

        No segment of padding is longer than a sequence, so the model has positions for it.
        """
        structure, piece = self.layout.structure, max(self.longest, 1)
        gaps = self.shape[1] - structure.counts(0, len(self.tokens))
        segments = []
        for (begin, end), gap in zip(pairwise(structure.offsets(0, dim + 1)), gaps, strict=True):
            segments += [lengths[begin:end], np.diff([*range(0, gap, piece), gap])]
        return np.concatenate(segments).astype(np.int64)

    def layout_for(self, own: Layout, token: int) -> Layout:
        """The packed layout of a field whose dim `token` holds the tokens."""
        structure = self._samples
        for dim in range(1, len(own)):
            structure = own.structure.up_to(dim).inside(structure)
        names = own.full_names and check_names(("pack", *own.full_names), structure.depth)
        inner = [dim + 1 for dim in own.data_dims if dim > token]
        widths = () if self.size is None else ((token + 1, self.size),)
        padding = Padding("right", self.tokens.padding.multiple, widths)
        return Layout(structure, (0, token + 1, *inner), names, padding)

    def firsts(self, device: torch.device) -> Tensor:
        """The first cell of each segment that has any."""
        return send(torch.from_numpy(self.bounds[:-1][self._lengths > 0]), device)

    def positions(self, first: int) -> Tensor:
        starts = (self.bounds[:-1] - first).repeat(self._lengths)
        return torch.from_numpy((np.arange(self.bounds[-1]) - starts).reshape(self.shape))

    def inputs(self, recipe: Recipe, device: torch.device) -> dict[str, Any]:
        """All that the model gets beside the fields."""
        inputs: dict[str, Any] = {
            "position_ids": send(self.positions(recipe.first_position), device)
        }
        if recipe.mask:
            inputs["attention_mask"] = self._mask(recipe, device)
        else:
            inputs["use_cache"] = False  # With a cache, transformers does not look for packing.
        bounds = send(torch.from_numpy(self.bounds.astype(np.int32)), device)
        inputs["cu_seq_lens_q"] = inputs["cu_seq_lens_k"] = bounds
        inputs["max_length_q"] = inputs["max_length_k"] = int(self._lengths.max(initial=0))
        for key in recipe.left_out:
            inputs.pop(key, None)
        return inputs

    def _mask(self, recipe: Recipe, device: torch.device) -> Tensor:
        rows, width = self.shape
        shape = rows, 1, width, width
        mask = torch.full(shape, -torch.inf, dtype=recipe.mask_dtype, device=device)
        for begin, end in pairwise(np.unique(self.bounds).tolist()):
            row, first = divmod(begin, width)
            block = mask[row, 0, first : first + end - begin, first : first + end - begin]
            block.triu_(1) if recipe.causal else block.zero_()
        return mask


def _fill(lengths: Integers, size: int) -> list[int]:
    """How many samples each row gets."""
    counts, room = [0], size
    for at, length in enumerate(lengths.tolist()):
        if length > size:
            raise ValueError(
                f"sample {at} has {length} tokens, which do not fit a row of size={size}; "
                "cut it with truncate="
            )
        if length > room:
            counts.append(0)
            room = size
        counts[-1] += 1
        room -= length
    return counts
