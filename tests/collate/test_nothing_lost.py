"""No row is lost, repeated or stored beside another's."""

import resource
import subprocess
import sys

import datasets
import pytest
import torch
from torch.utils.data import DataLoader

from foldedtensor import ArrowDataset, Field, fold_collate, fold_map, sort_batch_by_length
from foldedtensor import as_folded_tensor as F

NAMES = ("doc", "word")
ROWS = [[1], [2, 3, 4], [5, 6]]


def mapped(function, truncate=None, **options):
    dataset = datasets.Dataset.from_dict({"ids": ROWS})
    return fold_map(dataset, function, fold_collate({"ids": NAMES}, truncate=truncate), **options)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda ids: ids.as_tensor(), "padding would be stored"),
        (lambda ids: torch.ones(*ids.shape, 4).numpy().tolist(), "padding would be stored"),
        (lambda ids: list(ids.numpy()), "padding would be stored"),
        (lambda ids: ids[:, 1:], "padding would be stored"),
        (lambda ids: sort_batch_by_length(ids)[0].sum("word"), "another order"),
        (lambda ids: ids.flip("doc"), "another order"),
    ],
)
def test_fold_map_refuses_rows_that_do_not_line_up(function, message):
    with pytest.raises(ValueError, match=message):
        mapped(lambda batch: {"new": function(batch["ids"])})


def test_features_may_be_as_many_as_the_longest_sample_has_leaves():
    def features(batch, indices):
        return {"new": torch.tensor(indices)[:, None].expand(-1, 3)}

    assert mapped(features, with_indices=True)["new"][:] == [[0] * 3, [1] * 3, [2] * 3]


def test_fold_map_takes_rows_whose_order_was_restored():
    def sums(batch):
        ordered, _, restore, _ = sort_batch_by_length(batch["ids"])
        return {"new": ordered.sum("word").index_select("doc", restore)}

    assert mapped(sums)["new"][:] == [1, 9, 11]


def test_fold_map_stores_no_cut_column_beside_a_whole_one():
    cut = {"word": slice(-2, None)}
    with pytest.raises(ValueError, match="fewer items"):
        mapped(lambda batch: {"new": batch["ids"].to_nested_lists()}, cut)
    filtered = mapped(lambda b: {"new": b["ids"].filter(b["ids"] > 2)}, {"word": slice(9)})
    assert filtered["new"][:] == [[], [3, 4], [5, 6]]
    with pytest.raises(ValueError, match="fewer items of 'word' than the column 'ids'"):
        mapped(lambda batch: {"new": batch["ids"] * 2}, cut)
    assert mapped(lambda batch: {**batch, "new": batch["ids"] * 2}, cut)[1] == {
        "ids": [3, 4],
        "new": [6, 8],
    }
    assert mapped(lambda batch: {"new": batch["ids"]}, cut, remove_columns="ids")[1] == {
        "new": [3, 4]
    }
    assert mapped(lambda batch: {"new": batch["ids"].sum("word")}, cut)["new"][:] == [1, 7, 11]


@pytest.fixture
def cached(tmp_path):
    datasets.Dataset.from_dict({"x": [[0.1]]}).save_to_disk(tmp_path)
    return datasets.load_from_disk(tmp_path)


def test_the_cache_knows_the_lengths_of_a_tensor(cached):
    def with_sums_of(x):
        return cached.map(lambda row: {"sums": x.pool(0, "sum").tolist()})["sums"][0]

    assert [with_sums_of(F(rows, (1,))) for rows in ([[1, 2], [3]], [[1], [2, 3]])] == [
        [3, 3],
        [1, 5],
    ]


@pytest.mark.slow
@pytest.mark.parametrize("imports", ["datasets, foldedtensor", "foldedtensor, datasets"])
def test_the_order_of_imports_does_not_matter_to_the_cache(imports):
    program = f"""import {imports}
tensors = [foldedtensor.as_folded_tensor(x, (1,)) for x in ([[1, 2], [3]], [[1], [2, 3]])]
print(len(set(map(datasets.fingerprint.Hasher.hash, tensors))))"""
    assert subprocess.check_output([sys.executable, "-c", program]) == b"2\n"


def test_the_cache_knows_the_default_dtype(cached):
    collate = fold_collate()

    def results():
        by_map = cached.map(lambda row: {"y": collate([row])["x"].tolist()[0]})
        return by_map["y"][0], fold_map(cached, lambda batch: {"y": batch["x"]}, collate)["y"][0]

    assert results() == ([torch.tensor(0.1).item()],) * 2
    torch.set_default_dtype(torch.float64)
    try:
        assert results() == ([0.1],) * 2
    finally:
        torch.set_default_dtype(torch.float32)


def without_shared_memory(_):
    """A shared file cannot grow past this limit, as on a full /dev/shm."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))


def test_a_batch_arrives_without_shared_memory():
    rows = [[n] * 100_000 for n in range(3)]
    options = {"num_workers": 1, "worker_init_fn": without_shared_memory, "timeout": 30}
    loader = DataLoader(rows, collate_fn=fold_collate(), **options)
    assert [batch.tolist()[0] for batch in loader] == rows


def test_a_batch_that_cannot_be_sent_is_an_error():
    collate = fold_collate(transforms=[lambda batch: {**batch, "f": lambda: 0}])
    with pytest.raises(RuntimeError, match="could not send its batch"):
        list(DataLoader([{"x": 1}], collate_fn=collate, num_workers=1, timeout=30))


def generate():
    yield from ({"n": n} for n in range(6))


STREAMS = {
    "arrow": lambda: datasets.Dataset.from_list(list(generate())).to_iterable_dataset(),
    "python": lambda: datasets.IterableDataset.from_generator(generate),
    "typed": lambda: datasets.IterableDataset.from_generator(
        generate, datasets.Features({"n": datasets.Value("int64")})
    ),
}


def numbers(stream, **options):
    loader = DataLoader(stream, 2, collate_fn=fold_collate({"n": Field(("row",))}), **options)
    return [n for batch in loader for n in batch["n"].tolist()]


@pytest.mark.parametrize("read_wrapped", [False, True])
@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_resumes_before_or_after_wrapping(kind, read_wrapped):
    source = STREAMS[kind]()
    source.set_epoch(2 * read_wrapped)
    rows = iter(ArrowDataset(source) if read_wrapped else source)
    next(rows), next(rows)
    before, after = STREAMS[kind](), ArrowDataset(STREAMS[kind]())
    for stream in (before, after):
        stream.load_state_dict(source.state_dict())
    assert numbers(ArrowDataset(before)) == numbers(after) == [2, 3, 4, 5]
    assert numbers(after) == list(range(6))


@pytest.mark.slow
def test_a_stream_resumes_in_a_worker_that_gets_it_pickled():
    first, second = ArrowDataset(STREAMS["arrow"]()), ArrowDataset(STREAMS["arrow"]())
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert numbers(second, num_workers=1, multiprocessing_context="forkserver") == [1, 2, 3, 4, 5]


def test_persistent_workers_only_read_the_epoch():
    source = datasets.Dataset.from_dict({"n": range(16)}).to_iterable_dataset(4).shuffle(seed=0)
    stream, orders = ArrowDataset(source), set()
    loader = DataLoader(
        stream, 4, collate_fn=fold_collate(), num_workers=2, persistent_workers=True
    )
    for epoch in range(20):
        stream.set_epoch(epoch)
        order = tuple(n for batch in loader for n in batch["n"].tolist())
        assert sorted(order) == list(range(16)) and source.epoch == epoch
        orders.add(order)
    assert len(orders) > 10


def test_datasets_can_hash_a_function_that_names_any_of_ours():
    # It follows the global names of functions, and never ends if two of them call each other.
    from datasets.fingerprint import Hasher

    import foldedtensor

    hashes = {
        Hasher.hash(eval(f"lambda: {name}", vars(foldedtensor))) for name in foldedtensor.__all__
    }
    assert len(hashes) == len(foldedtensor.__all__)
