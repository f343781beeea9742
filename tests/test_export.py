"""Exported programs serve batches of other lengths, in torch and in ONNX Runtime."""

import onnxruntime
import pytest
import torch
from torch import nn

from foldedtensor import Batch, attention, export
from foldedtensor import as_folded_tensor as F

from .test_compile import OPERATIONS, batches, collate

UNUSUAL = [
    [{"ids": [[1]], "tags": [0], "spans": [(0, 1)]}],
    [{"ids": [[], []], "tags": [0, 0], "spans": []}, {"ids": [[2]], "tags": [1], "spans": []}],
    [{"ids": [], "tags": [], "spans": [(0, 0)]}, {"ids": [[3, 4]], "tags": [1], "spans": []}],
]


class Everything(nn.Module):
    def __init__(self, operations):
        super().__init__()
        torch.manual_seed(0)
        self.embed, self.operations = nn.Embedding(9, 6), operations
        self.layer = nn.TransformerEncoderLayer(6, 2, 8, batch_first=True)

    def forward(self, batch):
        hidden = self.embed(batch["ids"])
        results = {name: step(hidden, batch).refold(-1) for name, step in self.operations.items()}
        layer, ids = self.layer, batch["ids"]
        # The models of transformers ask this of a width.
        results["ids"] = (ids if ids.shape[1] > 1 else ids.clone()).refold(-1)
        mixed = hidden.map_sequences("doc", lambda x, mask: layer(x, src_key_padding_mask=~mask))
        return {**results, "map": mixed.refold(-1)}


IN_ONNX = {
    "mean": lambda h, batch: h.pool("word").refold("word") + batch["tags"][:, None],
    "first": lambda h, batch: h.pool_spans(batch["spans"], over="word", mode="first"),
    "span scores": lambda h, batch: h.pool_spans(batch["spans"], over="word", scores=h[..., 0]),
    "softmax": lambda h, batch: h.softmax("piece") + h.cumsum("piece") + h.var("piece").align_as(h),
    "attention": lambda h, batch: attention(h, h, h, "word"),
    "integers": lambda h, batch: batch["ids"].sum("piece") + batch["ids"].argmax("piece"),
    **{name: OPERATIONS[name] for name in ("spans", "padding")},
}


def in_onnx_runtime(program, example):
    keys = list(example.to_tensors())
    proto = torch.onnx.export(program, input_names=keys, verbose=False).model_proto
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(tensors):
        outputs = session.run(None, {key: tensor.numpy() for key, tensor in tensors.items()})
        return list(map(torch.from_numpy, outputs))

    return run


def expected_of(model, batch):
    return {key: value.as_tensor() for key, value in model(batch).items()}


@pytest.mark.slow
def test_what_compiles_as_a_full_graph_exports(tmp_path):
    model, (example, *others) = Everything(OPERATIONS).eval(), batches(3)
    torch.export.save(export(model, example), tmp_path / "model.pt2")
    program = torch.export.load(tmp_path / "model.pt2").module()
    for batch in (*others, *map(collate, UNUSUAL)):
        torch.testing.assert_close(program(batch.to_tensors()), expected_of(model, batch))

    tensors = others[0].to_tensors()
    with pytest.raises(RuntimeError, match="do not add up"):
        program({**tensors, "ids": tensors["ids"][1:]})


@pytest.mark.slow
def test_onnx_runtime_gives_the_same_results():
    model, (example, *others) = Everything(IN_ONNX).eval(), batches(3)
    run = in_onnx_runtime(export(model, example), example)
    for batch in (*others, *map(collate, UNUSUAL)):
        expected = expected_of(model, batch)
        torch.testing.assert_close(
            dict(zip(expected, run(batch.to_tensors()), strict=True)), expected
        )


class Narrow(nn.Module):
    def forward(self, batch):
        return batch["x"], batch["x"].as_tensor()[:, :2].shape[1] * torch.ones(())


@pytest.mark.slow
def test_a_padded_axis_is_as_wide_as_the_graph_assumes():
    program = export(Narrow(), Batch(x=F([[1, 2, 3], [4, 5]], pad_value=-1))).module()
    padded, width = program(Batch(x=F([[7]])).to_tensors())
    assert padded.tolist() == [[7, -1]] and width == 2


class Pooler(nn.Module):
    def forward(self, batch):
        return batch["x"].pool(0)


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export_points_to_ours(strict):
    with pytest.raises(Exception, match=r"use foldedtensor\.export"):
        torch.export.export(Pooler(), ({"x": F([[1.0, 2.0], [3.0]])},), strict=strict)


def test_an_example_that_would_fix_a_size_is_refused():
    with pytest.raises(ValueError, match="at least two items"):
        export(Pooler(), Batch(x=F([[1.0, 2.0]])))


def test_dims_of_one_name_must_have_one_set_of_lengths():
    batch = Batch(x=F([[1], [2]], full_names=("s", "w")), y=F([[1, 2], []], full_names=("s", "w")))
    with pytest.raises(ValueError, match="field 'y' has other lengths for 'w'"):
        batch.to_tensors()
