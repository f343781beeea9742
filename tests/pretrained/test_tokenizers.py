import pytest
from transformers import AutoTokenizer

from foldedtensor import tokenize_text, tokenize_words

from ..text.test_raw import HARD, PARTS, check_against_the_tokenizer
from ..text.test_tokenize import check_against_a_sentence


@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "distilbert/distilgpt2",
        "FacebookAI/roberta-base",
        "google-t5/t5-small",
    ],
)
def test_published_tokenizers(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    check_against_a_sentence(tokenizer)
    texts = HARD + [a + b + c for a in PARTS for b in PARTS for c in PARTS]
    for by_piece in (False, True):
        check_against_the_tokenizer(tokenizer, texts, by_piece)


def test_a_unigram_vocabulary_spells_out_its_special_tokens():
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(7)
    before = backend.to_str(), backend.encode_special_tokens
    (pieces,) = tokenize_words(tokenizer, ["</s>"])
    assert tokenizer.eos_token_id not in pieces and "/s>" in tokenizer.decode(pieces)
    assert tokenize_text(tokenizer, "</s>") == {"ids": [pieces], "offsets": [(0, 4)]}
    assert (backend.to_str(), backend.encode_special_tokens) == before
