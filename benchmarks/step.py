"""One training step of a hierarchical model, from samples to updated weights."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from foldedtensor import Field, fold_collate

from .data import NAMES, nested
from .harness import OLD, OURS, Contender, agreed_race, old_release
from .load import through_numpy
from .memory import in_new_process, peak_of
from .report import print_row

WIDTH, WORDS, CLASSES = 128, 2_000, 4
COLLATE = fold_collate({"ids": Field(NAMES, ("piece",)), "label": ("doc",)})


class Model(nn.Module):
    """Pieces are averaged into words, words attended into sentences, and these averaged."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(WORDS, WIDTH)
        self.word, self.sentence = (
            nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.GELU(), nn.LayerNorm(WIDTH)) for _ in range(2)
        )
        self.score, self.classify = nn.Linear(WIDTH, 1), nn.Linear(WIDTH, CLASSES)


def ours(model: Model, samples: list[Any]) -> Tensor:
    batch = COLLATE(samples)
    words = model.word(model.embed(batch["ids"]).pool("word"))
    sentences = model.sentence(words.pool("sent", scores=model.score(words)))
    return cross_entropy(model.classify(sentences.pool("doc")), batch["label"])


def _mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask[..., None]).sum(-2) / mask.sum(-1, keepdim=True).clamp(min=1)


def _attend(model: Model, x: Tensor, mask: Tensor) -> Tensor:
    weights = model.score(x)[..., 0].masked_fill(~mask, -1e9).softmax(-1)
    return (weights[..., None, :] @ x)[..., 0, :]


def _loss(model: Model, docs: Tensor, samples: list[Any]) -> Tensor:
    return cross_entropy(model.classify(docs), torch.tensor([s["label"] for s in samples]))


def padded(model: Model, samples: list[Any]) -> Tensor:
    ids = through_numpy([sample["ids"] for sample in samples], 4, np.int64)
    mask = ids > 0
    words = model.word(_mean(model.embed(ids), mask))
    sentences = model.sentence(_attend(model, words, mask.any(-1)))
    return _loss(model, _mean(sentences, mask.any(-1).any(-1)), samples)


def old(model: Model, samples: list[Any]) -> Tensor:
    """Layers run on flat tensors, and each pooling on one that is padded for that dim alone."""
    fold = old_release().as_folded_tensor
    ids = fold([sample["ids"] for sample in samples], ("word", "piece"), NAMES, torch.long)

    def by_parent(rows: Tensor, depth: int) -> tuple[Tensor, Tensor]:
        x = fold(rows, (depth - 1,), lengths=ids.lengths[:depth]).refold(depth - 2, depth - 1)
        return x.as_tensor(), x.mask

    words = model.word(_mean(model.embed(ids.as_tensor()), ids.mask))
    sentences = model.sentence(_attend(model, *by_parent(words, 3)))
    return _loss(model, _mean(*by_parent(sentences, 2)), samples)


LOSSES = {OURS: ours, OLD: old, "padded tensors": padded}


def stepper(name: str) -> Callable[[list[Any]], Tensor]:
    torch.manual_seed(0)
    model = Model()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)

    def step(samples: list[Any]) -> Tensor:
        optimizer.zero_grad()
        loss = LOSSES[name](model, samples)
        loss.backward()
        optimizer.step()
        return torch.cat([loss.detach()[None], model.embed.weight.grad.flatten() * 1e3])

    return step


def documents() -> list[Any]:
    docs = nested(40_000, [(2, 30), (3, 40), (1, 4)], lambda rng: rng.randrange(1, WORDS))
    return [{"ids": ids, "label": len(ids) % CLASSES} for ids in docs[:32]]


def peak(name: str, threads: int) -> float:
    torch.set_num_threads(threads)
    step, samples = stepper(name), documents()
    step([{"ids": [[[1]]], "label": 0}])
    return peak_of(partial(step, samples))[1]


def main() -> None:
    samples = documents()
    pieces = COLLATE(samples)["ids"].size("piece")
    print(f"\n### One training step on {len(samples)} documents of {pieces:,} pieces\n")
    print_row(["Model on", "Time in ms", "Peak in MiB"], header=True)
    times = agreed_race({name: Contender(stepper(name), lambda: samples) for name in LOSSES})
    for name, time in times.items():
        print_row([name, time / 1000, in_new_process(peak, name, torch.get_num_threads())])
