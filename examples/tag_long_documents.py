"""Tags every word of documents that are far longer than the encoder's 512 pieces.

The documents are the longest topics of Python's own manual. A word's label says whether it is
one of Python's keywords. The encoder is frozen, so each document is encoded once.
"""

import argparse
import re
from keyword import iskeyword
from pydoc_data.topics import topics
from typing import Any

import torch
from torch import nn
from torch.nn.functional import cross_entropy
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from foldedtensor import Field, TextEncoder, cat, fold_collate, tokenize_words

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

collate = fold_collate(
    {
        "ids": Field(("doc", "word", "piece"), data_dims=("piece",)),
        "tags": Field(("doc", "word"), data_dims=("word",)),
    }
)


def annotate(text: str, tokenizer: Any) -> dict[str, Any]:
    words = re.findall(r"\w+|[^\w\s=*-]", text)
    return {"ids": tokenize_words(tokenizer, words), "tags": [int(iskeyword(w)) for w in words]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=4, help="the last one is held out")
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModel.from_pretrained(MODEL)
    encoder = TextEncoder(model.requires_grad_(False), tokenizer)
    texts = sorted(set(topics.values()), key=len, reverse=True)[: options.documents]
    batches = [collate([annotate(text, tokenizer)]) for text in texts]
    print("Pieces per document:", [batch["ids"].size("piece") for batch in batches])
    # The encoder cuts each document into windows, and takes each piece where it has most context.
    encoded = [encoder(batch["ids"], "doc").pool("word") for batch in tqdm(batches)]

    words, tags = cat(encoded[:-1], "doc"), cat([batch["tags"] for batch in batches[:-1]], "doc")
    head = nn.Linear(model.config.hidden_size, 2)
    optimizer = torch.optim.Adam(head.parameters(), lr=0.02)
    print(f"Held out, before: loss {cross_entropy(head(encoded[-1]), batches[-1]['tags']):.3f}")
    for _ in range(100):
        optimizer.zero_grad()
        cross_entropy(head(words), tags).backward()
        optimizer.step()
    print(f"Held out, after: loss {cross_entropy(head(encoded[-1]), batches[-1]['tags']):.3f}")


if __name__ == "__main__":
    main()
