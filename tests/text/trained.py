"""Real tokenizers of each kind, trained on the spot so that nothing is downloaded."""

from functools import cache
from pydoc_data.topics import topics

from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

KINDS = ("WordPiece", "byte-level", "trimmed byte-level", "Unigram", "no boundaries")
_CORPUS = [*topics["if"].splitlines(), *topics["while"].splitlines(), "Café 東京 </s> [SEP]"]


@cache
def trained(kind):
    options = {"vocab_size": 400, "special_tokens": ["<unk>", "</s>"], "show_progress": False}
    if kind == "WordPiece":
        backend = Tokenizer(models.WordPiece(unk_token="<unk>"))
        backend.normalizer = normalizers.BertNormalizer()
        backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**options)
    elif kind.endswith("byte-level"):
        backend = Tokenizer(models.BPE())
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.post_processor = processors.ByteLevel(trim_offsets=kind != "byte-level")
        alphabet = pre_tokenizers.ByteLevel.alphabet()
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    else:
        is_unigram = kind == "Unigram"
        backend = Tokenizer(models.Unigram() if is_unigram else models.BPE(unk_token="<unk>"))
        backend.normalizer = normalizers.NFKC()
        backend.pre_tokenizer = pre_tokenizers.Metaspace()
        unigram = trainers.UnigramTrainer(unk_token="<unk>", **options)
        trainer = unigram if is_unigram else trainers.BpeTrainer(**options)
    backend.train_from_iterator(_CORPUS, trainer)
    if kind == "no boundaries":
        backend.pre_tokenizer = pre_tokenizers.Metaspace(split=False)
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", eos_token="</s>", model_max_length=8
    )
