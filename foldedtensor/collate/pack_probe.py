"""Tries a model on a few tokens, to learn how to pack for it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..layout.layout import FoldedTensorLayout as Layout
from ..layout.padding import IGNORED
from ..models import probing
from ..ops.refold import from_leaves, leaves_of
from .pack_rows import PackedRows, Recipe

_INSTEAD = "run the model with map_sequences, which works for any model"
_LENGTHS = (5, 1, 7, 5)
_OPTIONAL = (
    "position_ids",
    "use_cache",
    "cu_seq_lens_q",
    "cu_seq_lens_k",
    "max_length_q",
    "max_length_k",
)
# Options of configs that set a local window, which a model would replace with our mask. Dividing an
# option by its number here gives the most tokens that the window leaves alone.
_WINDOWS = {
    "sliding_window": 1,
    "sliding_window_size": 1,
    "attention_window_size": 1,
    "window_size": 1,
    "attention_window": 2,
    "local_attention": 2,
}
# These options count the cells of a row, whatever the positions say.
_ROW_COUNTS = {"attention_chunk_size": 1, "index_topk": 1, "keep_window_size": 1, "floor_scale": 2}


class Learnt(NamedTuple):
    recipe: Recipe
    shifts_labels: bool
    longest_sequence: int | None
    longest_row: int | None


def probe(model: nn.Module) -> Learnt:
    config = probing.text_config(model)
    probing.require_dense_attention(config)
    if model.config.is_encoder_decoder:  # type: ignore[union-attr]
        raise ValueError(f"Pack cannot keep a decoder from other sequences' sources; {_INSTEAD}")
    try:
        with probing.evaluating(model) as device:
            trial = _Trial(model, device)
            recipe = trial.find_recipe()
            shifts = recipe is not None and recipe.causal and trial.shifts_labels()
    except _Refusal as refusal:
        raise ValueError(f"{refusal}; {_INSTEAD}") from None
    except Exception as error:
        raise ValueError(
            f"Pack could not try this {type(model).__name__} on a few tokens, so it cannot tell "
            f"whether its sequences would mix; {_INSTEAD}. The model raised {error!r}"
        ) from error
    if recipe is None:
        raise ValueError(
            f"packed sequences would mix in this {type(model).__name__}, or get other results "
            f"than alone; {_INSTEAD}"
        ) from trial.failure
    return Learnt(recipe, shifts, *_limits(config, recipe))


def _limits(config: Any, recipe: Recipe) -> tuple[int | None, int | None]:
    """The longest safe sequence and row, from the config, since a few tokens cannot show them."""
    options = config.to_dict()
    sequence = [probing.rescaling_length(config), *_sizes(options, _WINDOWS if recipe.mask else {})]
    return min(filter(None, sequence), default=None), min(
        _sizes(options, _ROW_COUNTS), default=None
    )


def _sizes(options: Any, divisors: dict[str, int], name: Any = None) -> Iterator[int]:
    """The values of the named options, also where each layer has its own."""
    if isinstance(options, dict):
        for key, value in options.items():
            yield from _sizes(value, divisors, key)
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _sizes(value, divisors, name)
    elif name in divisors and type(options) is int and options > 1:
        yield options // divisors[name]


class _Refusal(Exception):
    pass


class _Trial:
    def __init__(self, model: nn.Module, device: torch.device):
        self.model, self.device = model, device
        self.failure: Exception | None = None
        self.same_work, self.same_shape, self.any_shape = probing.tolerances(model)
        ids = torch.tensor(probing.ordinary_ids(model, 2 * sum(_LENGTHS)), device=device)
        self.ids, self.other_ids = ids.chunk(2)
        self.layout = Layout([[len(_LENGTHS)], _LENGTHS], (1,))
        self.alone = torch.cat([self.run(own[None])[0] for own in self.ids.split(_LENGTHS)])
        parameters = inspect.signature(model.forward).parameters
        takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
        self.takes_labels = takes_any or "labels" in parameters
        self.left_out = tuple([key for key in _OPTIONAL if not takes_any and key not in parameters])

    def run(self, ids: Tensor, **inputs: Any) -> Tensor:
        """The model's first result, which must have a row for each token."""
        output = self.model(input_ids=ids, **inputs)
        first = next(iter(output.values() if isinstance(output, Mapping) else output))
        # A classifier's (rows, classes) can look like (rows, tokens), but not at each length.
        if first.shape[:2] != ids.shape:
            raise _Refusal(
                f"this {type(self.model).__name__} does not give one result for each token, so a "
                "packed row would count as one sample"
            )
        return first

    def find_recipe(self) -> Recipe | None:
        ids = self.ids[: _LENGTHS[0]]
        changed = torch.cat([ids[:-1], self.other_ids[:1]])
        earlier = [self.run(row[None])[0, :-1] for row in (ids, changed)]
        causal = probing.difference(*earlier) <= self.same_shape
        for mask in (False, True):
            # A wrong first position may hide below the rounding of 16-bit floats.
            gaps = {recipe: self.gap(recipe, None) for recipe in self.recipes(causal, mask)}
            best = min(gaps, key=gaps.__getitem__)
            # Several rows that end in padding must work too.
            if max(gaps[best], self.gap(best, max(_LENGTHS) + 2)) <= self.any_shape:
                return best
        return None

    def recipes(self, causal: bool, mask: bool) -> Iterator[Recipe]:
        pad = getattr(probing.text_config(self.model), "pad_token_id", None)
        for first in dict.fromkeys([0, pad + 1 if isinstance(pad, int) else 0, 2]):
            yield Recipe(causal, mask, first, getattr(self.model, "dtype", None), self.left_out)

    def gap(self, recipe: Recipe, size: int | None) -> float:
        """How far packed results are from those alone; infinite after a leak or an error."""
        rows = PackedRows(self.layout, 0, size)

        def packed(ids: Tensor) -> Tensor:
            inputs = rows.inputs(recipe, self.device)
            return leaves_of(self.run(from_leaves(ids, rows.layout), **inputs), rows.layout)

        # Rounding is the same at one shape, so changing the other sequences shows a faint leak.
        kept = slice(sum(_LENGTHS[:2]), sum(_LENGTHS[:3]))
        changed = self.other_ids.clone()
        changed[kept] = self.ids[kept]
        first, *middle, last = self.ids.split(_LENGTHS)
        swapped = torch.cat([last, *middle, first])
        try:
            found = packed(self.ids)
            gap = probing.difference(found, self.alone)
            if gap > self.any_shape:
                return torch.inf
            leaks = [probing.difference(packed(x)[kept], found[kept]) for x in (changed, swapped)]
        except Exception as error:
            self.failure = error
            return torch.inf
        return gap if leaks[0] <= self.same_shape and leaks[1] <= self.same_work else torch.inf

    def shifts_labels(self) -> bool:
        """Whether the model shifts labels. If so, it has nothing to score with only the first."""
        if not self.takes_labels:
            return False
        ids, scored = self.ids[None, : _LENGTHS[0]], []
        for place in (0, 1):
            labels = torch.full_like(ids, IGNORED)
            labels[0, place] = 0
            loss = self.model(input_ids=ids, labels=labels, return_dict=True).get("loss")
            scored.append(loss is not None and bool(loss.nan_to_num(0) != 0))
        return scored == [False, True]
