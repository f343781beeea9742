"""`TextEncoder` with real weights."""

import pytest
import torch
from transformers import AutoModel, AutoModelForQuestionAnswering, AutoTokenizer

from foldedtensor import TextEncoder, as_folded_tensor

TEXTS = ["Lyon lies on the Rhône and the Saône.", "", "Yes.", "Padding costs time. " * 30]
QUESTIONS = ["Which rivers?", "What?", "Is it so, or is it not?", "What costs time?"]


def fold(tokenizer, texts):
    ids = tokenizer(texts, add_special_tokens=False)["input_ids"]
    return as_folded_tensor(ids, full_names=("doc", "token"))


@pytest.mark.parametrize(
    "name",
    [
        "google-bert/bert-base-cased",
        "FacebookAI/roberta-base",
        "FacebookAI/xlm-roberta-base",
        "distilbert/distilbert-base-cased-distilled-squad",
    ],
)
@torch.no_grad()
def test_a_short_sequence_gets_what_it_would_alone(name):
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModel.from_pretrained(name)
    encoder, calls = TextEncoder(model, tokenizer), []
    assert encoder.size == 512
    for questions in (None, QUESTIONS):
        asked = questions and fold(tokenizer, questions)
        hidden, classes = encoder(fold(tokenizer, TEXTS), "doc", asked, class_tokens=True)
        pair = (questions, TEXTS) if questions else (TEXTS,)
        encoded = tokenizer(*pair)
        for at, found in enumerate(hidden.unbind("doc")):
            alone = model(**{key: torch.tensor([rows[at]]) for key, rows in encoded.items()})[0][0]
            own = [part == len(pair) - 1 for part in encoded.sequence_ids(at)]
            torch.testing.assert_close(found, alone[own], rtol=1e-3, atol=2e-4)
            torch.testing.assert_close(classes[at], alone[0], rtol=1e-3, atol=2e-4)
    # Rounding is not mistaken for an effect of padding, so these lengths share a call.
    model.register_forward_hook(lambda *_: calls.append(1))
    encoder(fold(tokenizer, QUESTIONS), "doc")
    assert len(calls) == 1


@torch.no_grad()
def test_an_answer_is_found_beyond_the_first_window():
    name = "distilbert/distilbert-base-cased-distilled-squad"
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForQuestionAnswering.from_pretrained(name)
    filler = "The weather was mild, and nothing else happened that day. "
    context = fold(tokenizer, [filler * 60 + "The bridge was built in 1932. " + filler * 10])
    question = fold(tokenizer, ["When was the bridge built?"])
    logits = model.qa_outputs(TextEncoder(model, tokenizer)(context, "doc", question))
    ((first, last),) = logits.argmax("token").tolist()
    assert first > 512 and tokenizer.decode(context[0, first : last + 1]) == "1932"
