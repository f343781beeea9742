from itertools import islice

import datasets
import numpy as np
import pytest
from torch.utils.data import DataLoader

from foldedtensor import ArrowDataset, Field, TokenBudgetStream, fold_collate

ROWS = [{"ids": [[n] * (n % 4)] * (n % 7), "n": n} for n in range(60)]
collate = fold_collate({"ids": Field(("doc", "word", "piece"), ("doc", "piece")), "n": ("doc",)})


def streamed():
    return datasets.Dataset.from_list(ROWS).to_iterable_dataset(num_shards=4)


SOURCES = {
    "list": lambda: ROWS,
    "arrays": lambda: [row | {"ids": list(map(np.array, row["ids"]))} for row in ROWS],
    "rows": streamed,
    "arrow": lambda: ArrowDataset(streamed()),
}


def numbers(stream, **options):
    loader = DataLoader(stream, batch_size=None, collate_fn=collate, **options)
    return [batch["n"].tolist() for batch in loader]


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("source", SOURCES)
def test_each_sample_comes_once_within_the_budget(source, packed):
    options = {"max_tokens": 40, "buffer_size": 25, "packed": packed}
    stream = TokenBudgetStream(SOURCES[source](), "ids", **options)
    batches = numbers(stream)
    assert sorted(n for batch in batches for n in batch) == list(range(60))
    for batch in batches:
        lengths = [n % 4 * (n % 7) for n in batch]
        assert (sum(lengths) if packed else len(batch) * max(lengths)) <= 40
    by_function = TokenBudgetStream(ROWS, lambda row: sum(map(len, row["ids"])), **options)
    assert numbers(by_function) == batches != numbers(stream)
    stream.set_epoch(0)
    assert numbers(stream) == batches


def test_workers():
    batches = numbers(TokenBudgetStream(SOURCES["arrow"](), "ids", 40), num_workers=2)
    assert sorted(n for batch in batches for n in batch) == list(range(60))
    with pytest.raises(ValueError, match="each worker would read all"):
        numbers(TokenBudgetStream(ROWS, "ids", 40), num_workers=2)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["list", "rows", "arrow"])
def test_it_resumes_after_any_batch(source):
    def fresh(max_tokens=40):
        return TokenBudgetStream(SOURCES[source](), "ids", max_tokens, buffer_size=25)

    stream, expected = fresh(), numbers(fresh())
    for done, state in enumerate([stream.state_dict() for _ in stream], 1):
        resumed = fresh()
        resumed.load_state_dict(state)
        assert numbers(resumed) == expected[done:]
        assert sorted(n for batch in numbers(resumed) for n in batch) == list(range(60))
    with pytest.raises(ValueError, match="'max_tokens': 40"):
        fresh(50).load_state_dict(state)


def test_a_sample_that_is_too_long_is_named():
    with pytest.raises(ValueError, match="sample 27 has a length of 18"):
        numbers(TokenBudgetStream(ROWS, "ids", 17, buffer_size=10))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["rows", "arrow"])
@pytest.mark.parametrize("done", [0, 2, 12])
def test_it_resumes_in_a_later_epoch(source, done):
    def fresh(epoch=None):
        stream = TokenBudgetStream(SOURCES[source](), "ids", 40, buffer_size=25)
        if epoch:
            stream.set_epoch(epoch)
        return stream

    stream, expected = fresh(2), numbers(fresh(2))
    if done:
        list(islice(stream, done))
    resumed, later = fresh(), fresh()
    for other in (resumed, later):
        other.load_state_dict(stream.state_dict())
    later.set_epoch(3)
    assert numbers(resumed) == expected[done:] and numbers(later) == numbers(fresh(3))
