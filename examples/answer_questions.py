"""Answers questions with a span of a context that is far longer than the model's 512 pieces.

The contexts are whole topics of Python's own manual. The encoder cuts each into windows, and
puts the question first in every window. All the spans of a context then compete.
"""

from pydoc_data.topics import topics

import torch
from transformers import AutoModelForQuestionAnswering, AutoTokenizer

from foldedtensor import Batch, TextEncoder, fold_collate, spans_to_offsets, tokenize_text

MODEL = "distilbert/distilbert-base-cased-distilled-squad"
QUESTIONS = {
    "Which exception is raised when a name is not found at all?": "naming",
    "Which clause is used for exception chaining?": "raise",
    "Which model of error handling does Python use?": "execmodel",
}

tokenizer = AutoTokenizer.from_pretrained(MODEL)
model = AutoModelForQuestionAnswering.from_pretrained(MODEL)
encoder = TextEncoder(model, tokenizer)
dims = ("doc", "word", "piece")
collate = fold_collate({"ids": dims, "offsets": dims[:2]}, data_dims=("piece",))

texts = [" ".join(topics[topic].split()) for topic in QUESTIONS.values()]
contexts = collate(tokenize_text(tokenizer, texts))
questions = collate(tokenize_text(tokenizer, list(QUESTIONS)))

with torch.no_grad():
    hidden = encoder(contexts["ids"], "doc", question=questions["ids"])
    begins, ends = model.qa_outputs(hidden).unbind(-1)

spans = contexts["offsets"].spans("word", max_width=20)
scores = begins.pool_spans(spans, over="word", mode="first")
scores = scores + ends.pool_spans(spans, over="word", mode="last")
best = spans.gather("span", scores.topk(1, "span").indices)
answers = spans_to_offsets(best, contexts["offsets"])

found = Batch({"answers": answers, "pieces": hidden.count("piece", per="doc")}).unbind()
for question, text, doc in zip(QUESTIONS, texts, found, strict=True):
    for begin, end in doc["answers"]:
        print(f"{question}\n    {text[begin:end]}  (from {doc['pieces']} pieces)")
