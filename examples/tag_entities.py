"""Fine-tunes an encoder to find named entities: raw text goes in, and entities come out as text.

Each line of the JSON Lines file has a "text" and its "ents", each with a "begin" and an "end" in
characters, and a "label". Without a file, make_entities.py makes one from Python's own manual,
with labels that are made by rule.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from datasets import Dataset
from make_entities import write_entities
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader
from tqdm import tqdm
from transformers import AutoModel, AutoTokenizer

from foldedtensor import (
    ArrowDataset,
    Batch,
    Field,
    Spans,
    TextEncoder,
    fold_collate,
    spans_to_offsets,
    spans_to_tags,
    tags_to_spans,
    tokenize_text,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?")
parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
parser.add_argument("--epochs", type=int, default=3)
options = parser.parse_args()
torch.manual_seed(0)

with TemporaryDirectory() as folder:
    file = options.file or str(write_entities(Path(folder, "entities.jsonl")))
    dataset = Dataset.from_json(file, cache_dir=folder, keep_in_memory=True)
names = sorted({ent["label"] for ents in dataset["ents"] for ent in ents})
tokenizer = AutoTokenizer.from_pretrained(options.model)
dataset = dataset.map(lambda rows: tokenize_text(tokenizer, rows["text"]), batched=True)
train, held_out = dataset.train_test_split(test_size=0.15, seed=0).values()

collate = fold_collate(
    {
        "ids": ("doc", "word", "piece"),
        "offsets": ("doc", "word"),
        "ents": Spans(("doc", "ent"), over="word", offsets="offsets", optional=True),
        "ents.label": Field(("doc", "ent"), vocab=names, optional=True),
    },
    data_dims=("piece",),
)
encoder = TextEncoder(AutoModel.from_pretrained(options.model), tokenizer)
tagger = torch.nn.Linear(encoder.model.config.hidden_size, 2 * len(names) + 1)
groups = [{"params": encoder.parameters()}, {"params": tagger.parameters(), "lr": 1e-2}]
optimizer = torch.optim.AdamW(groups, lr=3e-4, fused=True)


def run(batch: Batch) -> tuple[torch.Tensor, torch.Tensor]:
    """The logits of each word's tag, and their loss."""
    logits = tagger(encoder(batch["ids"], "doc").pool("word"))
    tags = spans_to_tags(batch["ents"], batch["ents.label"], like=logits)
    return logits, cross_entropy(logits, tags)


def as_set(docs: Any) -> set[tuple[Any, ...]]:
    return {(at, *ent) for at, ents in enumerate(docs) for ent in ents}


@torch.no_grad()
def evaluate(epochs: int) -> list[list[tuple[int, int, str]]]:
    """Prints the scores on the held-out texts, and returns the entities that were found."""
    encoder.eval()
    found, losses = [], []
    for batch in DataLoader(ArrowDataset(held_out), batch_size=128, collate_fn=collate):
        logits, loss = run(batch)
        spans, labels = tags_to_spans(logits.argmax(-1))
        docs = Batch({"ents": spans_to_offsets(spans, batch["offsets"]), "labels": labels}).unbind()
        for doc in docs:
            pairs = zip(doc["ents"], doc["labels"], strict=True)
            found.append([(begin, end, names[label]) for (begin, end), label in pairs])
        losses.append(loss)
    ours = as_set(found)
    true = as_set([(e["begin"], e["end"], e["label"]) for e in ents] for ents in held_out["ents"])
    f1 = 2 * len(ours & true) / max(len(ours) + len(true), 1)
    print(f"Held out, after {epochs} epochs: loss {sum(losses) / len(losses):.3f}, F1 {f1:.3f}")
    return found


found = evaluate(epochs=0)
loader = DataLoader(ArrowDataset(train), batch_size=8, shuffle=True, collate_fn=collate)
schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, options.epochs * len(loader))
for epoch in range(1, options.epochs + 1):
    encoder.train()
    for batch in tqdm(loader, desc=f"Epoch {epoch}", leave=False):
        optimizer.zero_grad()
        run(batch)[1].backward()
        optimizer.step()
        schedule.step()
    found = evaluate(epoch)

for text, ents in zip(held_out["text"][:4], found, strict=False):
    print(f"\n{text}")
    for begin, end, label in ents:
        print(f"    {label}: {text[begin:end]}")
