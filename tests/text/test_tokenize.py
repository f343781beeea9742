import datasets
import pytest
from transformers import AutoTokenizer

from foldedtensor import tokenize_words

from .. import reference as ref

WORDS = ["Refolding", "nested", "tensors", "isn't", "hard", "."]


@pytest.fixture(scope="module")
def wordpiece():
    return AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2")


@pytest.mark.parametrize(
    "name",
    ["sentence-transformers/all-MiniLM-L6-v2", "distilbert/distilgpt2", "google-t5/t5-small"],
)
def test_words_get_the_pieces_that_they_have_in_a_sentence(name):
    tokenizer = AutoTokenizer.from_pretrained(name)
    pieces = tokenize_words(tokenizer, ["The", *WORDS])
    whole = tokenizer(" ".join(["The", *WORDS]), add_special_tokens=False)["input_ids"]
    assert len(pieces) == len(WORDS) + 1 and ref.items(pieces[1:], 1) == whole[1:]


def test_a_word_without_pieces_stays(wordpiece):
    a, b = wordpiece.convert_tokens_to_ids(["a", "b"])
    assert tokenize_words(wordpiece, ["a", "\u200b", "b", ""]) == [[a], [], [b], []]


def test_text_is_never_taken_for_a_special_token(wordpiece):
    assert wordpiece.sep_token_id not in tokenize_words(wordpiece, ["[SEP]"])[0]
    assert wordpiece("[SEP]", add_special_tokens=False)["input_ids"] == [wordpiece.sep_token_id]


@pytest.mark.parametrize("batched", [False, True])
def test_any_nesting_in_map(wordpiece, batched):
    docs = [[[], WORDS], [], [[]], [["a"]]]
    dataset = datasets.Dataset.from_dict({"words": docs})
    mapped = dataset.map(lambda r: {"ids": tokenize_words(wordpiece, r["words"])}, batched=batched)
    expected = ref.map_items(lambda word: wordpiece.encode(word, add_special_tokens=False), docs, 2)
    assert mapped["ids"][:] == expected


@pytest.mark.parametrize("words", ["text", ["a", None], [["a"], "b"], ["a", ["b"]], [1]])
def test_only_nested_strings_are_words(wordpiece, words):
    with pytest.raises(ValueError, match="words"):
        tokenize_words(wordpiece, words)


def test_a_unigram_vocabulary_spells_out_its_special_tokens():
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(7)
    before = backend.to_str(), backend.encode_special_tokens
    (pieces,) = tokenize_words(tokenizer, ["</s>"])
    assert tokenizer.eos_token_id not in pieces and "/s>" in tokenizer.decode(pieces)
    assert (backend.to_str(), backend.encode_special_tokens) == before
