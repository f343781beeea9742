import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModel, AutoModelForCausalLM, Trainer, TrainingArguments

from foldedtensor import fold_collate
from foldedtensor.collate import ArrowDataset, Pack

from . import tagger

SEQUENCES = [[5, 6, 7, 8, 9], [10], [11, 12, 13], [14, 5]]
SAMPLES = [{"input_ids": ids} for ids in SEQUENCES]
TINY = {
    "vocab_size": 20,
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "initializer_range": 0.5,
}


def causal_model(name, attention="sdpa"):
    torch.manual_seed(0)
    if name == "distilgpt2":
        load, source = AutoModelForCausalLM.from_pretrained, "distilbert/distilgpt2"
    else:
        load = AutoModelForCausalLM.from_config
        bert = transformers.BertConfig(**TINY, is_decoder=True)
        source = bert if name == "bert" else transformers.LlamaConfig(**TINY)
    return load(source, attn_implementation=attention).eval()


def alone(model, output):
    return [getattr(model(torch.tensor([ids])), output)[0] for ids in SEQUENCES]


def packed(model, **options):
    return fold_collate(transforms=[Pack("input_ids", model, **options)])(SAMPLES)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["distilgpt2", "llama", "bert"])
@pytest.mark.parametrize("options", [{}, {"size": 6}])
def test_packed_logits_and_loss_equal_those_of_each_sequence(name, attention, options):
    model = causal_model(name, attention)
    batch = packed(model, **options)
    output, expected = model(**batch), alone(model, "logits")
    torch.testing.assert_close(
        output.logits[batch["input_ids"].mask], torch.cat(expected), rtol=1e-4, atol=1e-3
    )
    targets = torch.tensor([token for ids in SEQUENCES for token in ids[1:]])
    loss = torch.nn.functional.cross_entropy(torch.cat([x[:-1] for x in expected]), targets)
    torch.testing.assert_close(output.loss, loss, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("name", ["bert", "modernbert", "roberta"])
def test_a_packed_encoder(name, attention):
    config = transformers.AutoConfig.for_model(name, **TINY, pad_token_id=0)
    model = AutoModel.from_config(config, attn_implementation=attention)
    batch = packed(model)
    hidden = batch["input_ids"].with_data(model.eval()(**batch).last_hidden_state)
    expected = torch.stack([x.mean(0) for x in alone(model, "last_hidden_state")])
    torch.testing.assert_close(hidden.pool("sample").as_tensor()[0], expected, rtol=1e-4, atol=1e-4)


def test_left_padding_for_generate():
    model, options = causal_model("distilgpt2"), {"max_new_tokens": 5, "pad_token_id": 50256}
    ids = fold_collate(padding_side="left")(SAMPLES)["input_ids"]
    together = model.generate(ids, attention_mask=ids.mask, **options)
    each = [model.generate(torch.tensor([ids]), **options)[0, -5:].tolist() for ids in SEQUENCES]
    assert together[:, -5:].tolist() == each


def trainer(path, dataset, model=None, collate=tagger.collate, **options):
    arguments = TrainingArguments(
        path,
        use_cpu=True,
        per_device_train_batch_size=4,
        per_device_eval_batch_size=4,
        max_steps=3,
        optim="sgd",
        learning_rate=0.1,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        train_sampling_strategy="sequential",
        save_strategy="no",
        disable_tqdm=True,
        **options,
    )
    return Trainer(model or tagger.Tagger(), arguments, collate, dataset, dataset)


SOURCES = {
    "rows": (tagger.dataset, {}),
    "arrow": (lambda: ArrowDataset(tagger.dataset()), {}),
    "workers": (lambda: ArrowDataset(tagger.dataset()), {"dataloader_num_workers": 2}),
    "stream": (
        lambda: ArrowDataset(tagger.dataset().to_iterable_dataset()),
        {"accelerator_config": {"dispatch_batches": False}},
    ),
}


@pytest.mark.parametrize("source", SOURCES)
def test_trainer_keeps_flat_fields_whole(tmp_path, source):
    make, options = SOURCES[source]
    ours = trainer(tmp_path, make(), **options)
    ours.train()
    model = tagger.trained_by_hand(tagger.in_fours(), lr=0.1)
    torch.testing.assert_close(ours.model.state_dict(), model.state_dict())

    ours.compute_metrics = lambda output: {"words": len(output.predictions)}
    assert ours.evaluate()["eval_words"] == len(tagger.LABELS)
    output = ours.predict(make())
    assert output.label_ids.tolist() == tagger.LABELS
    logits = model(**tagger.collate(tagger.ROWS))["logits"]
    np.testing.assert_allclose(output.predictions, logits.tolist(), atol=1e-5)


@pytest.mark.parametrize("objects", [False, True])
@pytest.mark.parametrize("collate", [tagger.collate, lambda rows: {**tagger.collate(rows)}])
def test_a_short_last_batch_weighs_less_in_the_loss(tmp_path, collate, objects):
    ours = trainer(tmp_path, tagger.ROWS[:5], collate=collate, eval_use_gather_object=objects)
    losses = [
        ours.model(**collate(rows))["loss"].item() for rows in (tagger.ROWS[:4], tagger.ROWS[4:5])
    ]
    assert ours.evaluate()["eval_loss"] == pytest.approx((4 * losses[0] + losses[1]) / 5)


@pytest.mark.parametrize("split", [False, True])
def test_trainer_refuses_to_dispatch_a_stream(tmp_path, split):
    stream = ArrowDataset(tagger.dataset().to_iterable_dataset())
    with pytest.raises(ValueError, match="dispatch_batches=False"):
        trainer(tmp_path, stream, accelerator_config={"split_batches": split}).train()


def test_trainer_on_packed_sequences(tmp_path):
    model = causal_model("llama")
    ours = trainer(tmp_path, SAMPLES, model, fold_collate(transforms=[Pack("input_ids", model)]))
    before = ours.evaluate()["eval_loss"]
    assert before == pytest.approx(model(**packed(model)).loss.item(), rel=1e-5)
    ours.train()
    assert ours.evaluate()["eval_loss"] < before
