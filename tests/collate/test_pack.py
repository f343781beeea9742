import pytest
import torch

from foldedtensor import Field, fold_collate
from foldedtensor.collate import Pack

INF = torch.inf


def packed(samples, fields=None, **options):
    return fold_collate(fields, transforms=[Pack("ids", **options)])(samples)


def listed(batch):
    return {key: x.tolist() if torch.is_tensor(x) else x for key, x in batch.items()}


def test_the_inputs_of_a_causal_model():
    batch = packed([{"ids": [7, 8]}, {"ids": []}, {"ids": [9]}], mask=True)
    assert listed(batch) == {
        "input_ids": [[7, 8, 9]],
        "position_ids": [[0, 1, 0]],
        "labels": [[-100, 8, -100]],
        "attention_mask": [[[[0, -INF, -INF], [0, 0, -INF], [-INF, -INF, 0]]]],
        "cu_seq_lens_q": [0, 2, 2, 3],
        "cu_seq_lens_k": [0, 2, 2, 3],
        "max_length_q": 2,
        "max_length_k": 2,
    }
    assert batch["cu_seq_lens_q"].dtype == torch.int32
    assert batch["input_ids"].refold("sample", "ids").tolist() == [[7, 8], [0, 0], [9, 0]]


def test_labels():
    samples = [{"ids": [7, 8], "labels": [1, 2]}, {"ids": [9], "labels": [3]}]
    assert packed(samples)["labels"].tolist() == [[-100, 2, -100]]
    assert packed(samples, causal=False)["labels"].tolist() == [[1, 2, 3]]
    classes = [{"ids": [7, 8], "labels": 2}, {"ids": [9], "labels": 0}]
    assert packed(classes)["labels"].tolist() == [2, 0]
    assert "labels" not in packed([{"ids": [7]}], causal=False)
    mask = packed([{"ids": [7, 8]}, {"ids": [9]}], causal=False)["attention_mask"]
    assert (mask[0, 0] == 0).tolist() == [[1, 1, 0], [1, 1, 0], [0, 0, 1]]
    with pytest.raises(ValueError, match="'labels' needs one value per token"):
        packed([{"ids": [7, 8], "labels": [1]}])


def test_sequences_are_the_rows_of_the_field():
    names, samples = ("doc", "sent", "token"), [{"ids": [[1, 2], [3]]}, {"ids": [[4]]}]

    def positions(data_dims, **options):
        return packed(samples, {"ids": Field(names, data_dims)}, **options)["position_ids"].tolist()

    assert positions(None) == positions(("token",)) == [[0, 1, 2, 0]]
    assert positions(("sent", "token")) == positions(None, dim="sent") == [[0, 1, 0, 0]]
    assert positions(None, first_position=2) == [[2, 3, 4, 2]]
    with pytest.raises(ValueError, match="innermost dim"):
        positions(None, dim="token")


def test_only_fields_with_the_same_dims_are_packed():
    samples = [{"ids": [7], "weights": [0.5], "codes": [1]}] * 2
    batch = packed(samples, {"ids": ("d", "t"), "weights": ("d", "t"), "codes": ("d", "c")})
    assert (batch["weights"].shape, batch["codes"].shape) == ((1, 2), (2, 1))


def test_a_tokenizers_mask():
    assert "attention_mask" not in packed([{"ids": [7], "attention_mask": [1]}])
    with pytest.raises(ValueError, match="without padding"):
        packed([{"ids": [7, 0], "attention_mask": [1, 0]}])


@pytest.mark.parametrize("samples", [[], [{"ids": []}]])
def test_nothing_to_pack(samples):
    batch = packed(samples, {"ids": ("doc", "token")})
    assert (batch["labels"].shape, batch["max_length_q"]) == ((1, 0), 0)
