import io
import pickle
from pathlib import Path

import pytest
import torch
from hypothesis import given

from foldedtensor import Batch, Field, FoldedTensor, Spans, fold_collate, stored
from foldedtensor import as_folded_tensor as F

from . import reference as ref


def through_torch(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("copy", [through_torch, through_pickle])
@given(case=ref.cases())
def test_a_tensor_comes_back_whole(copy, case):
    x = case.tensor(torch.bfloat16, pad=-2).refold(pad_to_multiple_of=2).requires_grad_()
    y = copy(x)
    assert type(y) is FoldedTensor and y.requires_grad and y.is_leaf and torch.equal(x, y)
    assert (y.lengths, y.full_names, y.data_dims) == (x.lengths, x.full_names, x.data_dims)
    assert (y.pad_value, y.lengths.padding) == (-2, x.lengths.padding)


def test_no_cache_is_stored():
    x = F([[0] * 300, [1]])
    before = len(pickle.dumps(x.lengths)), len(pickle.dumps(x))
    assert x.mask.sum() == len(x.indexer)
    x.to("meta")
    assert (len(pickle.dumps(x.lengths)), len(pickle.dumps(x))) == before


def sample_batch():
    fields = {
        "ids": Field(("doc", "word", "piece"), data_dims=("doc", "piece")),
        "tags": Field(("doc", "word"), pad_value=-100),
        "spans": Spans(("doc", "span"), over="word"),
        "text": ("doc",),
    }
    return fold_collate(fields, padding_side="left", pad_to_multiple_of=2)(
        [
            {"ids": [[1, 2], [3]], "tags": [0, 1], "spans": [(1, 2)], "text": "a b"},
            {"ids": [[4]], "tags": [2], "spans": [], "text": "c"},
        ]
    )


@pytest.mark.parametrize(
    "load",
    [
        lambda: through_torch(sample_batch()),
        lambda: through_pickle(sample_batch()),
        # Written once from `sample_batch`; every later release must open it.
        lambda: torch.load(Path(__file__).with_name("batch_format_1.pt")),
    ],
)
def test_a_batch_comes_back_whole(load):
    batch = load()
    assert type(batch) is Batch and batch["text"] == ["a b", "c"]
    assert batch["ids"].tolist() == [[0, 1, 2, 3], [0, 0, 0, 4]]
    assert batch["tags"].refold("word").refold("doc", "word").tolist() == [[0, 1], [-100, 2]]
    assert batch["ids"].lengths.structure.up_to(1) is batch["tags"].lengths.structure
    assert batch["ids"].pool_spans(batch["spans"], over="word").to_nested_lists() == [[3], []]
    with pytest.raises(ValueError, match="count the items of 'word'"):
        batch["ids"].pool_spans(batch["spans"], over="piece")


def test_damaged_or_newer_data_is_refused():
    layout = F([[1, 2], [3]]).lengths
    with pytest.raises(ValueError, match="format 2"):
        stored.restore_tensor(2, torch.ones(2, 2), layout, {"pad_value": 0})
    with pytest.raises(ValueError, match="must start with"):
        stored.restore_tensor(1, torch.ones(2, 1), layout, {"pad_value": 0})
    with pytest.raises(ValueError, match="cut short"):
        stored.restore_structure(1, None, b"\x02\x01")
    with pytest.raises(ValueError, match="needs 3"):
        stored.restore_structure(1, layout.structure, b"\x01\x01")
