import subprocess
import sys

import datasets
import pytest
from torch.utils.data import DataLoader

from foldedtensor import Batch, Field, PoolSpans, Spans, fold_collate

pytestmark = pytest.mark.slow

SAMPLES = [
    {
        "ids": [[[i, 1], []], [], [[2]]][: i % 4],
        "spans": [{"begin": 0, "end": 2, "label": i}] if i % 4 else [],
    }
    for i in range(10)
]
FIELDS = {
    "ids": Field(("doc", "sent", "word", "piece"), data_dims=("sent", "piece")),
    "spans": Spans(("doc", "span"), over="word"),
    "spans.label": ("doc", "span"),
}


@pytest.mark.parametrize(("workers", "start"), [(0, None), (2, "fork"), (2, "spawn")])
@pytest.mark.parametrize("source", [list, datasets.Dataset.from_list])
def test_an_epoch(source, workers, start):
    collate = fold_collate(FIELDS, transforms=[PoolSpans("ids", "spans", "word", "sum", "sums")])
    loader = DataLoader(
        source(SAMPLES), 3, collate_fn=collate, num_workers=workers, multiprocessing_context=start
    )
    batches = list(loader)
    assert all(type(batch) is Batch for batch in batches)

    def joined(field):
        return [doc for batch in batches for doc in field(batch).to_nested_lists()]

    assert joined(lambda batch: batch["ids"]) == [sample["ids"] for sample in SAMPLES]
    labels = [[span["label"] for span in sample["spans"]] for sample in SAMPLES]
    assert joined(lambda batch: batch["sums"] - 1) == labels
    assert joined(lambda b: b["ids"].pool_spans(b["spans"], over="word", mode="first")) == labels


def test_an_error_in_a_worker_names_its_path():
    samples = [{"ids": [[[1, None]]], "spans": []}]
    with pytest.raises(ValueError, match=r"ids\[0\]\[0\]\[0\]\[1\] is None"):
        list(DataLoader(samples, collate_fn=fold_collate(FIELDS), num_workers=1))


def test_optional_packages_are_not_imported():
    script = """
import sys, foldedtensor
foldedtensor.fold_collate()([{"x": [1]}])["x"].pool(0)
print(list({"datasets", "pyarrow", "transformers", "torch._dynamo"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
