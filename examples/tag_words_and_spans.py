"""Fine-tunes an encoder to tag words and classify spans in Python's own manual.

The text comes with Python, and the labels follow from rules. The encoder sees each
sentence as one sequence of word pieces; the heads see one row per word and one row per span.
"""

import argparse
import keyword
import re
from pydoc_data.topics import topics
from typing import Any

import torch
from datasets import Dataset
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from foldedtensor import Batch, Field, Spans, TextEncoder, fold_collate, tokenize_words

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
TAGS = ("keyword", "number", "punctuation", "other word")
SPAN_LABELS = ("keyword", "special name", "other code")

collate = fold_collate(
    {
        "ids": Field(("doc", "sent", "word", "piece"), data_dims=("piece",)),
        "tags": Field(("doc", "sent", "word"), data_dims=("word",)),
        "spans": Spans(("doc", "span"), over="word", data_dims=("span",)),
        "spans.label": Field(("doc", "span"), data_dims=("span",)),
    },
    # Spans move with their words, and those that lose a word are dropped.
    truncate={"sent": slice(4), "word": slice(40), "piece": slice(6)},
)


def tag(word: str) -> int:
    return [keyword.iskeyword(word), word.isdigit(), not re.match(r"\w", word), True].index(True)


def annotate(paragraph: str) -> dict[str, Any]:
    """The manual quotes its code. Each quotation becomes a span, without its quotes."""
    sentences, spans, count = [], [], 0
    for sentence in re.split(r"(?<=[a-z]\.)\s+", paragraph):
        sentences.append([])
        for number, part in enumerate(sentence.split('"')):
            words = re.findall(r"\w+|\S", part)
            if number % 2 and words:
                label = [keyword.iskeyword(part), "__" in part, True].index(True)
                spans.append({"begin": count, "end": count + len(words), "label": label})
            sentences[-1] += words
            count += len(words)
    tags = [[tag(word) for word in sentence] for sentence in sentences]
    return {"words": sentences, "tags": tags, "spans": spans}


def load_documents() -> Dataset:
    paragraphs = dict.fromkeys(p for text in topics.values() for p in text.split("\n\n"))
    prose = [annotate(p) for p in paragraphs if p[:1].isupper() and p.endswith(".")]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    return Dataset.from_list([doc for doc in prose if doc["spans"]]).map(
        lambda rows: {"ids": tokenize_words(tokenizer, rows["words"])}, batched=True
    )


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        model = AutoModel.from_pretrained(MODEL)
        self.encoder = TextEncoder(model, AutoTokenizer.from_pretrained(MODEL))
        self.word_head = nn.Linear(model.config.hidden_size, len(TAGS))
        self.span_head = nn.Linear(model.config.hidden_size, len(SPAN_LABELS))

    def forward(self, batch: Batch) -> dict[str, tuple[torch.Tensor, torch.Tensor]]:
        """The logits and the labels of each task."""
        hidden = self.encoder(batch["ids"], "sent")
        spans = hidden.pool_spans(batch["spans"], over="word")
        return {
            "words": (self.word_head(hidden.pool("word")), batch["tags"]),
            "spans": (self.span_head(spans), batch["spans.label"]),
        }


@torch.no_grad()
def evaluate(model: Tagger, dataset: Dataset, when: str) -> None:
    model.eval()
    tasks = model(collate(dataset[:]))
    scores = [
        f"{name}: loss {cross_entropy(logits, labels):.3f}, "
        f"accuracy {(logits.argmax(-1) == labels).float().mean():.1%}"
        for name, (logits, labels) in tasks.items()
    ]
    print(f"Held out, {when} training - {'; '.join(scores)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=2)
    options = parser.parse_args()

    torch.manual_seed(0)
    splits = load_documents().train_test_split(test_size=32, seed=0)
    loader = DataLoader(splits["train"], 8, shuffle=True, num_workers=2, collate_fn=collate)
    model = Tagger()
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-4, fused=True)

    evaluate(model, splits["test"], "before")
    model.train()
    for epoch in range(options.epochs):
        progress = tqdm(loader, desc=f"Epoch {epoch + 1}")
        for batch in progress:
            loss = sum(cross_entropy(*task) for task in model(batch).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            progress.set_postfix(loss=f"{loss.item():.3f}")
    evaluate(model, splits["test"], "after")


if __name__ == "__main__":
    main()
