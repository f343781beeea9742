"""What runs once for a dataset or an epoch: tokenizing, mapping and sampling."""

import pydoc_data.topics
from collections.abc import Iterator
from functools import partial
from typing import Any

import datasets
import numpy as np
import torch

from foldedtensor import TokenBudgetSampler, fold_collate, fold_map, tokenize_words

from .data import nested
from .harness import COPY, OURS, Contender, Contenders, copying
from .recipes import Case


def tokenized(count: int) -> Contenders:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")
    text = " ".join(pydoc_data.topics.topics.values()).split()[:count]
    sentences = [text[at : at + 20] for at in range(0, len(text), 20)]

    def by_word_ids(_: None) -> list[Any]:
        encoded = tokenizer(sentences, is_split_into_words=True, add_special_tokens=False)
        result: list[Any] = [[[] for _ in words] for words in sentences]
        for at, ids in enumerate(encoded["input_ids"]):
            for word, piece in zip(encoded.word_ids(at), ids, strict=True):
                result[at][word].append(piece)
        return result

    return {
        OURS: Contender(lambda _: tokenize_words(tokenizer, sentences)),
        "word_ids": Contender(by_word_ids),
        COPY: copying(8 * count),
    }


def mapped(count: int) -> Contenders:
    datasets.disable_progress_bars()
    dataset = datasets.Dataset.from_dict({"ids": nested(10 * count, [(5, 30), (1, 3)])})
    collate = fold_collate({"ids": ("doc", "word", "piece")})

    def ours(batch: Any) -> dict[str, Any]:
        return {"sums": batch["ids"].sum("piece")}

    def python(batch: Any) -> dict[str, Any]:
        return {"sums": [list(map(sum, doc)) for doc in batch["ids"]]}

    def result(found: datasets.Dataset) -> np.ndarray:
        return np.array(found.data.column("sums").combine_chunks().flatten())

    return {
        OURS: Contender(lambda _: fold_map(dataset, ours, collate), result=result),
        "datasets.map": Contender(lambda _: dataset.map(python, batched=True), result=result),
        COPY: copying(dataset.data.nbytes),
    }


def sampled(count: int) -> Contenders:
    """Making the sampler, and one epoch of it."""
    lengths = np.random.default_rng(0).integers(20, 230, count)

    def with_numpy(_: None) -> list[list[int]]:
        generator = np.random.default_rng(0)
        order = generator.permutation(count)
        order, batches, begin = order[np.argsort(-lengths[order], kind="stable")], [], 0
        while begin < count:
            size = 4096 // int(lengths[order[begin]])
            batches.append(order[begin : begin + size].tolist())
            begin += size
        generator.shuffle(batches)
        return batches

    def result(batches: list[list[int]]) -> torch.Tensor:
        """The samples whose batch fits. The batches differ, since ours mixes nearby lengths."""
        fitting = [batch for batch in batches if lengths[batch].max() * len(batch) <= 4096]
        return torch.from_numpy(np.sort(np.concatenate(fitting)))

    return {
        OURS: Contender(lambda _: list(TokenBudgetSampler(lengths, 4096)), result=result),
        "NumPy": Contender(with_numpy, result=result),
        COPY: copying(lengths.nbytes),
    }


def cases() -> Iterator[Case]:
    operations = {"tokenize_words": tokenized, "fold_map": mapped, "TokenBudgetSampler": sampled}
    for name, operation in operations.items():
        for label, count in (("tiny", 200), ("usual", 5_000), ("10x", 50_000)):
            yield name, label, partial(operation, count)
