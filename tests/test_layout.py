import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import FoldedTensorLayout
from foldedtensor import as_folded_tensor as F

from . import reference as ref

LENGTHS = [[2], [5, 1], [1, 0, 0, 0, 2, 2]]


def test_a_layout_acts_as_its_lists():
    layout = FoldedTensorLayout(LENGTHS, full_names=("s", "l", "w"))
    assert layout == LENGTHS and list(layout) == LENGTHS and repr(layout) == repr(LENGTHS)
    assert (layout[-1], layout["l"], layout[:-1]) == (LENGTHS[-1], LENGTHS[1], LENGTHS[:-1])
    flat = FoldedTensorLayout(LENGTHS, data_dims=(2,))
    assert layout == flat and hash(layout) == hash(flat)
    assert layout != FoldedTensorLayout([[2], [1, 5], LENGTHS[2]]) and layout != LENGTHS[:2]
    layout[1].clear()
    assert layout == LENGTHS


@given(case=ref.cases(leaves=st.integers(1, 9)))
def test_mask_and_indexer(backend, case):
    x = case.tensor(torch.int64, pad=0)
    assert torch.equal(x.mask, x.as_tensor() != 0)
    assert x.flatten()[x.indexer].tolist() == ref.items(case.nested, case.depth - 1)


def test_editing_a_mask_changes_nothing_else(backend):
    x = F([[1, 2], [3]])
    y = x + 1
    x.mask.fill_(False)
    x.indexer.zero_()
    assert y.mask.tolist() == [[True, True], [True, False]]
    assert y.refold(1).tolist() == [2, 3, 4] and x.refold(1).tolist() == [1, 2, 3]


@given(ref.cases(), st.data())
def test_index_ranges_match_plain_python(case, data):
    dims = sorted(data.draw(st.sets(st.sampled_from(range(case.depth)), min_size=1)))
    # Every position that coordinates can name, with the number of leaves before it.
    points, seen = [], 0

    def walk(rows, path):
        nonlocal seen
        for rank, row in enumerate(rows):
            if len(path) + 1 < len(dims):
                walk(row, (*path, rank))
            else:
                points.append(((*path, rank), seen))
                seen += len(ref.items([row], case.depth - 1 - dims[-1]))
        if len(path) + 1 == len(dims):
            points.append(((*path, len(rows)), seen))

    walk(ref.regroup(case.nested, dims), ())
    pair = st.lists(st.sampled_from(points), min_size=2, max_size=2).map(sorted)
    ranges = data.draw(st.lists(pair, max_size=4)) if points else []
    begins, ends = (
        tuple([bounds[side][0][k] for bounds in ranges] for k in range(len(dims)))
        for side in (0, 1)
    )

    x = case.tensor()
    found = x.lengths.make_indices_ranges(begins=begins, ends=ends, indice_dims=dims)
    parts = [x.indexer.tolist()[begin[1] : end[1]] for begin, end in ranges]
    assert found == (
        ref.items(parts, 1),
        [sum(map(len, parts[:i])) for i in range(len(parts))],
        [i for i, part in enumerate(parts) for _ in part],
    )


def test_index_ranges_feed_embedding_bag():
    y = F([[1.0, 2.0], [3.0]], full_names=("sample", "word"))
    indices, offsets, _ = y.lengths.make_indices_ranges(
        begins=(torch.tensor([0, 1]),), ends=(torch.tensor([2, 3]),), indice_dims=("word",)
    )
    means = torch.nn.functional.embedding_bag(indices, y.as_tensor().reshape(-1, 1), offsets)
    assert means.tolist() == [[1.5], [2.5]]


def test_index_ranges_broadcast_and_follow_the_first_begin():
    layout = FoldedTensorLayout([[2], [2, 3]])
    docs = np.array([[0], [1]], np.int32)
    options = {"begins": (docs, 0), "ends": (docs, [1, 2]), "indice_dims": (0, 1)}
    indices, offsets, _ = layout.make_indices_ranges(**options)
    assert isinstance(indices, np.ndarray)
    assert (indices.tolist(), offsets.tolist()) == ([0, 0, 1, 3, 3, 4], [[0, 1], [3, 4]])
    assert torch.is_tensor(layout.make_indices_ranges(**options, return_tensors="pt")[2])


@pytest.mark.parametrize(
    ("begins", "ends", "dims", "error"),
    [
        ((0, 0), (0, 3), (0, 1), IndexError),
        ((2, 0), (2, 0), (0, 1), IndexError),
        ((-1,), (1,), (1,), IndexError),
        ((2,), (1,), (1,), ValueError),
        ((1, 0), (0, 2), (0, 1), ValueError),
        ((0, 0), (0, 0), (1, 0), ValueError),
        ((0.5,), (1,), (1,), ValueError),
        ((0,), (1,), (0, 1), ValueError),
    ],
)
def test_wrong_index_ranges(begins, ends, dims, error):
    layout = FoldedTensorLayout([[2], [2, 3]])
    with pytest.raises(error):
        layout.make_indices_ranges(begins=begins, ends=ends, indice_dims=dims)
