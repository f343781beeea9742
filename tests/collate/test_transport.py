import os
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data import DataLoader

from foldedtensor import Batch, FoldedTensor, fold_collate
from foldedtensor.collate import transport

from ..test_stored import sample_batch, through_torch

LARGE = transport.INLINE_BYTES


def from_worker(make, count=1):
    return list(DataLoader(range(count), collate_fn=lambda _: make(), num_workers=1))


def varied(size):
    base = torch.arange(6.0).view(2, 3)
    plain = {
        "odd": torch.tensor([True, False, True]),
        "large": torch.arange(size),
        "transposed": base.t(),
        "conjugate": (base * 1j).conj(),
        "narrow": base.bfloat16(),
        "scalar": torch.tensor(2.5),
        "empty": torch.ones(0, 3),
        "learnt": base.clone().requires_grad_(),
        "sparse": base.to_sparse(),
        "array": np.arange(3),
    }
    return Batch(sample_batch(), plain=plain)


@pytest.mark.filterwarnings("ignore:Sparse invariant")
@pytest.mark.parametrize("size", [1, LARGE])
def test_a_batch_arrives_whole(size):
    (batch,), expected = from_worker(lambda: varied(size)), varied(size)
    assert type(batch) is Batch and batch["text"] == expected["text"]
    torch.testing.assert_close(batch["plain"], expected["plain"], rtol=0, atol=0)
    assert batch["plain"]["learnt"].requires_grad and batch["plain"]["array"].flags.writeable
    for key in ("ids", "tags", "spans"):
        ours, theirs = batch[key], expected[key]
        assert ours.tolist() == theirs.tolist() and ours.pad_value == theirs.pad_value
        assert ours.lengths.describe() == theirs.lengths.describe()
    assert batch["ids"].lengths.structure.up_to(1) is batch["tags"].lengths.structure
    assert batch["ids"].pool_spans(batch["spans"], over="word").to_nested_lists() == [[3], []]
    # A field that is kept or saved holds its own values alone.
    assert batch["tags"].untyped_storage().nbytes() == batch["tags"].nbytes
    assert through_torch(batch["tags"]).tolist() == expected["tags"].tolist()


@pytest.mark.parametrize(("size", "files"), [(10, 0), (LARGE, 1)])
@pytest.mark.parametrize("sample", [lambda x: {"a": x, "b": x}, lambda x: (x, x), lambda x: x])
def test_a_batch_crosses_in_one_piece(sample, size, files):
    samples = [sample(np.arange(size))]

    def send():
        batch = fold_collate()(samples)
        return batch, bytes(ForkingPickler.dumps(batch)).count(b"rebuild_storage")

    ((batch, shared),) = from_worker(send)
    assert shared == files and type(batch) is type(fold_collate()(samples))
    torch.testing.assert_close(batch, fold_collate()(samples))


@pytest.mark.parametrize(("size", "count"), [(1, 2000), (LARGE // 8, 200)])
def test_batches_that_are_kept_hold_no_files(size, count):
    before = len(os.listdir("/dev/fd"))
    batches = from_worker(lambda: fold_collate()([{"a": np.arange(size), "b": 1}]), count)
    assert len(batches) == count and len(os.listdir("/dev/fd")) < before + 10


def test_outside_workers_a_queue_still_shares_memory():
    batch = sample_batch()
    received = ForkingPickler.loads(ForkingPickler.dumps(batch))
    received["tags"].fill_(7)
    assert type(received["tags"]) is FoldedTensor and (batch["tags"] == 7).all()


def test_a_received_batch_moves_in_one_transfer():
    (batch,) = from_worker(sample_batch)
    moved = []

    class Copies(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args, kwargs):
            if func is torch.ops.aten._to_copy.default:
                moved.append(args[0].ndim)
            return func(*args, **kwargs)

    with Copies():
        batch.to("meta")
    # The lengths stay on the host, and the fields have one dtype.
    assert moved == [1]
