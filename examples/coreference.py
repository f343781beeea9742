"""Finds mentions, links those of one entity, and relates the entities.

The documents and their labels are made by rule. An entity is first mentioned by a title and its
name, and then by its name alone. Two entities are related if their titles are the same.
"""

import argparse
import random
from typing import Any

import torch
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits

from foldedtensor import Batch, FoldedTensor, Index, Spans, fold_collate

MAX_WIDTH, KEPT_PER_WORD, ANTECEDENTS = 8, 0.4, 50
FILLERS, TITLES, NAMES = range(20), range(20, 23), range(23, 35)

collate = fold_collate(
    {
        "words": ("doc", "sent", "word"),
        "mentions": Spans(("doc", "entity", "mention"), over="word"),
        "relations": Index(("doc", "relation"), over="entity", features=2),
    },
    data_dims=(),  # Every field is flat.
)


def make_document(rng: random.Random) -> dict[str, Any]:
    names = rng.sample(NAMES, rng.randint(2, 4))
    sentences: list[list[int]] = []
    mentions: dict[int, list[tuple[int, int]]] = {}
    titles = {name: rng.choice(TITLES) for name in names}
    for name in rng.choices(names, k=rng.randint(4, 9)):
        before = rng.choices(FILLERS, k=rng.randint(0, 4))
        mention = [name] if name in mentions else [titles[name], name]
        begin = sum(map(len, sentences)) + len(before)
        mentions.setdefault(name, []).append((begin, begin + len(mention)))
        sentences.append(before + mention + rng.choices(FILLERS, k=rng.randint(1, 5)))
    ranks = list(enumerate(titles[name] for name in mentions))
    relations = [(a, b) for a, first in ranks for b, second in ranks[:a] if first == second]
    return {"words": sentences, "mentions": list(mentions.values()), "relations": relations}


def scorer(inputs: int, hidden: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 1), nn.Flatten(0))


class CoreferenceHead(nn.Module):
    def __init__(self, size: int):
        super().__init__()
        self.attention, self.widths = nn.Linear(size, 1), nn.Embedding(MAX_WIDTH + 1, size)
        self.project = nn.Linear(4 * size, size)
        self.mention, self.link = scorer(size, size), scorer(2 * size, size)

    def represent(self, words: FoldedTensor, spans: FoldedTensor) -> FoldedTensor:
        """Each span by its first and last word, its attention and its width."""
        ends = [words.pool_spans(spans, over="word", mode=mode) for mode in ("first", "last")]
        attended = words.pool_spans(spans, over="word", scores=self.attention(words))
        widths = self.widths(spans[..., 1] - spans[..., 0])
        return self.project(torch.cat([*ends, attended, widths], -1)).tanh()

    def forward(self, words: FoldedTensor) -> Batch:
        candidates = words.spans("word", MAX_WIDTH).flatten("sent", "span")
        states = self.represent(words, candidates)
        scores = candidates.with_data(self.mention(states))
        budget = (words.count("word", per="doc") * KEPT_PER_WORD).ceil().long()
        best, kept = scores.topk(budget, "span", sorted=False)

        later, earlier = states.gather("span", kept).pairs("span", before=ANTECEDENTS)
        links = later.with_data(
            self.link(torch.cat([later * earlier, (later - earlier).abs()], -1))
        )
        links = links + sum(best.pairs("span", before=ANTECEDENTS))
        return Batch(
            candidates=candidates, scores=scores, spans=candidates.gather("span", kept), links=links
        )


def coreference_loss(found: Batch, mentions: FoldedTensor) -> torch.Tensor:
    """Each kept span should choose an earlier span of its entity or, if there is none, nothing."""
    gold = mentions.flatten("entity", "mention")
    entities = mentions.positions("entity").align_as(mentions).flatten("entity", "mention")
    own = entities.gather("mention", found["spans"].find(gold), missing=-1)
    later, earlier = own.pairs("span", before=ANTECEDENTS)
    is_right, links = (later == earlier) & (later >= 0), found["links"]

    # Choosing nothing has a score of 0.
    nothing = torch.zeros_like(own, dtype=links.dtype)
    everything = links.logsumexp("other").logaddexp(nothing)
    right = (
        links.masked_fill(~is_right, -torch.inf).logsumexp("other").where(is_right.any("other"), 0)
    )
    is_mention = (found["candidates"].find(gold) >= 0).float()
    return (everything - right).mean() + 20 * binary_cross_entropy_with_logits(
        found["scores"], is_mention
    )


class Model(nn.Module):
    def __init__(self, size: int = 32):
        super().__init__()
        self.embed, self.context = (
            nn.Embedding(NAMES.stop, size),
            nn.Conv1d(size, size, 3, padding=1),
        )
        self.head, self.relation = CoreferenceHead(size), scorer(size, size)

    def forward(self, batch: Batch) -> Batch:
        words = self.embed(batch["words"])
        words = words + words.map_sequences(
            "sent", lambda rows, mask: self.context((rows * mask[..., None]).mT).mT.relu()
        )
        found = self.head(words)
        entities = words.pool_spans(batch["mentions"], over="word", mode="first").pool(
            "entity", "max"
        )
        left, right = entities.pairs("entity")
        found["related"] = left.with_data(self.relation((left - right).abs()))
        return found


def entity_pairs(batch: Batch) -> FoldedTensor:
    return torch.stack(batch["mentions"].positions("entity").pairs("entity"), -1)


def loss_of(found: Batch, batch: Batch) -> torch.Tensor:
    pairs = entity_pairs(batch)
    is_related, is_asked = pairs.find(batch["relations"]) >= 0, pairs[..., 0] > pairs[..., 1]
    scores, labels = found["related"].filter(is_asked), is_related.filter(is_asked).float()
    return coreference_loss(found, batch["mentions"]) + binary_cross_entropy_with_logits(
        scores, labels
    )


def predictions(found: Batch, batch: Batch) -> list[dict[str, Any]]:
    """For each document, the spans that have an antecedent, their antecedents and the relations."""
    best, chosen = found["links"].topk(1, "other")
    antecedents = found["spans"].pairs("span", before=ANTECEDENTS)[1].gather("other", chosen)
    is_linked, pairs = (best > 0).any("other"), entity_pairs(batch)
    is_related = (found["related"] > 0) & (pairs[..., 0] > pairs[..., 1])
    return Batch(
        spans=found["spans"].filter(is_linked),
        antecedents=antecedents.filter(is_linked).flatten("span", "other"),
        relations=pairs.filter(is_related).flatten("entity", "other"),
    ).unbind()


@torch.no_grad()
def evaluate(model: Model, documents: list[dict[str, Any]], when: str) -> None:
    batch = collate(documents)
    found, right, predicted, wanted = model(batch), 0, 0, 0
    for document, guess in zip(documents, predictions(found, batch), strict=True):
        entity_of = {span: at for at, spans in enumerate(document["mentions"]) for span in spans}
        for span, antecedent in zip(guess["spans"], guess["antecedents"], strict=True):
            right += entity_of.get(tuple(span), -1) == entity_of.get(tuple(antecedent), -2)
        right += len(set(map(tuple, guess["relations"])) & set(document["relations"]))
        predicted += len(guess["spans"]) + len(guess["relations"])
        wanted += len(entity_of) - len(document["mentions"]) + len(document["relations"])
    f1 = 2 * right / (predicted + wanted)
    loss = loss_of(found, batch)
    print(f"Held out, {when} training - loss {loss:.3f}, F1 of links and relations {f1:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=300)
    steps, rng = parser.parse_args().steps, random.Random(0)
    torch.manual_seed(0)
    model, held_out = Model(), [make_document(rng) for _ in range(64)]
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

    evaluate(model, held_out, "before")
    for _ in range(steps):
        batch = collate([make_document(rng) for _ in range(16)])
        optimizer.zero_grad()
        loss_of(model(batch), batch).backward()
        optimizer.step()
    evaluate(model, held_out, "after")
    batch = collate(held_out[:1])
    print(predictions(model(batch), batch)[0])


if __name__ == "__main__":
    main()
