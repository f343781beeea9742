"""Real text for the benchmarks of models: the paragraphs and sentences of Python's own manual."""

import random
import re
from functools import cache
from pydoc_data.topics import topics
from typing import Any

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


@cache
def tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(MODEL)


def _is_prose(part: str) -> bool:
    """Tables and grammars would be rows of hundreds of tokens, and flatter the comparison."""
    return bool(re.search(r"[a-z]{3}", part)) and not re.search(r"\||::=|[-=*]{3}|>>>", part)


def documents() -> list[list[str]]:
    """Each paragraph as a list of its sentences, in a fixed random order."""
    parts = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    paragraphs = [part for part in dict.fromkeys(parts) if _is_prose(part)]
    random.Random(1).shuffle(paragraphs)
    return [re.split(r"(?<=[a-z)][.:])\s+(?=[A-Z])", paragraph) for paragraph in paragraphs]


def sequences(unit: str, tokens: int) -> list[list[int]]:
    """The ids of "sentences" or of "paragraphs", with special tokens, about `tokens` in all."""
    rows: list[list[int]] = []
    for document in documents():
        texts = document if unit == "sentences" else [" ".join(document)]
        rows += tokenizer()(texts, truncation=True)["input_ids"]
        if sum(map(len, rows)) >= tokens:
            break
    return rows
