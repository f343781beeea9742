"""A model and data whose fields are flat, which is what trainers get wrong."""

import datasets
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from foldedtensor import Field, fold_collate

ROWS = [
    {
        "ids": [[(n + word) % 9] * (1 + word % 3) for word in range(2 + n % 4)],
        "labels": [(n + word) % 9 % 2 for word in range(2 + n % 4)],
        "n": n,
    }
    for n in range(11)
]
LABELS = [label for row in ROWS for label in row["labels"]]
FIELDS = {
    "ids": Field(("doc", "word", "piece"), ("doc", "piece")),
    "labels": Field(("doc", "word"), ("word",)),
    "n": ("doc",),
}
collate = fold_collate(FIELDS)


def dataset():
    return datasets.Dataset.from_list(ROWS)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.head = nn.Embedding(9, 8), nn.Linear(8, 2)

    def forward(self, ids, labels, n):
        logits = self.head(self.embed(ids).pool("word").refold("word"))
        return {"loss": cross_entropy(logits, labels), "logits": logits}


def trained_by_hand(batches, lr):
    model = Tagger()
    optimizer = torch.optim.SGD(model.parameters(), lr)
    for samples in batches:
        optimizer.zero_grad()
        model(**collate(samples))["loss"].backward()
        optimizer.step()
    return model


def in_fours():
    return [ROWS[at : at + 4] for at in range(0, len(ROWS), 4)]
