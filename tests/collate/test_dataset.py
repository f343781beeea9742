import json
import pickle
import subprocess
import sys

import datasets
import pyarrow as pa
import pytest
import torch
from datasets import Array2D, ClassLabel, Json, LargeList, List, Sequence, Value
from datasets.distributed import split_dataset_by_node
from torch.utils.data import ConcatDataset, DataLoader, Subset

from foldedtensor import Field, SortByLength, Spans, fold_collate
from foldedtensor import as_folded_tensor as F
from foldedtensor.collate import ArrowDataset, fold_map

from .test_arrow import described

FEATURES = datasets.Features(
    n=Value("int32"),
    label=ClassLabel(names=["a", "b"]),
    ids=List(List(Value("uint16"))),
    large=LargeList(Value("float64")),
    pair=List(Value("bool"), length=2),
    image=Array2D((2, 2), "float32"),
    frames=Array2D((None, 2), "int8"),
    ents=List({"begin": Value("int64"), "end": Value("int64"), "text": Value("string")}),
    answers=Sequence({"begin": Value("int32"), "end": Value("int32")}),
    text=Value("string"),
    extra=Json(),
)
ROWS = [
    {
        "n": n,
        "label": n % 2,
        "ids": [[n], [], [1, 2]][: 1 + n % 3],
        "large": [n / 3] * (1 + n % 2),
        "pair": [True, n % 2 == 0],
        "image": [[n, 0.5], [1, 2]],
        "frames": [[n, 1]] * (1 + n % 3),
        "ents": [{"begin": 0, "end": 1, "text": str(n)}] * (1 + n % 2),
        "answers": {"begin": [0] * (1 + n % 2), "end": [1] * (1 + n % 2)},
        "text": f"row {n}",
        "extra": {"sizes": [n, n]},
    }
    for n in range(14)
]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset")
    datasets.Dataset.from_list(ROWS, FEATURES).save_to_disk(path, num_shards=4)
    return datasets.load_from_disk(path)


def epoch(dataset, collate=None, **options):
    generator = torch.Generator().manual_seed(0)
    loader = DataLoader(
        dataset, 4, collate_fn=collate or fold_collate(), generator=generator, **options
    )
    return [{key: described(x) for key, x in batch.items()} for batch in loader]


CHANGES = {
    "none": lambda d: d,
    "shuffle": lambda d: d.shuffle(seed=1),
    "select": lambda d: d.select([9, 2, 2, 13]),
    "slice": lambda d: d.select(range(3, 11)),
    "filter": lambda d: d.shuffle(seed=1).filter(lambda n: n % 3, input_columns="n"),
    "nothing": lambda d: d.filter(lambda row: False),
    "concatenate": lambda d: datasets.concatenate_datasets([d.shuffle(seed=2), d.select([1, 2])]),
    "side by side": lambda d: datasets.concatenate_datasets(
        [d.select_columns("ids"), datasets.Dataset.from_dict({"m": list(range(14))})], axis=1
    ),
    "select_columns": lambda d: d.select_columns(["text", "ids"]),
    "flatten": lambda d: d.flatten(),
    "format": lambda d: d.with_format(None, columns=["n", "ids"]),
    "transform": lambda d: d.with_transform(lambda rows: {"m": [n + 1 for n in rows["n"]]}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_epoch_equals_that_of_the_python_rows(stored, change):
    dataset = CHANGES[change](stored)
    shuffle = len(dataset) > 0
    assert epoch(ArrowDataset(dataset), shuffle=shuffle) == epoch(dataset, shuffle=shuffle)


def test_declared_fields(stored):
    collate = fold_collate(
        {
            "ids": Field(("doc", "word", "piece"), ("doc", "piece")),
            "frames": ("doc", "frame"),
            "ents": Spans(("doc", "ent"), "word"),
            "ents.text": ("doc", "ent"),
            "answers": Spans(("doc", "answer"), "word"),
            "extra.sizes": ("doc",),
            "absent": Field(("doc",), missing=3, optional=True),
        },
        truncate={"word": slice(2)},
    )
    assert epoch(ArrowDataset(stored), collate) == epoch(stored, collate)


def test_a_transform_that_is_set_later_runs(stored):
    dataset = stored.select_columns("n")
    wrapped = ArrowDataset(dataset)
    dataset.set_transform(lambda rows: {"n": [-n for n in rows["n"]]})
    assert wrapped[3] == {"n": -3}


def test_it_is_an_ordinary_dataset(stored):
    wrapped = ArrowDataset(stored.shuffle(seed=0))
    assert list(wrapped) == list(wrapped.source) and wrapped[-1] == wrapped.source[-1]
    for combine in (lambda d: Subset(d, [3, 1]), lambda d: ConcatDataset([d, stored, d])):
        assert epoch(combine(wrapped)) == epoch(combine(wrapped.source))
    assert list(wrapped[1:3]) == list(wrapped[torch.tensor([1, 2])]) == list(wrapped)[1:3]
    with pytest.raises(IndexError, match="no row 14 among 14"):
        wrapped[14]
    with pytest.raises(TypeError, match="not a DatasetDict"):
        ArrowDataset(datasets.DatasetDict(train=stored))


def test_columns(stored):
    dataset = stored.shuffle(seed=0)
    for column in (dataset["ids"], dataset["image"], dataset["answers"]["end"]):
        assert described(F(column)) == described(F(list(column)))
    negated = dataset.with_transform(lambda rows: {"n": [-n for n in rows["n"]]})
    assert F(negated["n"]).tolist() == [-n for n in dataset["n"]]


@pytest.mark.slow
def test_nothing_is_copied_to_open_or_to_spawn(tmp_path):
    datasets.Dataset.from_dict({"ids": [[n] * 999 for n in range(200)]}).save_to_disk(tmp_path)
    dataset = datasets.load_from_disk(tmp_path).shuffle(seed=0)
    before = pa.total_allocated_bytes()
    wrapped = ArrowDataset(dataset)
    assert pa.total_allocated_bytes() - before < 10_000 > len(pickle.dumps(wrapped))
    assert epoch(wrapped, num_workers=1, multiprocessing_context="spawn") == epoch(dataset)


STREAMS = {
    "plain": lambda s: s,
    "shuffle": lambda s: s.shuffle(seed=0, buffer_size=5),
    "map": lambda s: s.map(lambda row: {"m": row["n"] + 1}),
    "filter": lambda s: s.filter(lambda row: row["n"] % 3),
    "rank": lambda s: split_dataset_by_node(s, 1, 3),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("change", STREAMS)
def test_a_stream_equals_its_python_rows(stored, change, workers):
    stream = STREAMS[change](stored.remove_columns("extra").to_iterable_dataset(num_shards=4))
    wrapped = ArrowDataset(stream)
    wrapped.set_epoch(3)
    assert isinstance(next(iter(wrapped)), dict if change == "map" else pa.Table)
    assert epoch(wrapped, num_workers=workers) == epoch(stream, num_workers=workers) != []


def test_a_stream_is_decoded(stored):
    assert epoch(ArrowDataset(stored.to_iterable_dataset())) == epoch(stored)


WORDS = fold_collate({"ids": ("doc", "word", "piece")})


def sums(batch):
    return {"sums": batch["ids"].pool("word", "sum"), "n": batch["ids"].pool("doc", "sum") * 1.0}


@pytest.mark.parametrize("options", [{}, {"batch_size": 3}, {"num_proc": 2, "batch_size": 3}])
def test_fold_map_keeps_the_other_columns(stored, options):
    dataset = stored.shuffle(seed=0)
    mapped = fold_map(dataset, sums, WORDS, remove_columns="text", **options)
    assert mapped.features["label"] == FEATURES["label"] and mapped.format["type"] is None
    for row, found in zip(dataset, mapped, strict=True):
        del row["text"]
        totals = [sum(word) for word in row["ids"]]
        assert found == {**row, "sums": totals, "n": sum(totals)}


@pytest.mark.parametrize("num_proc", [None, 2])
def test_fold_map_after_an_empty_first_batch(num_proc):
    rows = {"x": [[], [], [[1.5, 2.0]], [[3.0, 4.0], [5.0, 6.0]]]}

    def function(batch):
        x = batch["x"]
        return {"same": x, "wide": x.with_data(torch.ones(*x.shape[:2], 3))}

    collate, dataset = fold_collate({"x": ("doc", "word")}), datasets.Dataset.from_dict(rows)
    mapped = fold_map(dataset, function, collate, batch_size=2, num_proc=num_proc)
    assert mapped["same"] == rows["x"] and mapped[2]["wide"] == [[1, 1, 1]]


def test_fold_map_on_formats_splits_and_streams(stored):
    def names(batch, indices):
        return {"keys": [list(batch)] * len(indices), "at": torch.tensor(indices)}

    shown = stored.with_format("numpy", columns=["n"])
    mapped = fold_map(datasets.DatasetDict(a=shown), names, fold_collate(), with_indices=True)["a"]
    assert (list(mapped[5]), mapped[5]["keys"], mapped[5]["at"]) == (["n", "keys", "at"], ["n"], 5)
    assert mapped.format["type"] == "numpy" and "text" in mapped.column_names
    stream = stored.select_columns("ids").to_iterable_dataset()
    assert list(fold_map(stream, sums, WORDS))[2] == {
        "ids": ROWS[2]["ids"],
        "sums": [2, 0, 3],
        "n": 5,
    }


def test_fold_map_refuses_what_would_misplace_rows(stored):
    with pytest.raises(ValueError, match="transform"):
        fold_map(stored.with_transform(dict), sums, WORDS)
    with pytest.raises(ValueError, match="has 22 rows, but the batch has 14"):
        fold_map(stored, lambda batch: {"x": batch["ids"].refold("piece").as_tensor()}, WORDS)
    sorting = fold_collate({"large": ("doc", "item")}, transforms=[SortByLength("large")])
    with pytest.raises(ValueError, match="sorts"):
        fold_map(stored, sums, sorting)


@pytest.mark.slow
def test_fold_map_finds_its_cache_in_another_process(tmp_path):
    datasets.Dataset.from_dict({"ids": [[1, 2], [3]]}).save_to_disk(tmp_path)
    script = f"""
import datasets, json
from foldedtensor import Field, fold_collate
from foldedtensor.collate import fold_map

def function(batch):
    print("computed")
    return {{"sums": batch["ids"].pool("d", "sum")}}

collate = fold_collate({{"ids": Field(("d", "w"), dtype="int32")}}, truncate={{"w": slice(9)}})
dataset = datasets.load_from_disk({str(tmp_path)!r})
for _ in range(2):
    print(json.dumps(list(fold_map(dataset, function, collate)["sums"])))
"""
    runs = [subprocess.check_output([sys.executable, "-c", script], text=True) for _ in range(2)]
    result = json.dumps([3, 3]) + "\n"
    assert runs == ["computed\n" + result * 2, result * 2]
