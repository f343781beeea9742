"""MiniLM through `map_sequences`, and a whole training step through `TextEncoder`."""

import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from foldedtensor import TextEncoder, as_folded_tensor, fold_collate, tokenize_words

from . import text
from .harness import in_turns
from .memory import in_new_process, peak_of
from .report import print_row

TOKENS = 2_300
Rows = list[list[int]]


@cache
def minilm() -> nn.Module:
    from transformers import AutoModel
    from transformers.utils import logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    # Without dropout the contenders can be compared. It costs each of them the same for a cell.
    off = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    return AutoModel.from_pretrained(text.MODEL, add_pooling_layer=False, **off)


def encode(ids: Tensor, mask: Tensor) -> Tensor:
    return minilm()(ids, attention_mask=mask).last_hidden_state


def grouped(rows: Rows) -> Callable[[], Tensor]:
    ids = as_folded_tensor(rows, (1,))
    return lambda: ids.map_sequences(0, encode).as_tensor()


def one_call(rows: Rows) -> Callable[[], Tensor]:
    ids = as_folded_tensor(rows)
    padded, mask = ids.as_tensor(), ids.mask
    is_even = bool(mask.all())
    return lambda: encode(padded, mask).flatten(0, 1) if is_even else encode(padded, mask)[mask]


def evened(rows: Rows) -> Rows:
    """As many rows and tokens, give or take half a row, all of one length."""
    tokens = [token for row in rows for token in row]
    width = round(len(tokens) / len(rows))
    return [(tokens * 2)[at * width : (at + 1) * width] for at in range(round(len(tokens) / width))]


def as_step(forward: Callable[[], Tensor], training: bool) -> Callable[[], Tensor]:
    def step() -> Tensor:
        with torch.set_grad_enabled(training):
            hidden = forward()
        if training:
            minilm().zero_grad()
            hidden.backward(hidden.detach())
        return hidden.detach()

    return step


def peak(way: Callable[[Rows], Any], rows: Rows, training: bool, threads: int) -> float:
    torch.set_num_threads(threads)
    minilm().train(training)
    as_step(way([[101, 102]]), training)()
    return peak_of(as_step(way(rows), training))[1]


def uneven_rows(threads: int) -> None:
    print(f"\n### MiniLM on about {TOKENS:,} tokens, {threads} thread(s), in ms and MiB\n")
    titles = "Padding", "Ours", "Even rows", "One padded call", "Ours / even", "Speed-up"
    print_row(["Input", "Work", *titles, "Our peak", "Padded peak"], header=True)
    for unit in ("sentences", "paragraphs"):
        rows = text.sequences(unit, TOKENS)
        padding = 1 - sum(map(len, rows)) / (len(rows) * max(map(len, rows)))
        for training in (False, True):
            minilm().train(training)
            steps = [as_step(way, training) for way in (grouped(rows), one_call(evened(rows)))]
            (ours, even), (found, _) = in_turns(steps, 3)
            (padded,), (expected,) = in_turns([as_step(one_call(rows), training)], 1)
            torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-3)
            peaks = [
                in_new_process(peak, way, rows, training, threads) for way in (grouped, one_call)
            ]
            ratios = f"{ours / even:.2f}", f"{padded / ours:.1f}x"
            work = "training" if training else "inference"
            print_row([unit, work, f"{padding:.0%}", ours, even, padded, *ratios, *peaks])


def even_rows(threads: int) -> None:
    print(f"\n### MiniLM where there is no padding, {threads} thread(s), in ms\n")
    print_row(["Input", "Work", "Ours", "The model alone", "Ours / alone"], header=True)
    tokens = [token for row in text.sequences("sentences", 256) for token in row]
    for count, width, rounds in ((8, 32, 12), (1, 24, 50)):
        rows = [tokens[at * width : (at + 1) * width] for at in range(count)]
        for training in (False, True):
            minilm().train(training)
            steps = [as_step(way(rows), training) for way in (grouped, one_call)]
            (ours, alone), results = in_turns(steps, rounds)
            torch.testing.assert_close(*results)
            work = "training" if training else "inference"
            print_row([f"{count} x {width}", work, ours, alone, f"{ours / alone:.3f}"])


def whole_step(threads: int) -> None:
    """From tokenized documents to updated weights, for a tagger of words."""
    tokenizer, model = text.tokenizer(), minilm().train()
    words = [[re.findall(r"\w+|\S", line) for line in doc] for doc in text.documents()[-96:]]
    samples = [
        {"ids": ids, "tags": [[len(word) % 4 for word in line] for line in ids]}
        for ids in tokenize_words(tokenizer, words)
    ]
    batches = [samples[at : at + 32] for at in range(0, len(samples), 32)]
    head, encoder = nn.Linear(model.config.hidden_size, 4), TextEncoder(model, tokenizer)
    # The update costs what it always does, but leaves the contenders the same weights.
    optimizer = torch.optim.AdamW([*model.parameters(), *head.parameters()], lr=0, fused=True)
    names = ("doc", "sent", "word", "piece")
    collate = fold_collate({"ids": names, "tags": names[:3]}, data_dims=("piece",))

    def ours(docs: list[Any]) -> Tensor:
        batch = collate(docs)
        return cross_entropy(head(encoder(batch["ids"], "sent").pool("word")), batch["tags"])

    def padded(docs: list[Any]) -> Tensor:
        lines = [line for doc in docs for line in doc["ids"]]
        rows = [[101, *[piece for word in line for piece in word], 102] for line in lines]
        inputs = tokenizer.pad({"input_ids": rows}, return_tensors="pt")
        hidden = model(**inputs).last_hidden_state
        cells, starts = [], []
        for row, line in enumerate(lines):
            first = row * hidden.shape[1] + 1
            for word in line:
                starts.append(len(cells))
                cells += range(first, first := first + len(word))
        means = nn.functional.embedding_bag(
            torch.tensor(cells), hidden.flatten(0, 1), torch.tensor(starts)
        )
        tags = [tag for doc in docs for line in doc["tags"] for tag in line]
        return cross_entropy(head(means), torch.tensor(tags))

    def steps(loss_of: Callable[[list[Any]], Tensor]) -> Tensor:
        losses = []
        for docs in batches:
            optimizer.zero_grad()
            losses.append(loss_of(docs))
            losses[-1].backward()
            optimizer.step()
        return torch.stack(losses).detach()

    # The first step makes the optimizer's state.
    ours(samples[:1]).backward()
    optimizer.step()
    times, results = in_turns([partial(steps, ours), partial(steps, padded)], 1)
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
    print(
        f"\n### A training step of a MiniLM tagger on 32 paragraphs, {threads} thread(s), in ms\n"
    )
    print_row(["With TextEncoder", "One padded call", "Speed-up"], header=True)
    print_row([*[time / len(batches) for time in times], f"{times[1] / times[0]:.1f}x"])


def main() -> None:
    for table in (whole_step, uneven_rows, even_rows):
        table(torch.get_num_threads())
