import math

import pytest
from hypothesis import given

from foldedtensor import as_folded_tensor as F

from . import reference as ref


@given(ref.cases())
def test_a_summary_matches_plain_python(case):
    summary = case.tensor().summary()
    for found, name, lengths in zip(
        summary.dims, case.names, ref.lengths_of(case.nested, case.depth), strict=True
    ):
        lengths = lengths or [0]
        assert found == (
            name,
            sum(lengths),
            min(lengths),
            sum(lengths) / len(lengths),
            max(lengths),
        )

    leaves = len(ref.items(case.nested, case.depth - 1))
    assert len({layout.data_dims for layout in summary.layouts}) == 2 ** (case.depth - 1)
    for layout in summary.layouts:
        data_dims = tuple(map(case.names.index, layout.data_dims))
        cells = math.prod(layout.shape)
        assert layout.shape == ref.shape_of(case.nested, data_dims)
        assert layout.padding * cells == pytest.approx(cells - leaves)
        assert layout.is_current == (data_dims == case.data_dims)
    assert str(summary).count("*") == 1


def test_the_padding_options_count():
    x = F([[1], [2, 3]]).refold(pad_to_multiple_of=4)
    assert x.summary().layouts[-1] == ((0, 1), (2, 4), 5 / 8, True)


def test_a_deep_tensor_lists_few_layouts():
    nested = [1]
    for _ in range(31):
        nested = [nested]
    layouts = [layout.data_dims for layout in F(nested, (3, 7, 31)).summary().layouts]
    assert len(layouts) == 34 and (3, 7, 31) in layouts
