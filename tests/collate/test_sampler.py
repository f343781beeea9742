import pickle
from collections import Counter

import datasets
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor.collate import Pack, TokenBudgetSampler, fold_collate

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
        ([7], {"pad_to_multiple_of": 5}, "above max_tokens=8 once it is padded"),
        ([1], {"max_samples": 0}, "max_samples must be from 1"),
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


@given(st.lists(st.integers(0, 30), max_size=60), st.data())
def test_each_option_bounds_what_the_collator_makes(lengths, data):
    options = {
        "packed": data.draw(st.booleans()),
        "shuffle": data.draw(st.booleans()),
        "max_samples": data.draw(st.none() | st.integers(1, 5)),
        "max_length": data.draw(st.none() | st.integers(1, 20)),
        "pad_to_multiple_of": data.draw(st.none() | st.integers(1, 8)),
    }
    budget, replicas = data.draw(st.integers(40, 90)), data.draw(st.integers(1, 3))
    collate = fold_collate(
        {"ids": ("doc", "token")},
        truncate={"token": slice(options["max_length"])},
        pad_to_multiple_of=options["pad_to_multiple_of"],
        transforms=[Pack("ids", None)] * options["packed"],
    )
    samplers = [
        TokenBudgetSampler(lengths, budget, num_replicas=replicas, rank=rank, **options)
        for rank in range(replicas)
    ]
    for _ in range(2):
        epochs = [list(sampler) for sampler in samplers]
        assert {len(x) for x in epochs + samplers} == {len(samplers[0])}
        batches = [batch for epoch in epochs for batch in epoch]
        seen = [at for batch in batches for at in batch]
        assert set(seen) == set(range(len(lengths))) and len(seen) == max(
            len(lengths), len(batches)
        )
        for batch in batches:
            ids = next(iter(collate([{"ids": [1] * lengths[at]} for at in batch]).values()))
            assert ids.numel() <= budget and 0 < len(batch) <= (options["max_samples"] or budget)


@pytest.mark.parametrize("budget", [512, 4096])
def test_packed_batches_are_full(budget):
    lengths = np.random.default_rng(0).lognormal(4, 0.9, 20_000).clip(1, 512).astype(int)
    assert lengths.sum() / (len(TokenBudgetSampler(lengths, budget, packed=True)) * budget) > 0.98


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("budget", [500, 2000])
def test_each_pass_has_new_batches_though_no_lengths_tie(packed, budget):
    sampler = TokenBudgetSampler(list(range(1, 201)), budget, packed=packed)
    first, second, third = [set(map(frozenset, sampler)) for _ in range(3)]
    assert len(first & second) < len(first) / 2 and len(second & third) < len(first) / 2
    sampler.set_epoch(1)
    assert [set(map(frozenset, sampler)) for _ in range(2)] == [second, third]


def test_when_an_epoch_ends():
    def after_one_batch(**options):
        sampler = TokenBudgetSampler([3] * 30, 6, **options)
        iter(sampler), next(iter(sampler))
        return sampler.epoch

    # Ranks would drift apart if a look at one batch counted.
    assert (after_one_batch(), after_one_batch(num_replicas=2, rank=0)) == (1, 0)
    sampler = TokenBudgetSampler([3] * 30, 6)
    batches = iter(sampler)
    sampler.set_epoch(0)
    assert list(batches) == list(sampler) != list(sampler)


def test_a_sampler_pickles():
    sampler = TokenBudgetSampler([3, 1, 4, 1, 5, 9, 2, 6], 10, packed=True)
    assert list(pickle.loads(pickle.dumps(sampler))) == list(sampler)


def test_a_state_of_format_1_ends_its_epoch():
    # Release 1.1.0 wrote this state, and then gave these batches.
    options = {"max_tokens": 40, "shuffle": True, "seed": 3, "num_replicas": 1}
    state = {"epoch": 2, "done": 2, "options": options | {"samples": 25, "batches": 8}}
    rest = [[15, 14], [11, 10, 9], [17, 16], [22, 23, 24, 21, 5], [19, 18], [4, 3, 2, 1, 0]]
    batches = iter(TokenBudgetSampler([*range(1, 21), *[7] * 5], 40, seed=3))
    batches.load_state_dict(state)
    assert batches.state_dict() == state and list(batches) == rest
