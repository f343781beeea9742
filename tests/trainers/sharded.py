"""Models on two ranks with different lengths; `test_processes.py` starts it."""

from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the process group exists, as in the example.
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel

from foldedtensor import TextEncoder, as_folded_tensor

from ..models import tiny

# For each step, each rank's lengths. Left to itself, the first rank would make more calls.
STEPS = [([400, 3, 150, 2, 2, 2, 40, 700], [5]), ([0, 0], [9, 300, 1, 1]), ([], [7, 7])]


class Model(nn.Module):
    def __init__(self, with_encoder):
        super().__init__()
        self.bert = tiny.build("bert", add_pooling_layer=False)
        self.encoder = TextEncoder(self.bert, tiny.tokenizer()) if with_encoder else None
        self.head = nn.Linear(32, 1)

    def forward(self, ids):
        if self.encoder is None:
            short = ids[{"token": slice(512)}]
            hidden = short.map_sequences(
                "doc", lambda x, mask: self.bert(x, attention_mask=mask)[0]
            )
        else:
            hidden = self.encoder(ids, "doc")
        return self.head(hidden).as_tensor().square().sum()


def ids_of(lengths):
    rows = [[7 + (n + at) % 90 for at in range(n)] for n in lengths]
    return as_folded_tensor(rows, ("token",), ("doc", "token"))


def sharded(model):
    for layer in model.bert.encoder.layer:
        fully_shard(layer)
    return fully_shard(model)


def gradients_equal_those_of_one_process(wrap, with_encoder):
    single, model = Model(with_encoder), wrap(Model(with_encoder))
    for lengths in STEPS:
        model.zero_grad(), single.zero_grad()
        model(ids_of(lengths[dist.get_rank()])).backward()
        (single(ids_of(lengths[0] + lengths[1])) / 2).backward()
        for ours, expected in zip(model.parameters(), single.parameters(), strict=True):
            grad = ours.grad.full_tensor() if wrap is sharded else ours.grad
            torch.testing.assert_close(grad, expected.grad, rtol=1e-3, atol=1e-3)


if __name__ == "__main__":
    dist.init_process_group("gloo", timeout=timedelta(seconds=60))
    for wrap in (DistributedDataParallel, sharded):
        for with_encoder in (True, False):
            gradients_equal_those_of_one_process(wrap, with_encoder)
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} agrees", flush=True)
    dist.destroy_process_group()
