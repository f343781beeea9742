"""Where a tokenizer puts its special tokens."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor


class Template(NamedTuple):
    """What surrounds one text, or a pair of texts."""

    specials: tuple[Tensor, ...]
    """The tokens before each text and after the last, as rows of (id, token type)."""
    types: tuple[int, ...]
    """The token type of each text."""
    has_types: bool
    """Whether the tokenizer gives the model token types."""
    class_place: int | None
    """The class token's place in a window; negative if it counts from the end."""


def template_of(tokenizer: Any, texts: int) -> Template:
    words = ["a", "b"][:texts]
    encoded = tokenizer(*words, return_special_tokens_mask=True)
    ids, is_special = encoded["input_ids"], encoded["special_tokens_mask"]
    types = encoded.get("token_type_ids") or [0] * len(ids)
    tokens, specials, text_types, end = torch.tensor([ids, types], device="cpu").T, [], [], 0
    for word in words:
        begin = is_special.index(0, end)
        specials.append(tokens[end:begin])
        text_types.append(types[begin])
        end = begin + len(tokenizer(word, add_special_tokens=False)["input_ids"])
    specials.append(tokens[end:])
    if not all(is_special[end:]) or sum(map(len, specials)) != sum(is_special):
        raise ValueError(f"the tokenizer's special tokens are not around its texts: it gave {ids}")

    class_place, class_id = None, tokenizer.cls_token_id
    if class_id in ids[: len(specials[0])]:
        class_place = ids.index(class_id)
    elif class_id in ids[end:]:
        class_place = ids.index(class_id, end) - len(ids)
    return Template(tuple(specials), tuple(text_types), "token_type_ids" in encoded, class_place)
