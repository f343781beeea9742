"""The README's tagger gives the same logits in ONNX Runtime, special tokens included."""

import torch
from transformers import AutoModel, AutoTokenizer

import foldedtensor as ft

from ..test_export import in_onnx_runtime

NAME = "sentence-transformers/all-MiniLM-L6-v2"


class Tagger(torch.nn.Module):
    def __init__(self, tokenizer):
        super().__init__()
        self.encoder = ft.TextEncoder(AutoModel.from_pretrained(NAME), tokenizer)
        self.tagger = torch.nn.Linear(384, 5)

    def forward(self, batch):
        return self.tagger(self.encoder(batch["ids"], "doc").pool("word"))


def test_the_tagger_serves_batches_of_other_shapes():
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    collate = ft.fold_collate({"ids": ("doc", "word", "piece")}, data_dims=("piece",))

    def batch_of(*texts):
        return collate([ft.tokenize_text(tokenizer, text) for text in texts])

    model, example = Tagger(tokenizer).eval(), batch_of("Snow fell on Reykjavik.", "It melted.")
    run = in_onnx_runtime(ft.export(model, example), example)
    long = "Unaffordable housing spread. " * 120  # It needs two windows.
    for texts in (["Rain"], ["", "Tokenizers split words.", ""], [long, "No."], [""]):
        batch = batch_of(*texts)
        (logits,) = run(batch.to_tensors())
        torch.testing.assert_close(logits, model(batch).as_tensor(), atol=1e-4, rtol=1e-4)
