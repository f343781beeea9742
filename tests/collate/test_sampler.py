from collections import Counter

import datasets
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor.collate import TokenBudgetSampler

from .. import reference as ref


@given(
    st.lists(st.integers(0, 12), max_size=40), st.integers(12, 50), st.integers(1, 4), st.booleans()
)
def test_ranks_share_every_sample_within_the_budget(lengths, budget, replicas, shuffle):
    samplers = [
        TokenBudgetSampler(lengths, budget, shuffle=shuffle, num_replicas=replicas, rank=rank)
        for rank in range(replicas)
    ]
    epochs = [list(sampler) for sampler in samplers]
    assert {len(x) for x in epochs + samplers} == {len(samplers[0])}
    batches = [batch for epoch in epochs for batch in epoch]
    assert all(
        0 < len(batch) * max(1, *[lengths[at] for at in batch]) <= budget for batch in batches
    )
    seen = Counter(at for batch in batches for at in batch)
    assert sorted(seen) == list(range(len(lengths)))
    repeated = seen.total() - len(lengths)
    assert repeated == max(len(batches) - len(lengths), 0) < replicas


def test_batches_are_full_and_of_similar_length():
    lengths = [10, 1] * 20
    batches = sorted([lengths[at] for at in batch] for batch in TokenBudgetSampler(lengths, 20))
    assert batches == [[1] * 20] + [[10, 10]] * 10


def test_the_seed_and_the_epoch_fix_the_order():
    def batches(seed, epoch):
        sampler = TokenBudgetSampler([3, 4] * 30, 12, seed=seed)
        sampler.set_epoch(epoch)
        return list(sampler)

    assert batches(0, 1) == batches(0, 1)
    assert sorted(batches(0, 0)) != sorted(batches(0, 1)) != sorted(batches(1, 0))


@given(ref.cases(least_depth=2), st.sampled_from([pa.list_, pa.large_list]))
def test_lengths_from_arrow(case, wrap):
    kind = pa.int8()
    for _ in range(case.depth - 1):
        kind = wrap(kind)
    array = pa.array([None, *case.nested, None], kind)
    expected = [len(ref.items(row, case.depth - 2)) for row in case.nested] + [0]
    column = pa.chunked_array([array[1:2], array[2:]])
    assert TokenBudgetSampler(column, 99).lengths.tolist() == expected


def test_lengths_from_a_dataset():
    rows = {"text": [["a"] * n for n in range(9)], "n": list(range(9))}
    dataset = datasets.Dataset.from_dict(rows).shuffle(seed=0).select(range(5))
    for shown in (dataset, dataset.with_format("torch")):
        for column in rows:
            assert TokenBudgetSampler(shown[column], 9).lengths.tolist() == list(dataset["n"])
    vectors = pa.array([[[1, 2]] * 3], pa.list_(pa.list_(pa.int8(), 2)))
    assert TokenBudgetSampler(vectors, 9).lengths.tolist() == [3]


@pytest.mark.parametrize(
    ("lengths", "options", "message"),
    [
        ([1, 9, 3], {}, "sample 1 has a length of 9, which is above max_tokens=8"),
        ([1, -1], {}, "sample 1 has a length of -1"),
        ([1.5], {}, "must hold 64-bit integers"),
        ([[1, 2]], {}, "one integer per sample"),
        (pa.array([1, None]), {}, "holds nulls"),
        (pa.array(["a"]), {}, "holds string"),
        (pa.table({"n": [1]}), {}, "one column"),
        ([1], {"num_replicas": 2}, "pass rank="),
        ([1], {"num_replicas": 2, "rank": 2}, "rank must be"),
    ],
)
def test_wrong_input(lengths, options, message):
    with pytest.raises(ValueError, match=message):
        list(TokenBudgetSampler(lengths, 8, **options))


def test_the_leaves_inside_dicts_count():
    orders = [{"day": 1, "items": [1] * 5}, {"day": 2, "items": [1] * 2}]
    rows = [{"orders": orders}, {"orders": [{"day": 1, "items": []}] * 3}, {"orders": []}]
    column = datasets.Dataset.from_list(rows)["orders"]
    assert TokenBudgetSampler(column, 10).lengths.tolist() == [7, 3, 0]
