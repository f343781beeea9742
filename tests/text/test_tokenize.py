import datasets
import pytest

from foldedtensor import tokenize_words

from .. import reference as ref
from .trained import KINDS, trained

WORDS = ["Refolding", "nested", "tensors", "isn't", "hard", "."]


@pytest.fixture(scope="module")
def wordpiece():
    return trained("WordPiece")


@pytest.mark.parametrize("kind", KINDS)
def test_words_get_the_pieces_that_they_have_in_a_sentence(kind):
    check_against_a_sentence(trained(kind))


def check_against_a_sentence(tokenizer):
    pieces = tokenize_words(tokenizer, ["The", *WORDS])
    first = tokenizer.encode("The", add_special_tokens=False)
    whole = tokenizer(" ".join(["The", *WORDS]), add_special_tokens=False)["input_ids"]
    assert len(pieces) == len(WORDS) + 1 and ref.items(pieces[1:], 1) == whole[len(first) :]


def test_a_word_without_pieces_stays(wordpiece):
    a, b = wordpiece.convert_tokens_to_ids(["a", "b"])
    assert tokenize_words(wordpiece, ["a", "\u200b", "b", ""]) == [[a], [], [b], []]


def test_text_is_never_taken_for_a_special_token(wordpiece):
    assert wordpiece.eos_token_id not in tokenize_words(wordpiece, ["</s>"])[0]
    assert wordpiece("</s>", add_special_tokens=False)["input_ids"] == [wordpiece.eos_token_id]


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


def test_map_can_hash_a_function_that_tokenizes(wordpiece):
    def tokenize(row):
        return {"ids": tokenize_words(wordpiece, row["words"])}

    before = datasets.fingerprint.Hasher.hash(tokenize)
    tokenize({"words": WORDS})
    assert datasets.fingerprint.Hasher.hash(tokenize) == before
