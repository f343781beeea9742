"""Fine-tunes a chat model with a loss on the assistant's turns, in packs of one fixed length.

The chats are made by rule: the user asks about Python's builtins, and the assistant answers
with the first line of each docstring. Generation then uses left padding.
"""

import argparse
import builtins
from itertools import islice
from typing import Any

import torch
from datasets import Dataset
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

from foldedtensor import (
    ArrowDataset,
    Batch,
    Pack,
    Spans,
    TokenBudgetSampler,
    fold_collate,
    spans_to_tags,
    tokenize_text,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--steps", type=int, default=12)
parser.add_argument("--size", type=int, default=256, help="the number of tokens in a pack")
options = parser.parse_args()
torch.manual_seed(0)
tokenizer = AutoTokenizer.from_pretrained(options.model)
model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)


def exchange(name: str) -> list[dict[str, str]]:
    answer = getattr(builtins, name).__doc__.splitlines()[0]
    return [
        {"role": "user", "content": f"What is {name}?"},
        {"role": "assistant", "content": answer},
    ]


def render(messages: list[dict[str, str]], to_answer: bool = False) -> str:
    return tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=to_answer)


def tokenize(row: dict[str, Any]) -> dict[str, Any]:
    """An answer runs from the end of its prompt to the end of its turn, in characters."""
    chat = row["messages"]
    turns = [at for at, message in enumerate(chat) if message["role"] == "assistant"]
    answers = [(len(render(chat[:at], True)), len(render(chat[: at + 1]))) for at in turns]
    words = tokenize_text(tokenizer, render(chat), by_piece=True, split_special_tokens=False)
    return {**words, "answers": answers, "length": sum(map(len, words["ids"]))}


def label_answers(batch: Batch) -> Batch:
    ids = batch["ids"]
    is_answer = spans_to_tags(batch["answers"], None, like=ids) > 0
    return Batch({"ids": ids, "labels": ids.where(is_answer, -100)})


names = [name for name, x in vars(builtins).items() if callable(x) and name[0] != "_" and x.__doc__]
chats = [exchange(a) + exchange(b) for a, b in zip(names[::2], names[1::2], strict=False)]
dataset = Dataset.from_dict({"messages": chats}).map(tokenize)
collate = fold_collate(
    {
        "ids": ("chat", "word", "piece"),
        "offsets": ("chat", "word"),
        "answers": Spans(("chat", "answer"), over="word", offsets="offsets"),
    },
    data_dims=("piece",),
    transforms=[label_answers, Pack("ids", model, size=options.size)],
)
sampler = TokenBudgetSampler(dataset["length"], options.size, packed=True)
loader = DataLoader(ArrowDataset(dataset), batch_sampler=sampler, collate_fn=collate)

model.train()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)
for step, batch in enumerate(islice(loader, options.steps)):
    loss = model(**batch).loss
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    shape, counted = tuple(batch["labels"].shape), int((batch["labels"] >= 0).sum())
    print(f"step {step}: a pack of shape {shape}, {counted} tokens of answers, loss {loss:.2f}")

questions = ["What is sorted?", "What is a KeyError, in a few words?"]
prompts = [render([{"role": "user", "content": question}], True) for question in questions]
ids = fold_collate(padding_side="left")(tokenizer(prompts, add_special_tokens=False))["input_ids"]
generated = model.eval().generate(ids, attention_mask=ids.mask, max_new_tokens=16)
for question, new in zip(questions, generated[:, ids.shape[1] :], strict=True):
    print(f"{question}\n    {tokenizer.decode(new, skip_special_tokens=True)}")
