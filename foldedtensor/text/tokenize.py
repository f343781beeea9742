"""`tokenize_words`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..layout.dtypes import OBJECTS
from ..layout.structure import Structure
from ..loading.loader import load, reader
from ..loading.nesting import depth_of


def tokenize_words(tokenizer: Any, words: Any) -> list[Any]:
    """Replaces each word of nested lists by the list of its pieces' ids.

    `tokenizer` is one of `transformers`. Each word is tokenized as it would be inside a
    sentence, after a space. No special token is added, and a word that has no pieces
    stays, as an empty list. For use in `datasets.map`, batched or not:

        dataset.map(lambda row: {"ids": tokenize_words(tokenizer, row["words"])})
    """
    flat, structure = nested_strings(words, "word")
    distinct = list(dict.fromkeys(flat))
    with settings_kept(tokenizer):
        pieces = dict(zip(distinct, _pieces(tokenizer, distinct), strict=True))
    return structure.nest([list(pieces[word]) for word in flat])


def nested_strings(nested: Any, noun: str) -> tuple[list[str], Structure]:
    depth = max(depth_of(nested), 1)
    flat, structure = load(nested, reader(f"{noun}s"), depth, OBJECTS)
    for at, leaf in enumerate(flat):
        if not isinstance(leaf, str):
            path = structure.core.path(at)
            raise ValueError(f"{noun}s{path} is {leaf!r}, but a {noun} is a string")
    return flat, structure


def _pieces(tokenizer: Any, words: list[str]) -> list[list[int]]:
    def encode(texts: list[str]) -> list[list[int]]:
        # Text that looks like "[SEP]" is a word like any other, not a command.
        options = {"add_special_tokens": False, "split_special_tokens": True}
        options |= {"return_attention_mask": False, "return_token_type_ids": False}
        return tokenizer(texts, padding=False, truncation=False, **options)["input_ids"]

    if not words:
        return []
    # Byte-level tokenizers mark the start of a word by the space before it. The others
    # add that mark themselves, or need none.
    alone, pair = encode(["a", "a a"])
    space = "" if pair == alone + alone else " "
    encoded = encode([space + word if word else word for word in words])
    specials = special_ids(tokenizer)
    return [
        ids if specials.isdisjoint(ids) else spelt_out(tokenizer, ids, specials) for ids in encoded
    ]


def special_ids(tokenizer: Any) -> set[int]:
    """The ids that no text may give. The unknown token stands for text, so it is not among them."""
    return set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}


def spelt_out(tokenizer: Any, ids: list[int], specials: set[int]) -> list[int]:
    """Replaces each special token among `ids` by the pieces of its characters.

    A Unigram vocabulary has its special tokens among its pieces, so text can still match one.
    """
    spelt: list[int] = []
    for piece in ids:
        text = tokenizer.convert_ids_to_tokens(piece)
        spelt += tokenizer.convert_tokens_to_ids(list(text)) if piece in specials else [piece]
    return spelt


@contextmanager
def settings_kept(tokenizer: Any) -> Iterator[None]:
    """Restores the settings of the tokenizer's backend after the block.

    A call leaves its options in the backend, which is saved with the tokenizer.
    """
    backend = getattr(tokenizer, "backend_tokenizer", None)
    if backend is None:
        yield
        return
    truncation, padding, splits = backend.truncation, backend.padding, backend.encode_special_tokens
    try:
        yield
    finally:
        backend.encode_special_tokens = splits
        if truncation:
            backend.enable_truncation(**truncation)
        if padding:
            backend.enable_padding(**padding)
