import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import as_folded_tensor as F

from .. import reference as ref


def cut(row, body, step):
    starts = [0]
    while starts[-1] + body < len(row):
        starts.append(starts[-1] + step)
    return [row[start : start + body] for start in starts]


@given(case=ref.cases(), data=st.data())
def test_windows_match_plain_python(backend, case, data):
    dim = data.draw(st.integers(0, case.depth - 1))
    body = data.draw(st.integers(1, 6))
    prefix, suffix = (
        data.draw(st.lists(ref.SMALL, max_size=2)),
        data.draw(st.lists(ref.SMALL, max_size=1)),
    )
    options = {"size": body + len(prefix + suffix), "step": data.draw(st.integers(1, body))}
    options |= {"prefix": prefix, "suffix": suffix}
    rows = [ref.items([item], case.depth - 1 - dim) for item in ref.items(case.nested, dim)]

    x = case.tensor()
    windows = x.windows(case.names[dim], **options)
    expected = [prefix + part + suffix for row in rows for part in cut(row, body, options["step"])]
    assert windows.inputs.to_nested_lists() == expected
    assert windows.inputs.full_names == ("window", case.names[-1])
    merged = windows.merge(windows.inputs.as_tensor())
    assert merged.lengths is x.lengths and merged.to_nested_lists() == case.nested

    def through_windows(t):
        windows = fold(t).windows(dim, **options)
        return windows.merge(windows.inputs * windows.inputs.mean(case.names[-1], keepdim=True))

    fold, values = case.differentiable()
    ref.check_gradients(through_windows, values)


@pytest.mark.parametrize("body", range(1, 9))
def test_each_leaf_comes_from_its_most_central_window(body):
    rows = [list(range(length)) for length in range(20)]
    for step in range(1, body + 1):
        windows = F(rows).windows(0, size=body + 1, step=step, prefix=[-1])
        numbers = torch.arange(len(windows.inputs))[:, None].expand(windows.inputs.shape)
        expected, first = [], 0
        for row in rows:
            parts = cut(row, body, step)
            contexts = [[min(leaf - p[0], p[-1] - leaf) for p in parts] for leaf in row]
            expected.append([first + context.index(max(context)) for context in contexts])
            first += len(parts)
        assert windows.merge(numbers).to_nested_lists() == expected


@given(
    st.lists(st.tuples(*[st.lists(ref.SMALL, max_size=n) for n in (2, 12, 2)]), min_size=1),
    st.data(),
)
def test_each_item_may_have_its_own_prefix_and_suffix(backend, triples, data):
    size = data.draw(st.integers(5, 8))
    step = data.draw(st.integers(1, size - 4))
    prefix, x, suffix = [
        F(rows, full_names=("doc", name), dtype=torch.long)
        for rows, name in zip(zip(*triples, strict=True), ("asked", "word", "end"), strict=True)
    ]
    windows = x.windows("doc", size=size, step=step, prefix=prefix, suffix=suffix.refold(-1))
    inputs, items, places = [], [], []
    for item, (before, row, after) in enumerate(triples):
        for part in cut(list(range(len(row))), size - len(before + after), step):
            inputs.append(before + [row[at] for at in part] + after)
            items.append(item)
            places.append([-1] * len(before) + part + [-1] * len(after))
    assert (windows.inputs.to_nested_lists(), windows.items.tolist()) == (inputs, items)
    assert windows.places.tolist() == ref.padded(places, (0, 1), pad=-1)
    assert windows.merge(windows.inputs).to_nested_lists() == x.to_nested_lists()


def test_features_and_learned_prefixes():
    start = torch.ones(1, 2, requires_grad=True)
    windows = F([torch.zeros(3, 2)]).windows(0, size=4, step=1, prefix=start, suffix=[5])
    assert windows.inputs[0].tolist() == [[1, 1], [0, 0], [0, 0], [5, 5]]
    windows.inputs.sum().backward()
    assert start.grad.tolist() == [[2, 2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 2, "step": 1, "prefix": [1], "suffix": [2]}, "no room"),
        ({"size": 3, "step": 3, "prefix": [1]}, "none is skipped"),
        ({"size": 3, "step": 0}, "step must be"),
        ({"size": 3, "step": 1, "prefix": [0.5]}, r"prefix\[0\] is 0.5"),
        ({"size": 3, "step": 1, "suffix": [[1, 2]]}, "leaves of shape"),
        ({"size": 9, "step": 1, "prefix": F([[1], [2]])}, "one sequence for each item"),
        ({"size": 2, "step": 1, "prefix": F([[1, 2]])}, "no room"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(ValueError, match=message):
        F([[1, 2, 3]]).windows(0, **options)


def test_merge_refuses_other_outputs():
    windows = F([[1, 2, 3]]).windows(0, size=2, step=2)
    with pytest.raises(ValueError, match="must start with"):
        windows.merge(torch.ones(2, 3))
    with pytest.raises(ValueError, match="not those of these windows"):
        windows.merge(F([[1], [2, 3]]))
