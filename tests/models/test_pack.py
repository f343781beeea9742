import pickle

import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM, AutoModelForTokenClassification

from foldedtensor import Pack, fold_collate

from . import tiny

SEQUENCES = [[15, 16, 17], [18]]


def packed(model, labels=None, **options):
    columns = {"input_ids": SEQUENCES} | ({"labels": labels} if labels else {})
    return fold_collate(transforms=[Pack("input_ids", model, **options)])(columns)


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_tags_stay_as_they_are(name):
    model = tiny.build(name, AutoModelForTokenClassification)
    assert packed(model, [[1, 0, 0], [1]])["labels"].tolist() == [[1, 0, 0, 1]]
    batch = packed(model, [[1, 0, 0], [1]], size=3)
    assert batch["labels"].tolist() == [[1, 0, 0], [1, -100, -100]]
    logits = [model(torch.tensor([ids])).logits[0] for ids in SEQUENCES]
    loss = torch.nn.functional.cross_entropy(torch.cat(logits), torch.tensor([1, 0, 0, 1]))
    torch.testing.assert_close(model(**batch).loss, loss)


def test_labels_are_made_only_for_a_model_that_shifts_them():
    assert "labels" not in packed(tiny.build("bert", transformers.AutoModelForMaskedLM))
    assert "labels" not in packed(tiny.build("llama"))
    model = tiny.build("llama", AutoModelForCausalLM)
    assert packed(model)["labels"].tolist() == [[-100, 16, 17, -100]]
    with pytest.raises(ValueError, match="'labels' needs one value per token"):
        packed(model, [1, 0])


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_a_classifier_of_sequences_is_refused(name):
    with pytest.raises(ValueError, match=r"one result for each token.*map_sequences"):
        packed(tiny.build(name, transformers.AutoModelForSequenceClassification))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_what_it_learns(dtype):
    model = tiny.build("roberta", dtype=dtype).train()
    model.embeddings.eval()
    modes, state = [module.training for module in model.modules()], torch.get_rng_state()
    pack = Pack("input_ids", model)
    assert (pack.causal, pack.first_position) == (False, 2)
    assert modes == [module.training for module in model.modules()]
    assert torch.equal(state, torch.get_rng_state())
    assert len(pickle.dumps(pack)) < 500 and pickle.loads(pickle.dumps(pack)) == pack
    with pytest.raises(ValueError, match="would mix"):
        Pack("input_ids", tiny.build("mamba", dtype=dtype))


def test_weights_that_start_at_zero_hide_nothing():
    model = tiny.build("mamba")
    gates = [layer.mixer.out_proj.weight.data.zero_() for layer in model.layers]
    with pytest.raises(ValueError, match="would mix"):
        Pack("input_ids", model)
    assert not any(gate.any() for gate in gates)


def test_a_probe_that_cannot_run_is_a_refusal():
    with pytest.raises(ValueError, match=r"could not try.*map_sequences"):
        Pack("input_ids", tiny.build("llama").to("meta"))
    with pytest.raises(ValueError, match="map_sequences"):
        Pack("input_ids", transformers.T5Model(transformers.T5Config(vocab_size=9, num_layers=1)))
    with pytest.raises(TypeError, match="a model of transformers is expected"):
        Pack("input_ids", torch.nn.Linear(1, 1))
    with pytest.raises(ValueError, match="finds causal, mask and first_position itself"):
        Pack("input_ids", tiny.build("llama"), mask=True)


@pytest.mark.parametrize("name", ["bloom", "jamba", "falcon_h1"])
def test_coarse_rounding_hides_no_leak(name):
    model = tiny.build(name, AutoModelForCausalLM)
    with tiny.coarse_products(), pytest.raises(ValueError, match="would mix"):
        Pack("input_ids", model)
    with pytest.raises(ValueError, match="would mix"):
        Pack("input_ids", model.bfloat16())


@pytest.mark.parametrize("name", ["llama", "mixtral"])
def test_coarse_rounding_is_no_leak(name):
    assert Pack("input_ids", tiny.build(name, AutoModelForCausalLM).bfloat16()).shifts_labels


def test_a_wrapped_model_still_shifts_its_labels():
    model = torch.compile(tiny.build("llama", AutoModelForCausalLM), backend="eager")
    with torch.compiler.set_stance("force_eager"):
        assert packed(model, SEQUENCES)["labels"].tolist() == [[-100, 16, 17, -100]]
