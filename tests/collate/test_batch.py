import gc
import weakref

import pytest
import torch

from foldedtensor import Batch, Pool, PoolSpans, Refold, Spans, fold_collate

FIELDS = {
    "x": ("doc", "word", "piece"),
    "tags": ("doc", "word"),
    "spans": Spans(("doc", "span"), over="word"),
    "text": ("doc",),
}
SAMPLES = [
    {"x": [[1.0, 3.0], [5.0]], "tags": [0, 1], "spans": [(0, 2)], "text": "a b"},
    {"x": [[7.0]], "tags": [2], "spans": [], "text": "c"},
]


@pytest.fixture
def batch():
    return fold_collate(FIELDS)(SAMPLES)


def shapes(batch):
    return [tuple(x.shape) for x in batch.values() if torch.is_tensor(x)]


def test_to_moves_everything_and_casts_only_floats(batch):
    moved = type(batch)(dict(batch)).to("meta", torch.half, non_blocking=True)
    assert type(moved) is Batch and moved["text"] == ["a b", "c"]
    assert (moved["x"].dtype, moved["tags"].dtype) == (torch.half, torch.int64)
    assert moved["tags"].is_meta and moved["tags"].lengths is batch["tags"].lengths
    assert not batch["x"].is_meta


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="pinning needs an accelerator")
def test_pin_memory(batch):
    loader = torch.utils.data.DataLoader(
        SAMPLES, 2, collate_fn=fold_collate(FIELDS), pin_memory=True
    )
    (pinned,) = loader
    assert type(pinned) is Batch and pinned["x"].is_pinned()
    assert pinned["x"].lengths == batch["x"].lengths


def test_refold_takes_the_fields_that_have_the_last_dim(batch):
    assert shapes(batch.refold("word")) == [(3, 2), (3,), (2, 1, 2)]
    assert shapes(batch.refold("doc", "piece")) == [(2, 3), (2, 2), (2, 1, 2)]
    assert shapes(batch.refold("word", fields=["tags"])) == [(2, 2, 2), (3,), (2, 1, 2)]
    assert shapes(batch.refold(pad_to={"word": 5})) == [(2, 5, 2), (2, 5), (2, 1, 2)]
    with pytest.raises(ValueError, match="no field of the batch has a dim 'nope'"):
        batch.refold("nope")
    with pytest.raises(ValueError, match="no field of the batch has a dim 'nope'"):
        batch.refold(pad_to={"nope": 8})


def test_transforms_run_in_the_collator_or_by_hand(batch):
    transforms = [
        PoolSpans("x", "spans", "word", "sum", into="totals"),
        Pool("x", "word"),
        Refold("word", fields="x"),
        lambda batch: {**batch, "count": len(batch["x"])},
    ]
    by_hand = batch
    for transform in transforms:
        by_hand = transform(by_hand)
    for result in (by_hand, fold_collate(FIELDS, transforms=transforms)(SAMPLES)):
        assert result["totals"].to_nested_lists() == [[9], []]
        assert (result["x"].tolist(), result["count"]) == ([2, 5, 7], 3)
    assert list(batch) == list(FIELDS) and batch["x"].shape == (2, 2, 2)


def test_wrong_transforms(batch):
    with pytest.raises(ValueError, match="mode must be"):
        Pool("x", "word", "median")
    with pytest.raises(KeyError, match="no field 'y'"):
        Pool("y", "word")(batch)
    with pytest.raises(TypeError, match="returned NoneType"):
        fold_collate(FIELDS, transforms=[lambda batch: None])(SAMPLES)


def test_a_moved_batch_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        moved = weakref.ref(Batch(x=torch.ones(3)).to("meta")["x"])
        assert moved() is None
    finally:
        gc.enable()
