"""Fine-tunes distilgpt2 on paragraphs of Python's own manual, without any padding.

A sampler fills each batch up to a budget of tokens, the collator reads the batch from
Arrow, and `Pack` joins it into one row. Generation then uses left padding.
"""

import argparse
from itertools import islice
from pydoc_data.topics import topics

import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

from foldedtensor import fold_collate
from foldedtensor.collate import ArrowDataset, Pack, TokenBudgetSampler

MODEL = "distilbert/distilgpt2"
FIELDS = {"input_ids": ("doc", "token")}
PROMPTS = ["The for statement", "When an exception is raised, the"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--max-tokens", type=int, default=256)
    options = parser.parse_args()

    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL).train()
    paragraphs = [part.split() for text in topics.values() for part in text.split("\n\n")]
    texts = [" ".join(words) for words in paragraphs if len(words) > 8]
    dataset = Dataset.from_dict({"text": texts}).map(
        lambda rows: tokenizer(rows["text"], truncation=True, max_length=options.max_tokens),
        batched=True,
    )
    loader = DataLoader(
        ArrowDataset(dataset),
        batch_sampler=TokenBudgetSampler(dataset["input_ids"], options.max_tokens, packed=True),
        collate_fn=fold_collate(FIELDS, transforms=[Pack("input_ids", model)]),
    )

    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step, batch in enumerate(islice(loader, options.steps)):
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        lengths = batch["input_ids"].lengths["token"]
        print(f"step {step}: {len(lengths)} paragraphs, {sum(lengths)} tokens, loss {loss:.2f}")

    ids = fold_collate(FIELDS, padding_side="left")(tokenizer(PROMPTS))["input_ids"]
    generated = model.eval().generate(
        ids, attention_mask=ids.mask, max_new_tokens=16, pad_token_id=tokenizer.eos_token_id
    )
    for prompt, new in zip(PROMPTS, generated[:, ids.shape[1] :], strict=True):
        print(prompt + tokenizer.decode(new))


if __name__ == "__main__":
    main()
