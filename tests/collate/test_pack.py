import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import Field, fold_collate
from foldedtensor.collate import Pack

from .. import reference as ref

INF = torch.inf


def packed(samples, fields=None, **options):
    return fold_collate(fields, transforms=[Pack("ids", None, **options)])(samples)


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


def test_labels_are_never_cut_to_integers():
    batch = packed([{"ids": [7, 8], "labels": [0.5, 1.75]}])
    assert batch["labels"].tolist() == [[0.5, 1.75]]


@pytest.mark.parametrize(
    "form", [list, pa.Table.from_pylist, lambda rows: pa.Table.from_pylist(rows).to_pydict()]
)
def test_no_labels_are_made_over_those_of_the_data(form):
    with pytest.raises(ValueError, match="add 'labels' to the fields"):
        packed(form([{"ids": [7, 8], "labels": [-100, 8]}]), {"ids": ("doc", "token")})


def test_given_positions_must_restart():
    def samples(last):
        return [{"ids": [7, 8], "position_ids": [0, 1]}, {"ids": [9], "position_ids": [last]}]

    assert packed(samples(0))["position_ids"].tolist() == [[0, 1, 0]]
    assert packed(samples(2), mask=True)["position_ids"].tolist() == [[0, 1, 2]]
    with pytest.raises(ValueError, match="must count from 0 in each sequence"):
        packed(samples(2))


def test_padding_to_a_multiple_is_a_sequence_of_its_own():
    collate = fold_collate(
        pad_to_multiple_of=8, padding_side="left", transforms=[Pack("ids", None)]
    )
    batch = collate([{"ids": [7, 8, 9]}, {"ids": [6]}])
    assert batch["input_ids"].tolist() == [[7, 8, 9, 6, 0, 0, 0, 0]]
    assert batch["position_ids"].tolist() == [[0, 1, 2, 0, 0, 1, 2, 0]]
    assert batch["labels"].tolist() == [[-100, 8, 9] + [-100] * 5]
    assert batch["cu_seq_lens_q"].tolist() == [0, 3, 4, 7, 8]
    refolded = batch["labels"].refold("sample", "ids", pad_to_multiple_of=1)
    assert refolded.tolist() == [[-100, 8, 9], [-100] * 3]


@given(
    st.lists(st.lists(st.integers(1, 9), max_size=6), min_size=1, max_size=8), st.integers(6, 12)
)
def test_rows_of_a_fixed_size(sequences, size):
    batch = packed(
        [{"ids": ids} for ids in sequences], {"ids": ("doc", "token")}, size=size, mask=True
    )
    rows = [[]]
    for ids in sequences:
        rows += [[]] * (sum(map(len, rows[-1])) + len(ids) > size)
        rows[-1] = [*rows[-1], ids]
    assert batch["input_ids"].to_nested_lists() == rows
    labels = [[[-100, *ids[1:]][: len(ids)] for ids in row] for row in rows]
    assert batch["labels"].tolist() == ref.padded(labels, (0, 2), -100, shape=(len(rows), size))
    for row, mask, positions in zip(
        rows, batch["attention_mask"], batch["position_ids"], strict=True
    ):
        places = [place for ids in row for place in range(len(ids))]
        assert positions[: len(places)].tolist() == places and (mask[0].diagonal() == 0).all()
        for at, place in enumerate(places):
            assert (mask[0, at] == 0).nonzero().flatten().tolist() == list(
                range(at - place, at + 1)
            )


def test_a_sample_must_fit_a_row():
    with pytest.raises(ValueError, match="sample 1 has 3 tokens"):
        packed([{"ids": [1]}, {"ids": [1, 2, 3]}], size=2)


def test_every_field_with_one_value_per_token_is_packed():
    samples = [
        {"ids": [7, 8], "weights": [0.5, 1], "chars": [[1], [2, 3]], "codes": [1]},
        {"ids": [9], "weights": [2], "chars": [[4]], "codes": [2, 3]},
    ]
    batch = fold_collate()(samples)
    batch["plain"] = batch["ids"].as_tensor() + 10
    batch = Pack("ids", None)(batch)
    assert batch["weights"].tolist() == [[0.5, 1, 2]] and batch["plain"].tolist() == [[17, 18, 19]]
    assert batch["chars"].tolist() == [[[1, 0], [2, 3], [4, 0]]]
    assert batch["codes"].tolist() == [[1, 0], [2, 3]]

    fields = {"ids": ("doc", "word", "token"), "weights": ("doc", "token")}
    batch = packed([{"ids": [[7], [8]], "weights": [1, 2]}, {"ids": [[9]], "weights": [3]}], fields)
    assert batch["weights"].tolist() == [[1, 2, 3]]
