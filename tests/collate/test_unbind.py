import pyarrow as pa
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from foldedtensor import Batch, Spans, fold_collate

CODE = st.fixed_dictionaries({"code": st.integers(0, 9), "name": st.text("ab", max_size=2)})
VISIT = st.fixed_dictionaries({"day": st.integers(0, 9), "codes": st.lists(CODE, max_size=2)})
PATIENT = st.fixed_dictionaries(
    {
        "about": st.fixed_dictionaries({"age": st.integers(0, 99)}),
        "visits": st.lists(VISIT, max_size=2),
    }
)
NAMES = ("patient", "visit", "code")
FIELDS = {
    "about.age": NAMES[:1],
    "visits.day": NAMES[:2],
    "visits.codes.code": NAMES,
    "visits.codes.name": NAMES,
}


@settings(max_examples=40)
@given(st.lists(PATIENT, max_size=3), st.sampled_from([None, ("code",)]))
def test_records_come_back_as_they_were(patients, data_dims):
    collate = fold_collate(FIELDS, data_dims=data_dims, padding_side="left")
    assert collate(patients).unbind() == patients
    assert fold_collate()(patients).unbind() == patients
    if patients:
        assert collate(pa.Table.from_pylist(patients)).unbind() == patients


@pytest.mark.parametrize(
    "sample",
    [
        {"about": {"tags": [1, 2], "scores": [3, 4]}},
        {"a": [[{"b": 1}], []], "c": {"d": [{"e": [1, 2]}]}},
        {"a": [{"b": {"c": 1}}]},
    ],
)
def test_undeclared_fields_show_where_their_lists_were(sample):
    assert fold_collate()([sample]).unbind() == [sample]


def test_a_lone_path_gives_each_key_a_list():
    sample = {"visits": [{"codes": [{"code": 1}]}]}
    assert fold_collate({"visits.codes.code": NAMES})([sample]).unbind() == [sample]


def test_a_key_stays_dotted_beside_its_start():
    fields = {"x": ("doc", "w"), "ents": Spans(("doc", "ent"), "w"), "ents.label": ("doc", "ent")}
    batch = fold_collate(fields)([{"x": [5], "ents": [{"begin": 0, "end": 1, "label": "PER"}]}])
    assert batch.unbind() == [{"x": [5], "ents": [[0, 1]], "ents.label": ["PER"]}]
    assert fold_collate(fields)(batch.unbind()).unbind() == batch.unbind()


def test_plain_values_need_one_row_per_sample():
    batch = Batch({"y": torch.ones(2, 1, requires_grad=True), 0: ["a", "b"]})
    assert batch.unbind() == [{"y": [1], 0: "a"}, {"y": [1], 0: "b"}]
    with pytest.raises(ValueError, match="'flat' has 3 rows"):
        Batch({**batch, "flat": torch.ones(3)}).unbind()
    with pytest.raises(ValueError, match="'loss' is a single value"):
        Batch({**batch, "loss": torch.ones(())}).unbind()
