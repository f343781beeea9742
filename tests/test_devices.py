"""Once a batch has been moved, nothing reads values back.

The `meta` device has no values, so it fails on any such read. CUDA is asked to fail on any wait.
"""

import contextlib

import pytest
import torch

from foldedtensor import (
    Field,
    Pack,
    SortByLength,
    Spans,
    align_tensors,
    attention,
    cat,
    flat_dot,
    flatten_tensors,
    fold_collate,
    sort_batch_by_length,
    unflatten_tensors,
)
from foldedtensor.ops.pool import MODES

NAMES = ("doc", "word", "piece")
SAMPLES = [
    {"x": [[[1.0, 2.0], [3.0, 5.0]], [], [[8.0, 7.0]]], "spans": [(0, 3), (1, 1)], "y": [1, 2, 3]},
    {"x": [[[4.0, 6.0]]], "spans": [(0, 1)], "y": [4]},
]
METHODS = (
    "sum mean amax amin argmax argmin var std logsumexp any all softmax log_softmax cumsum flip"
)


def through_windows(x, batch):
    windows = x.windows("doc", size=3, step=1, prefix=[9])
    return windows.merge(windows.inputs.as_tensor() * 2)


OPERATIONS = {
    **{name: lambda x, batch, name=name: getattr(x, name)("piece") for name in METHODS.split()},
    **{name: lambda x, batch, name=name: getattr(x, name)("piece")[0] for name in ("max", "sort")},
    **{f"pool {mode}": lambda x, batch, mode=mode: x.pool("word", mode) for mode in MODES},
    **{
        f"spans {m}": lambda x, batch, m=m: x.pool_spans(batch["spans"], over="word", mode=m)
        for m in MODES
    },
    "span scores": lambda x, batch: x.pool_spans(
        batch["spans"].refold("span"), over="word", scores=x[..., 0]
    ),
    "host spans": lambda x, batch: x.pool_spans([(0, 2)], over="word", absolute=True),
    "scores": lambda x, batch: x.pool("doc", scores=x[..., 0]),
    "refold": lambda x, batch: x.refold(*NAMES, pad_value=-1, pad_to_multiple_of=2),
    "mask": lambda x, batch: x * x.mask[..., None] + x.indexer.sum(),
    "agree": lambda x, batch: x.pool("word")[..., 0].refold(0, 1) * batch["y"],
    "align": lambda x, batch: (
        align_tensors(x.pool("doc"), x)[0] * batch["y"].align_as(x)[..., None]
    ),
    "integers": lambda x, batch: batch["y"].cumsum("word").sum("word"),
    "slice": lambda x, batch: x[{"word": slice(1, None)}].flip("doc"),
    "select": lambda x, batch: x.pool("word").index_select("word", batch["y"].argmax("word")),
    "select by host": lambda x, batch: x.index_select("word", [0]),
    "fill": lambda x, batch: x.index_fill("word", batch["y"].argmin("word"), 9),
    "squeeze": lambda x, batch: x[{"doc": slice(1)}].squeeze("doc"),
    "cat": lambda x, batch: cat([x, x], "word"),
    "unbind": lambda x, batch: x.unbind("doc")[0],
    "windows": through_windows,
    "places": lambda x, batch: x.windows("doc", size=9, step=1, prefix=x).places,
    "map": lambda x, batch: x.map_sequences("doc", lambda v, mask: v * mask[..., None], groups=2),
    "reduce": lambda x, batch: x.reduce_sequences("word", lambda v, y, mask: v[:, 0], batch["y"]),
    "attention": lambda x, batch: attention(x, x, x, "word", causal=True),
    "cross attention": lambda x, batch: attention(x.pool("word"), x, x, "doc"),
    "sort batch": lambda x, batch: sort_batch_by_length(x.refold(0, 2))[0],
    "sort transform": lambda x, batch: SortByLength("x")({**batch, "x": x})["x"],
    "vector": lambda x, batch: (
        unflatten_tensors(flatten_tensors([x]), [(x.lengths, 2)])[0] * flat_dot(x, x)
    ),
    "counts": lambda x, batch: x.positions("word") + x.count("word").align_as(x.pool("word")),
    "flatten": lambda x, batch: x.flatten("word", "piece").unflatten("piece", x.count("piece")),
    "topk": lambda x, batch: x.topk(x.count("piece"), "piece", sorted=False).values,
    "gather": lambda x, batch: x.gather("piece", x[..., 0].topk(1, "piece").indices),
    "all spans": lambda x, batch: x.pool_spans(
        x.spans("piece", 2).flatten("word", "span"), over="piece"
    ),
    "take spans": lambda x, batch: x.take_spans(batch["spans"], over="word"),
    "pairs": lambda x, batch: torch.mul(*x.pairs("piece", before=1)),
    "find": lambda x, batch: x.spans("word", 3).find(batch["spans"]),
    "pack": lambda x, batch: Pack("y", None)(
        {
            "y": batch["y"],
            "attention_mask": batch["y"] > 0,
            "position_ids": batch["y"].positions("word"),
        }
    )["position_ids"],
    "jagged": lambda x, batch: x.to_nested_tensor().values(),
}


@contextlib.contextmanager
def no_waiting(device):
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


def run(operation, data_dims, device):
    fields = {"x": Field(NAMES, data_dims), "spans": Spans(("doc", "span"), "word"), "y": NAMES[:2]}
    batch = fold_collate(fields, padding_side="left")(SAMPLES).to(device)
    x = batch["x"].requires_grad_()
    with no_waiting(device):
        y = operation(x, batch).as_subclass(torch.Tensor)
        return y, *(torch.autograd.grad(y.sum(), x) if y.requires_grad else ())


needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


@pytest.mark.parametrize("device", ["meta", pytest.param("cuda", marks=needs_cuda)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_nothing_waits_for_the_device(name, device):
    for data_dims in ((2,), (0, 2), (0, 1, 2)):
        found, expected = (run(OPERATIONS[name], data_dims, where) for where in (device, "cpu"))
        for ours, theirs in zip(found, expected, strict=True):
            assert (ours.device.type, ours.shape, ours.dtype) == (
                device,
                theirs.shape,
                theirs.dtype,
            )
            if device != "meta":
                torch.testing.assert_close(ours.cpu(), theirs)


def test_spans_on_the_host_are_checked_there():
    x = fold_collate({"y": NAMES[:2]})(SAMPLES)["y"].to("meta")
    with pytest.raises(ValueError, match=r"spans\[1\] is \(2, 5\)"):
        x.pool_spans([(0, 1), (2, 5)], over="word", absolute=True)


@pytest.mark.parametrize(
    "edit", [lambda s: s.add_(1), lambda s: s[0].zero_(), lambda s: s.data.add_(1)]
)
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_copy_of_spans_on_the_host_is_dropped_when_they_change(edit, mode):
    batch = fold_collate({"y": NAMES[:2], "spans": Spans(("doc", "span"), "word")})(SAMPLES)
    with mode():
        for moved in (batch.to("meta"), {key: x.to("meta") for key, x in batch.items()}):
            moved["y"].add_(1)
            assert moved["y"].pool_spans(moved["spans"], over="word").shape == (2, 2)
            edit(moved["spans"])
            with pytest.raises(NotImplementedError, match="meta tensor"):
                moved["y"].pool_spans(moved["spans"], over="word")
