"""Ranks each query's passages by late interaction: every query token finds its best passage token.

Queries have different numbers of passages, and all texts differ in length. The data is made by
rule: the relevant passage holds a synonym of each query word, and the others hold none.
"""

import argparse
import random
from typing import Any

import torch
from torch import nn
from torch.nn.functional import normalize

from foldedtensor import Batch, FoldedTensor, Index, fold_collate

WORDS = 100

collate = fold_collate(
    {
        "query": ("query", "term"),
        "passages": ("query", "passage", "token"),
        "relevant": Index(("query",), over="passage"),
    },
    data_dims=(),  # Every field is flat.
)


def make_query(rng: random.Random) -> dict[str, Any]:
    query, synonyms = rng.sample(range(WORDS), rng.randint(2, 5)), range(WORDS, 2 * WORDS)
    unrelated = [synonyms[word] for word in range(WORDS) if word not in query]
    passages = [rng.choices(unrelated, k=rng.randint(5, 30)) for _ in range(rng.randint(3, 20))]
    relevant = rng.randrange(len(passages))
    passages[relevant][: len(query)] = [synonyms[word] for word in query]
    rng.shuffle(passages[relevant])
    return {"query": query, "passages": passages, "relevant": relevant}


class Ranker(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(2 * WORDS, 32)

    def forward(self, batch: Batch) -> FoldedTensor:
        """One score for each passage."""
        terms, tokens = [normalize(self.embed(batch[key]), dim=-1) for key in ("query", "passages")]
        # Each passage gets its query's terms, and each of those gets the passage's tokens.
        _, terms = tokens.count("token").pairs("passage", terms, name="term")
        terms, tokens = terms.pairs("term", tokens, name="token")
        return 5 * (terms * tokens).sum(-1).amax("token").sum("term")


def loss_of(scores: FoldedTensor, batch: Batch) -> torch.Tensor:
    return -scores.log_softmax("passage").gather("passage", batch["relevant"]).mean()


@torch.no_grad()
def evaluate(model: Ranker, queries: list[dict[str, Any]], when: str) -> None:
    batch = collate(queries)
    scores = model(batch)
    rankings = Batch(best=scores.topk(3, "passage").indices, relevant=batch["relevant"]).unbind()
    first = sum(row["best"][0] == row["relevant"] for row in rankings) / len(rankings)
    print(
        f"Held out, {when} training - loss {loss_of(scores, batch):.3f}, ranked first {first:.1%}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps, rng = parser.parse_args().steps, random.Random(0)
    torch.manual_seed(0)
    model, held_out = Ranker(), [make_query(rng) for _ in range(100)]
    optimizer = torch.optim.Adam(model.parameters(), lr=0.2)

    evaluate(model, held_out, "before")
    for _ in range(steps):
        batch = collate([make_query(rng) for _ in range(16)])
        optimizer.zero_grad()
        loss_of(model(batch), batch).backward()
        optimizer.step()
    evaluate(model, held_out, "after")


if __name__ == "__main__":
    main()
