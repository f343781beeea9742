"""From raw text to words of pieces, and from entities in characters to tags and back."""

import re
from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice
from typing import Any

import torch

from foldedtensor import (
    as_folded_tensor,
    offsets_to_spans,
    spans_to_offsets,
    spans_to_tags,
    tags_to_spans,
    tokenize_text,
)

from . import text
from .harness import COPY, OURS, Contender, Contenders, copying
from .recipes import Case


def paragraphs(count: int) -> list[str]:
    return list(islice(cycle(" ".join(document) for document in text.documents()), count))


def tokenized(count: int) -> Contenders:
    """The peer does less: it neither groups pieces into words nor gives the words' offsets."""
    tokenizer, texts = text.tokenizer(), paragraphs(count)
    options = {"add_special_tokens": False, "return_offsets_mapping": True, "verbose": False}

    def pieces(found: dict[str, Any]) -> list[list[int]]:
        return [[piece for word in words for piece in word] for words in found["ids"]]

    return {
        OURS: Contender(lambda _: tokenize_text(tokenizer, texts), result=pieces),
        "the tokenizer's batch call": Contender(
            lambda _: tokenizer(texts, **options), result=lambda found: found["input_ids"]
        ),
        COPY: copying(sum(map(len, texts))),
    }


def tagged(count: int) -> Contenders:
    """Both give a padded tensor of tags, and then read the entities back from it."""
    tokenizer, texts = text.tokenizer(), paragraphs(count)
    encodings = tokenizer(texts, add_special_tokens=False, verbose=False)
    quotes = [[found.span() for found in re.finditer(r'"[^"\s]+"', each)] for each in texts]
    kinds = [[(end - begin) % 3 for begin, end in row] for row in quotes]
    words = tokenize_text(tokenizer, texts)["offsets"]

    def folded() -> list[Any]:
        names = ("doc", "word"), ("doc", "ent"), ("doc", "ent")
        pairs = zip((words, quotes, kinds), names, strict=True)
        return [as_folded_tensor(rows, full_names=dims) for rows, dims in pairs]

    def ours(batch: list[Any]) -> tuple[Any, ...]:
        offsets, bounds, labels = batch
        tags = spans_to_tags(offsets_to_spans(bounds, offsets), labels, like=offsets)
        spans, labels = tags_to_spans(tags)
        return tags, spans_to_offsets(spans, offsets), labels

    def loop(_: None) -> tuple[Any, ...]:
        width = max(map(len, words))
        rows = [[0] * len(row) + [-100] * (width - len(row)) for row in words]
        for at, row in enumerate(rows):
            for (begin, end), label in zip(quotes[at], kinds[at], strict=True):
                first, last = encodings.char_to_word(at, begin), encodings.char_to_word(at, end - 1)
                row[first : last + 1] = [2 * label + 1] + [2 * label + 2] * (last - first)
        tags = torch.tensor(rows)
        bounds, labels = [[] for _ in rows], [[] for _ in rows]
        for at, row in enumerate(tags.tolist()):
            inside = None
            for word, tag in enumerate(row[: len(words[at])]):
                if tag == inside:
                    bounds[at][-1][1] = encodings.word_to_chars(at, word).end
                elif tag:
                    bounds[at].append(list(encodings.word_to_chars(at, word)))
                    labels[at].append((tag - 1) // 2)
                inside = tag + tag % 2 if tag else None
        return tags, bounds, labels

    def as_lists(found: tuple[Any, ...]) -> tuple[Any, ...]:
        return found[0], found[1].to_nested_lists(), found[2].to_nested_lists()

    return {
        OURS: Contender(ours, folded, as_lists),
        "a loop with char_to_word": Contender(loop),
        COPY: copying(16 * sum(map(len, words))),
    }


def cases() -> Iterator[Case]:
    for label, count in (("tiny", 8), ("usual", 1000), ("10x", 10_000)):
        yield "tokenize_text", label, partial(tokenized, count)
    for label, count in (("tiny", 4), ("usual", 32), ("10x", 320)):
        yield "offsets to tags and back", label, partial(tagged, count)
