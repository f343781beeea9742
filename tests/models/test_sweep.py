"""Each model of transformers gets what its sequences get alone, or is refused.

`make test-models` passes `--all-models`. Without it, a sample of each kind of model runs.
"""

import random

import pytest
import torch
import transformers
from transformers.models.auto import modeling_auto

from foldedtensor import Pack, TextEncoder, as_folded_tensor, fold_collate

from . import tiny

pytestmark = pytest.mark.filterwarnings("ignore")

HEADS = {
    "causal": (transformers.AutoModelForCausalLM, modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES),
    "masked": (transformers.AutoModelForMaskedLM, modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES),
}
TYPES = {(name, head) for head, (_, names) in HEADS.items() for name in names}
# What Pack does with short and with long sequences, and what TextEncoder does.
SAMPLE = {
    ("llama", "causal"): ("right", "right", "right"),
    ("mistral", "causal"): ("right", "right", "right"),
    ("mixtral", "causal"): ("right", "right", "right"),
    ("mpt", "causal"): ("right", "right", "right"),
    ("bloom", "causal"): ("refused", "refused", "right"),
    ("mamba", "causal"): ("refused", "refused", "right"),
    ("bert", "masked"): ("right", "right", "right"),
    ("distilbert", "masked"): ("right", "right", "right"),
    ("roberta", "masked"): ("right", "right", "right"),
    ("modernbert", "masked"): ("right", "refused", "right"),
    ("convbert", "masked"): ("refused", "refused", "right"),
    ("fnet", "masked"): ("refused", "refused", "right"),
    ("big_bird", "masked"): ("refused", "refused", "refused"),
}
SHORT, LONG = (3, 9, 1, 6, 6, 2), (tiny.WINDOW * 2 + 3, 5, tiny.WINDOW + 7, 1, 13, tiny.WINDOW + 6)


def pytest_generate_tests(metafunc):
    chosen = sorted(TYPES) if metafunc.config.getoption("--all-models") else SAMPLE
    metafunc.parametrize(("name", "head"), chosen)


def draw(lengths):
    rng = random.Random(0)
    return [[rng.randrange(7, tiny.VOCABULARY - 8) for _ in range(n)] for n in lengths]


def assert_equal_rows(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3 * theirs.std().item())


def packed_outcome(model, pack, lengths):
    sequences = draw(lengths)
    try:
        batch = fold_collate(transforms=[pack])([{"input_ids": ids} for ids in sequences])
        labels = batch.pop("labels", None)
        logits = model(**batch).logits
    except (ValueError, RuntimeError):
        return "refused"
    alone = [model(input_ids=torch.tensor([ids])).logits[0] for ids in sequences]
    assert_equal_rows(batch["input_ids"].with_data(logits).unbind("sample"), alone)
    if labels is not None:
        long = [torch.tensor([ids]) for ids in sequences if len(ids) > 1]
        losses = [model(input_ids=ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in long]
        expected = sum(losses) / sum(ids.numel() - 1 for ids in long)
        assert model(**batch, labels=labels).loss.item() == pytest.approx(expected, rel=1e-3)
    return "right"


def encoded_outcome(model, encoder):
    sequences = draw(SHORT + LONG)
    base = model.get_encoder() if model.config.is_encoder_decoder else model.base_model
    try:
        hidden = encoder(as_folded_tensor(sequences, full_names=("doc", "token")), "doc")
    except (ValueError, RuntimeError):
        return "refused"
    rows = [torch.tensor([[3, *ids, 2]]) for ids in sequences]
    alone = [
        base(input_ids=x, attention_mask=torch.ones_like(x))["last_hidden_state"] for x in rows
    ]
    assert_equal_rows(hidden.unbind("doc"), [states[0, 1:-1] for states in alone])
    return "right"


def made_or_none(make):
    try:
        return make()
    except (ValueError, RuntimeError):
        return None


@torch.no_grad()
def test_a_model_is_right_or_refused(name, head, record_property):
    model = tiny.build(name, HEADS[head][0])
    if model is None:
        assert (name, head) not in SAMPLE
        pytest.skip("the tiny sizes give no model of this type that runs on ids alone")

    def encoder_after_its_probe():
        encoder = TextEncoder(model, tiny.tokenizer())
        encoder(as_folded_tensor([[9] * 5]), 0)
        return encoder

    packs = [made_or_none(lambda n=n: Pack("input_ids", model, size=n)) for n in (None, 16)]
    encoder = made_or_none(encoder_after_its_probe)
    tiny.pretend_to_train(model)
    outcomes = [
        packed_outcome(model, packs[0], n) if packs[0] else "refused" for n in (SHORT, LONG)
    ]
    if packs[1]:
        assert packed_outcome(model, packs[1], SHORT) in ("right", outcomes[0])
    outcomes.append(encoded_outcome(model, encoder) if encoder else "refused")
    record_property("outcome", "Pack: short {}, long {}; TextEncoder: {}".format(*outcomes))
    assert tuple(outcomes) == SAMPLE.get((name, head), tuple(outcomes))
