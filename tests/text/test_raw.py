import json
import pickle
import re
import unicodedata
from itertools import groupby, pairwise

import datasets
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from foldedtensor import ArrowDataset, fold_collate, tokenize_text

from .. import reference as ref
from .trained import KINDS, trained

PARTS = ["the", "if", "Café", "e\u0301", "😀", "👩\u200d👧", "東京", "ﬁ", "½", ",", "'s", "\u200b"]
PARTS += [" ", " ", "  ", "\n", "\u00a0", "\u3000"]
TEXTS = st.lists(st.lists(st.sampled_from(PARTS), max_size=8).map("".join), max_size=4)
HARD = [" Café  cafe\u0301 😀a 東京, (Bob's) \n", "", " ", "\u200b", "the if " * 300]


def check_against_the_tokenizer(tokenizer, texts, by_piece=False):
    found = tokenize_text(tokenizer, texts, by_piece=by_piece)
    finds_words = len(set(tokenizer("a b", add_special_tokens=False).word_ids())) > 1
    for text, words, offsets in zip(texts, found["ids"], found["offsets"], strict=True):
        own = tokenizer(text, add_special_tokens=False, verbose=False).encodings[0]
        assert ref.items(words, 1) == own.ids
        if finds_words and not by_piece:
            assert list(map(len, words)) == [len(list(run)) for _, run in groupby(own.word_ids)]
        pieces = iter(own.offsets)
        for word, (begin, end) in zip(words, offsets, strict=True):
            bounds = [next(pieces) for _ in word]
            whole = text[bounds[0][0] : max(stop for _, stop in bounds)]
            core, shown = whole.strip() or whole, text[begin:end]
            assert shown.startswith(core) and begin >= bounds[0][0] and end <= len(text)
            assert all(unicodedata.category(mark)[0] == "M" for mark in shown[len(core) :])
        filled = [(begin, end) for begin, end in offsets if begin < end]
        assert all(a[0] <= b[0] and a[1] <= b[1] for a, b in pairwise(filled))


def words_of(tokenizer, text, **options):
    return [text[b:e] for b, e in tokenize_text(tokenizer, text, **options)["offsets"]]


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=30)
@given(texts=TEXTS, by_piece=st.booleans())
@example(texts=HARD, by_piece=False)
@example(texts=HARD, by_piece=True)
def test_pieces_words_and_offsets_are_the_tokenizers(kind, texts, by_piece):
    check_against_the_tokenizer(trained(kind), texts, by_piece)


@pytest.mark.parametrize("kind", KINDS)
def test_offsets_index_the_python_string(kind):
    words = words_of(trained(kind), "😀 the  Café if\n")
    assert [word for word in words if word.strip()] == ["😀", "the", "Café", "if"]


def test_a_word_keeps_an_accent_that_the_normalizer_drops():
    assert words_of(trained("WordPiece"), "cafe\u0301\u0323 if") == ["cafe\u0301\u0323", "if"]


def test_by_piece_splits_text_without_spaces_but_no_character():
    assert words_of(trained("Unigram"), "東京,") == ["東京,"]
    for kind in ("Unigram", "byte-level"):
        assert words_of(trained(kind), "東😀,", by_piece=True) == ["東", "😀", ","]


@pytest.mark.parametrize("kind", KINDS)
def test_text_is_a_special_token_only_on_request(kind):
    tokenizer, text = trained(kind), "the </s> if"
    assert tokenizer.eos_token_id not in ref.items(tokenize_text(tokenizer, text)["ids"], 1)
    ids = tokenize_text(tokenizer, text, split_special_tokens=False)["ids"]
    assert ref.items(ids, 1) == tokenizer.encode(text, add_special_tokens=False)
    assert tokenizer.eos_token_id in ref.items(ids, 1)


@pytest.mark.parametrize("form", [tuple, np.array, pa.array, lambda x: np.array(x, object)])
def test_texts_as_users_hold_them(form):
    tokenizer, texts = trained("WordPiece"), ["the if", "", "Café"]
    expected = tokenize_text(tokenizer, texts)
    assert tokenize_text(tokenizer, form(texts)) == expected
    nested = tokenize_text(tokenizer, [[], form(texts)])
    assert nested == {key: [[], value] for key, value in expected.items()}


def test_no_words_are_ordinary_empty_lists():
    tokenizer = trained("WordPiece")
    assert (
        tokenize_text(tokenizer, []) == tokenize_text(tokenizer, "") == {"ids": [], "offsets": []}
    )
    found = tokenize_text(tokenizer, ["", " "])
    assert found == pickle.loads(pickle.dumps(found)) == {"ids": [[], []], "offsets": [[], []]}
    assert json.dumps(found["ids"]) == "[[], []]" and np.asarray(found["ids"]).shape == (2, 0)
    collate = fold_collate({"ids": ("doc", "word", "piece"), "offsets": ("doc", "word")})
    batch = collate([tokenize_text(tokenizer, text) for text in ("", "the")])
    assert batch["offsets"].to_nested_lists() == [[], [[0, 3]]]
    assert collate(found)["ids"].to_nested_lists() == [[], []]


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize("texts", [["", " ", "the if", "", "", ""], [[], [""], ["the", ""], []]])
def test_map_with_empty_first_rows_and_its_cache(tmp_path, batched, texts):
    tokenizer = trained("WordPiece")
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path)

    def tokenize(rows):
        return tokenize_text(tokenizer, rows["text"])

    options = {"batched": batched, "batch_size": 2, "writer_batch_size": 2}
    mapped, again = dataset.map(tokenize, **options), dataset.map(tokenize, **options)
    assert mapped.cache_files == again.cache_files != []
    expected = json.loads(json.dumps(tokenize_text(tokenizer, texts)))
    assert {key: mapped[key][:] for key in expected} == expected
    collate = fold_collate({"ids": ("doc", "sent", "word", "piece")[isinstance(texts[0], str) :]})
    rows = ArrowDataset(mapped).__getitems__(list(range(len(texts))))
    assert collate(rows)["ids"].to_nested_lists() == expected["ids"]


def test_the_tokenizers_settings_neither_apply_nor_change():
    tokenizer = pickle.loads(pickle.dumps(trained("WordPiece")))
    expected = tokenize_text(tokenizer, HARD)
    backend = tokenizer.backend_tokenizer
    backend.enable_truncation(3)
    backend.enable_padding(length=9)
    before = backend.to_str(), backend.encode_special_tokens
    assert tokenize_text(tokenizer, HARD) == expected
    assert (backend.to_str(), backend.encode_special_tokens) == before


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", None], "texts[1] is None"),
        (None, "texts is None"),
        ([["a"], [b"b"]], "texts[1][0] is b'b', but a text is a string"),
        (["a", "b\ud800"], "texts[1] holds the lone surrogate"),
    ],
)
def test_errors_give_the_path(texts, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        tokenize_text(trained("WordPiece"), texts)


def test_a_tokenizer_without_offsets_is_refused():
    from transformers import ByT5Tokenizer

    with pytest.raises(TypeError, match="tokenize_words"):
        tokenize_text(ByT5Tokenizer(), "a")
