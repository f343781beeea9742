"""`Pack`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor

from ..layout.dims import Dim, check_names
from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import check_size
from ..layout.structure import Structure
from ..ops.refold import leaves_of
from ..tensor.carrier import adopt, parts, wrap
from ..tensor.folded import FoldedTensor
from .batch import Batch, folded_field

IGNORED = -100
"""The label that torch's and transformers' losses skip."""
_PER_TOKEN = ("labels", "attention_mask", "position_ids", "token_type_ids")


@dataclass(frozen=True)
class Pack:
    """Joins the sequences of a field in one row, as the inputs of a transformers model.

    The field becomes `input_ids`, and it and every field with its dims get shape (1, tokens),
    under a new outermost dim "pack". The batch gains `position_ids` that restart with each
    sequence, `use_cache=False`, and FlashAttention's `cu_seq_lens_q`, `cu_seq_lens_k`,
    `max_length_q` and `max_length_k`. From these GPT-2, Llama, BERT and most causal models
    keep the sequences apart. Others need `mask=True`, which adds an `attention_mask` of shape
    (1, 1, tokens, tokens). It is the default with `causal=False`, since few encoders do without.

    A sequence is an item of `dim`: by default, a row of the padded field, or else a sample.
    If `causal`, that mask hides later tokens, and `labels` (the ids, if there are none) skip
    each sequence's first token.

    >>> collate = fold_collate(full_names=("doc", "token"), transforms=[Pack("ids")])
    >>> batch = collate([{"ids": [7, 8]}, {"ids": [9]}])
    >>> [batch[key].tolist() for key in ("input_ids", "position_ids", "labels")]
    [[[7, 8, 9]], [[0, 1, 0]], [[-100, 8, -100]]]
    """

    field: Any
    _: KW_ONLY
    dim: Dim | None = None
    causal: bool = True
    mask: bool | None = None
    first_position: int = 0

    def __post_init__(self) -> None:
        check_size(self.first_position, "first_position", 0)

    def __call__(self, batch: Batch) -> Batch:
        ids = folded_field(batch, self.field)
        if self.field != "input_ids" and "input_ids" in batch:
            raise ValueError(f"packing {self.field!r} would replace the field 'input_ids'")
        source = ids.lengths
        offsets = source.structure.offsets(self._sequence_dim(source), len(source) - 1)
        lengths = offsets[1:] - offsets[:-1]
        layout = _one_row(source)

        packed = Batch()
        for key, value in batch.items():
            if isinstance(value, FoldedTensor) and self._has_the_tokens(key, value, source):
                data, own, traits = parts(value)
                value = wrap(leaves_of(data, own)[None], layout, traits)
            packed["input_ids" if key == self.field else key] = value
        given_mask = packed.pop("attention_mask", None)
        if given_mask is not None and not (_is_packed(given_mask, layout) and given_mask.all()):
            raise ValueError("Pack takes sequences without padding, but attention_mask hides some")

        device, starts = ids.device, offsets[:-1]
        if "position_ids" not in packed:
            positions = np.arange(offsets[-1]) - (starts - self.first_position).repeat(lengths)
            packed["position_ids"] = torch.from_numpy(positions[None]).to(device)
        labels = packed.get("labels", None if ids.is_floating_point() else packed["input_ids"])
        if self.causal and _is_packed(labels, layout) and labels.ndim == 2:
            # A model shifts labels by one, which would make a sequence predict the next one.
            firsts = torch.from_numpy(starts[lengths > 0]).to(device)
            packed["labels"] = adopt(parts(labels)[0].long().index_fill(1, firsts, IGNORED), layout)
        if not self.causal if self.mask is None else self.mask:
            packed["attention_mask"] = _block_mask(offsets.tolist(), self.causal, device)
        else:
            packed["use_cache"] = False  # With a cache, transformers does not look for packing.
        bounds = torch.from_numpy(offsets).to(device, torch.int32)
        packed["cu_seq_lens_q"] = packed["cu_seq_lens_k"] = bounds
        packed["max_length_q"] = packed["max_length_k"] = int(lengths.max(initial=0))
        return packed

    def _sequence_dim(self, layout: Layout) -> int:
        default = layout.data_dims[0] if len(layout.data_dims) > 1 else 0
        dim = default if self.dim is None else layout.dim(self.dim)
        if dim == len(layout) - 1:
            raise ValueError(
                f"Pack needs sequences of tokens, but {layout.label(dim)} is the innermost dim "
                f"of {self.field!r}"
            )
        return dim

    def _has_the_tokens(self, key: Any, field: FoldedTensor, tokens: Layout) -> bool:
        """Its dims say so. Equal lengths do only for the inputs that a model pairs with ids."""
        if key not in _PER_TOKEN or len(field.lengths) == 1:
            return field.full_names == tokens.full_names and field.lengths == tokens
        if field.lengths != tokens and (self.causal or key != "labels"):
            raise ValueError(
                f"{key!r} needs one value per token, in {tokens.describe()}, "
                f"but has {field.lengths.describe()}"
            )
        return field.lengths == tokens


def _one_row(layout: Layout) -> Layout:
    structure = Structure.extend(None, [1])
    for dim in range(len(layout)):
        structure = layout.structure.up_to(dim).inside(structure)
    names = layout.full_names and check_names(("pack", *layout.full_names), structure.depth)
    return Layout(structure, (0, len(layout)), names)


def _is_packed(value: Any, layout: Layout) -> TypeGuard[FoldedTensor]:
    return isinstance(value, FoldedTensor) and value.lengths is layout


def _block_mask(offsets: list[int], causal: bool, device: torch.device) -> Tensor:
    mask = torch.full((offsets[-1], offsets[-1]), -torch.inf, device=device)
    for begin, end in pairwise(offsets):
        block = mask[begin:end, begin:end]
        block.triu_(1) if causal else block.zero_()
    return mask[None, None]
