import enum
import io
import pickle
import pickletools
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given

from foldedtensor import Batch, Field, FoldedTensor, Spans, fold_collate, stored
from foldedtensor import as_folded_tensor as F
from foldedtensor.collate.batch import restore_batch

from . import reference as ref


def through_torch(value):
    file = io.BytesIO()
    torch.save(value, file)
    return torch.load(io.BytesIO(file.getvalue()))


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


@pytest.mark.parametrize("copy", [through_torch, through_pickle])
@given(case=ref.cases())
def test_a_tensor_comes_back_whole(copy, case):
    x = case.tensor(torch.bfloat16, pad=-2).refold(pad_to_multiple_of=2).requires_grad_()
    y = copy(x)
    assert type(y) is FoldedTensor and y.requires_grad and y.is_leaf and torch.equal(x, y)
    assert (y.lengths, y.full_names, y.data_dims) == (x.lengths, x.full_names, x.data_dims)
    assert (y.pad_value, y.lengths.padding) == (-2, x.lengths.padding)


def test_no_cache_is_stored():
    x = F([[0] * 300, [1]])
    before = len(pickle.dumps(x.lengths)), len(pickle.dumps(x))
    assert x.mask.sum() == len(x.indexer)
    x.to("meta")
    assert (len(pickle.dumps(x.lengths)), len(pickle.dumps(x))) == before


def sample_batch():
    fields = {
        "ids": Field(("doc", "word", "piece"), data_dims=("doc", "piece")),
        "tags": Field(("doc", "word"), pad_value=-100),
        "spans": Spans(("doc", "span"), over="word"),
        "text": ("doc",),
    }
    return fold_collate(fields, padding_side="left", pad_to_multiple_of=2)(
        [
            {"ids": [[1, 2], [3]], "tags": [0, 1], "spans": [(1, 2)], "text": "a b"},
            {"ids": [[4]], "tags": [2], "spans": [], "text": "c"},
        ]
    )


@pytest.mark.parametrize(
    "load",
    [
        lambda: through_torch(sample_batch()),
        lambda: through_pickle(sample_batch()),
        # Written once from `sample_batch`; every later release must open it.
        lambda: torch.load(Path(__file__).with_name("batch_format_1.pt")),
    ],
)
def test_a_batch_comes_back_whole(load):
    batch = load()
    assert type(batch) is Batch and batch["text"] == ["a b", "c"]
    assert batch["ids"].tolist() == [[0, 1, 2, 3], [0, 0, 0, 4]]
    assert batch["tags"].refold("word").refold("doc", "word").tolist() == [[0, 1], [-100, 2]]
    assert batch["ids"].lengths.structure.up_to(1) is batch["tags"].lengths.structure
    assert batch["ids"].pool_spans(batch["spans"], over="word").to_nested_lists() == [[3], []]
    with pytest.raises(ValueError, match="count the items of 'word'"):
        batch["ids"].pool_spans(batch["spans"], over="piece")


def test_a_pickle_of_format_1_opens():
    # Written once; every later release must open it.
    x = pickle.loads(Path(__file__).with_name("tensor_format_1.pickle").read_bytes())
    assert x.to_nested_lists() == [[[1, 2], [3, 4]], [[5, 6]]]
    assert (x.names, x.pad_value) == (("doc", "word", "hidden"), -1)
    assert x.sum("hidden").tolist() == [[-2, -2, -2], [-2, 3, 7], [-2, -2, 11]]
    assert x.lengths.padding == ("left", 1, ((0, 3), (1, 3)))


def test_collators_of_format_1_open():
    # Written once; every later release must open it.
    pooling, packing = pickle.loads(
        Path(__file__).with_name("collators_format_1.pickle").read_bytes()
    )
    batch = pooling([{"ids": [[1, 2], [3], [4]], "tags": [5, None, 6], "spans": [(0, 1)]}])
    assert batch["ids"].tolist() == [[0, 1, 2, 3]] and batch["ids"].dtype == torch.int32
    assert [batch[key].to_nested_lists() for key in ("sums", "largest")] == [[[3, 3]], [[2]]]
    assert (batch["tags"].tolist(), batch["tags"].pad_value) == ([5, 0], -100)

    batch = packing([{"ids": [7]}, {"ids": [8, 9]}])
    assert batch["position_ids"].tolist() == [[2, 3, 2]]
    assert batch["labels"].tolist() == [[-100, 9, -100]]
    assert batch["attention_mask"].shape == (1, 1, 3, 3)


def test_options_that_are_enums_or_numpy_strings():
    doc = enum.Enum("Name", {"DOC": "doc"}, type=str).DOC
    ignored = enum.IntEnum("Label", {"IGNORED": -100}).IGNORED
    x = F([[[1]], []], full_names=(doc, np.str_("word")), pad_value=ignored)
    y = through_torch(x.rename(..., np.str_("hidden")).refold(padding_side=np.str_("left")))
    assert (y.names, y.pad_value, y.padding_side) == (("doc", "word", "hidden"), -100, "left")


def test_a_pad_value_that_a_cast_left_behind_is_never_wrapped():
    labels = through_torch(F([[1, 2], [3]], data_dims=(1,), pad_value=-100).byte())
    assert labels.long().refold(0, 1).tolist() == [[1, 2], [3, -100]]
    with pytest.raises(ValueError, match="uint8 cannot hold"):
        labels.refold(0, 1)


class Call:
    """Is stored as a call of a function, with any arguments."""

    def __init__(self, function, *args):
        self.call = function, args

    def __reduce__(self):
        return self.call


X = F([[1, 2], [3]], full_names=("doc", "word"))


def structure(packed, outer=X.lengths.structure):
    return Call(stored.restore_structure, 1, outer, packed)


def layout(data_dims=(0, 1), names=None, side="right", multiple=1, widths=()):
    options = data_dims, names, side, multiple, widths
    return Call(stored.restore_layout, 1, X.lengths.structure, *options)


def tensor(data=None, layout=X.lengths, version=1, **traits):
    data = torch.ones(2, 2, 2) if data is None else data
    traits = {"pad_value": 0, "counted_in": None} | traits
    return Call(stored.restore_tensor, version, data, layout, traits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (structure(b"\x02\x01"), "cut short"),
        (structure(b"\x01\x01"), "needs 3"),
        (structure(b"\x08" + b"\xff" * 8, None), "int64 cannot hold"),
        (layout(data_dims=None), "data_dims is of type NoneType"),
        (layout(data_dims=(0,)), "innermost"),
        (layout(data_dims=(0, -1)), "the data_dims are"),
        (layout(names=("doc",)), "names 1 dims"),
        (layout(side=None), "padding side"),
        (layout(multiple=None), "pad_to_multiple_of"),
        (layout(multiple=0), "pad_to_multiple_of"),
        (layout(widths=((1, 1),)), "its longest row has 2"),
        (layout(widths=((1, 2), (1, 3))), "fixed widths"),
        (layout(widths=3), "not iterable"),
        (tensor(torch.ones(2, 1)), "must start with"),
        (tensor(layout=layout(multiple=2**60)), "must start with"),
        (tensor(layout=[[2], [2, 1]]), "a layout is of type list"),
        (tensor(torch.eye(2).to_sparse()), "dense"),
        (tensor(X), "plain"),
        (tensor(pad_value=torch.ones(())), "pad value"),
        (tensor(pad_value=None), "pad value"),
        (Call(restore_batch, 1, ["ab"]), "a batch is of type list"),
        (tensor(colour=1), "traits"),
        (Call(stored.restore_tensor, 1, torch.ones(2, 2), X.lengths, {"pad_value": 0}), "traits"),
        (tensor(feature_names="h"), "feature names"),
        (tensor(feature_names=("a", "b")), "cannot name feature axes"),
        (tensor(feature_names=(1,)), "a name is a string"),
        (tensor(torch.ones(2, 2, 1, 1), feature_names=("a", "a")), "twice"),
        (tensor(counted_in=[[2], [2, 1]]), "spans count in"),
        (tensor(counted_in=layout()), "no names"),
        (tensor(counted_in=F([[1]], full_names=X.full_names).lengths), "count in lengths"),
    ],
)
def test_parts_that_do_not_fit_are_refused(call, message):
    with pytest.raises(ValueError, match=f"the stored data is damaged: .*{message}"):
        through_torch(call)


def test_a_newer_format_is_refused():
    with pytest.raises(ValueError, match="format 2"):
        through_torch(tensor(version=2))


def records_of_a_file():
    batch = sample_batch()
    batch["spans"] = batch["spans"].refold(pad_to={"span": 2}).rename(..., "bound")
    file = io.BytesIO()
    torch.save(batch, file)
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def file_of(records):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in records.items():
            archive.writestr(name, content)
    return io.BytesIO(file.getvalue())


def test_a_file_that_is_cut_short_is_refused():
    records = records_of_a_file()
    assert torch.load(file_of(records))["text"] == ["a b", "c"]
    for name in [name for name in records if "/data/" in name or name.endswith(".pkl")]:
        with pytest.raises((RuntimeError, EOFError)):
            torch.load(file_of(records | {name: records[name][:-1]}))


@pytest.mark.filterwarnings("ignore")
def test_a_changed_byte_gives_an_error_or_tensors_that_fit():
    """A file has no checksum that torch reads, so a change may give other, valid, data."""
    records, opened, refused = records_of_a_file(), 0, 0
    (name,) = [name for name in records if name.endswith(".pkl")]
    whole = records[name]
    # The last byte of an instruction is its number, its character or the instruction itself.
    for at in [start - 1 for _, _, start in pickletools.genops(whole) if start]:
        for byte in {whole[at] ^ 1, 0x7F}:
            changed = whole[:at] + bytes([byte]) + whole[at + 1 :]
            try:
                batch = torch.load(file_of(records | {name: changed}))
            except Exception as error:  # torch's unpickler raises many kinds.
                assert not isinstance(error, MemoryError)
                refused += "the stored data is damaged" in str(error)
                continue
            for x in [x for x in batch.values() if isinstance(x, FoldedTensor)]:
                opened += 1
                assert x.mask.shape == x.shape[: len(x.data_dims)] and len(x.names) == x.ndim
                assert x.as_tensor()[x.mask].tolist() == x.refold(-1).tolist()
    assert opened and refused
