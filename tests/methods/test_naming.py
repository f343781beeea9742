import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldedtensor import FoldedTensor, Spans, align_tensors, cat, fold_collate
from foldedtensor import as_folded_tensor as F

from .. import reference as ref


@pytest.fixture
def h():
    values = torch.arange(60.0).view(2, 2, 3, 5)
    return F(values, ("doc", "word"), ("doc", "sent", "word"), lengths=[[2], [1, 1], [2, 1]])


@pytest.fixture
def named(h):
    return h.rename(..., "head", "hidden")


def test_rename(h, named):
    assert h.names == ("doc", "word", None, None) and named.data_ptr() == h.data_ptr()
    assert named.names == ("doc", "word", "head", "hidden") and named.lengths is h.lengths
    assert h.rename("a", "b", ..., "z").full_names == ("a", "sent", "b")
    assert h.rename("a", "b", "c", None, "z").names == ("a", "c", None, "z")
    assert named.rename(sent="line", head=None).names == ("doc", "word", None, "hidden")
    assert named.rename(None).full_names is None and named.rename(None).names == (None,) * 4
    assert h.rename_(word="token") is h and h.sum("token").full_names == ("doc", "sent")


def test_refine_names():
    x = F([torch.ones(2, 3)]).refine_names(..., "word", "hidden")
    assert x.names == (None, "word", "hidden") == pickle.loads(pickle.dumps(x)).names
    assert x.refine_names("doc", "word", ...).full_names == ("doc", "word")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.rename(..., "doc"), "twice"),
        (lambda x: x.rename(..., "sent"), "twice"),
        (lambda x: x.rename("a"), "do not fit"),
        (lambda x: x.rename(..., "a", ...), "only once"),
        (lambda x: x.rename(nope="a"), "no 'nope'"),
        (lambda x: x.rename(..., 3), "a string or None"),
        (lambda x: x.refine_names("page", ...), "conflicts"),
        (lambda x: x.align_to("doc", "word", "head"), "is missing"),
        (lambda x: x.align_to(..., "a", "a"), "twice"),
        (lambda x: x.align_to(..., "sent"), "twice"),
        (lambda x: x.sum(("word", "hidden")), "mixes"),
    ],
)
def test_wrong_names(named, call, message):
    with pytest.raises(ValueError, match=message):
        call(named)


def test_feature_names_last_where_they_are_certain(named):
    for kept in (
        named + 1,
        torch.add(named, named, alpha=2),
        named.clone().double(),
        named.refold("word"),
        named.pool("doc"),
        named.mean("word"),
        named.softmax("word"),
        named.softmax("head"),
        named.flip("doc"),
        cat([named, named], "hidden"),
        named[{"head": slice(1)}],
    ):
        assert kept.names[-2:] == ("head", "hidden")
    for lost in (named.transpose(2, 3), named.clone().transpose_(2, 3), named[..., None, 0]):
        assert lost.names[-2:] == (None, None)


def test_operations_take_the_names_of_features(named):
    assert torch.equal(named.sum("head"), named.sum(2)) and named.size("hidden") == 5
    assert named.max("head").indices.names == ("doc", "word", "hidden")
    assert named.mean(("head", "hidden")).names == ("doc", "word")


def test_align_to(named):
    swapped = named.align_to(..., "hidden", "new", "head")
    assert swapped.names == ("doc", "word", "hidden", "new", "head")
    assert torch.equal(swapped[..., 0, :], named.mT) and swapped.data_ptr() == named.data_ptr()
    for plain in (named.align_to("word", ...), named.align_to("new", ...)):
        assert not isinstance(plain, FoldedTensor)
    assert torch.equal(named.align_to("hidden", ..., "doc"), named.permute(3, 1, 2, 0))


@given(case=ref.cases(), dtype=st.sampled_from([torch.float64, torch.int64]), data=st.data())
def test_align_as_matches_plain_python(backend, case, dtype, data):
    dims = sorted(data.draw(st.sets(st.sampled_from(range(case.depth)), min_size=1)))
    last, pad = dims[-1], data.draw(st.sampled_from([0, -100]))
    numbers = iter(range(1000))
    both = ref.map_items(lambda item: (next(numbers), item), case.nested, last)
    values = ref.regroup(ref.map_items(lambda pair: pair[0], both, last), dims)
    names = [case.names[dim] for dim in dims]
    a = F(values, data.draw(ref.data_dims_of(len(dims))), names, dtype, pad_value=pad)

    def repeated(pair):
        return ref.map_items(lambda _: pair[0], [pair[1]], case.depth - 1 - last)[0]

    b = case.tensor()
    found = a.align_as(b)
    assert found.lengths is b.lengths
    assert found.tolist() == ref.padded(
        ref.map_items(repeated, both, last), case.data_dims, pad, case.side
    )
    inputs = a.as_tensor().double().requires_grad_()
    ref.check_gradients(lambda t: a.with_data(t).align_as(b) ** 2, inputs)


def test_align_as_orders_named_features(named):
    gate = named.mean(("sent", "word")).mean("hidden")
    assert gate.align_as(named).shape == (2, 2, 3, 1)
    assert named.align_to(..., "head").align_as(named).shape == named.shape
    assert gate.align_as(named.rename(None)).shape == (2, 2, 3)
    with pytest.raises(ValueError, match="is missing"):
        gate.rename(head="other").align_as(named)


def test_align_as_refuses_other_dims_or_lengths():
    x = F([[1, 2], [3]], full_names=("s", "w"))
    with pytest.raises(ValueError, match="not among"):
        x.align_as(x.sum("w"))
    with pytest.raises(ValueError, match="not among"):
        x.sum("w").rename("other").align_as(x)
    with pytest.raises(ValueError, match="not among"):
        x.rename("w", "s").align_as(x)
    with pytest.raises(ValueError, match="lengths of 's' differ"):
        F([1, 2, 3], full_names=("s",)).align_as(x)
    assert F([7, 8]).align_as(x).tolist() == [[7, 7], [8, 0]]


def test_align_tensors():
    x = F([[[1, 2], [3]]], full_names=("d", "s", "w"))
    doc, same, sent = align_tensors(x.pool("d", "sum"), x, x.sum("w"))
    assert same is x and (doc + sent).to_nested_lists() == [[[9, 9], [9]]]
    with pytest.raises(ValueError, match="not among"):
        align_tensors(x, F([[1]], full_names=("d", "span")))


def test_renamed_spans_still_know_their_parent():
    names = ("d", "s", "w")
    collate = fold_collate({"x": names, "spans": Spans(("d", "s", "span"), "w")})
    x, spans = collate([{"x": [[1], [2]], "spans": [[], [(0, 1)]]}]).values()
    assert x.rename(s="l").pool_spans(spans.rename(s="l"), over="w").sum() == 2
    with pytest.raises(ValueError, match="of each 'l'"):
        x.pool_spans(spans.rename(s="l"), over="w")
