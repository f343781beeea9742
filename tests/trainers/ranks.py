"""What each rank checks under torchrun; `test_processes.py` starts it."""

import runpy
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the process group exists, as in the example.
from accelerate import Accelerator
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from foldedtensor import fold_collate
from foldedtensor.collate import ArrowDataset, TokenBudgetSampler

from . import tagger
from .test_loops import QUIET, Lit, budgeted


def of_all_ranks(value):
    values = [None] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values


def lightning_sees_each_sample_once():
    """It runs first, so that Lightning starts the process group after the sampler is made."""
    loader, lit = budgeted(), Lit()
    options = {"strategy": "ddp", "devices": 2, "use_distributed_sampler": False, **QUIET}
    lightning.Trainer(max_epochs=1, **options).fit(lit, loader)
    assert sorted(n for seen in of_all_ranks(lit.seen) for n in seen) == [*range(11)]


def gradients_equal_those_of_one_process():
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/train_on_ranks.py"))
    dataset, collate = example["load_lines"]().select(range(101)), example["collate"]
    sampler = TokenBudgetSampler(dataset["bytes"], 500)
    loader = DataLoader(ArrowDataset(dataset), batch_sampler=sampler, collate_fn=collate)
    model, single = DistributedDataParallel(example["Tagger"]()), example["Tagger"]()
    single.load_state_dict(model.module.state_dict())
    seen = []
    for own, batch in zip(sampler, loader, strict=True):
        model.zero_grad(), single.zero_grad()
        example["backward"](model, batch)
        rows = [at for indices in of_all_ranks(own) for at in indices]
        whole = collate([dataset[at] for at in rows])
        (single(whole) / len(whole["tags"])).backward()
        for ours, expected in zip(model.parameters(), single.parameters(), strict=True):
            torch.testing.assert_close(ours.grad, expected.grad)
        seen += rows
    assert sorted(seen) == list(range(101))


def accelerate_loses_nothing(accelerator):
    def prepared(collate=tagger.collate, **options):
        loader = DataLoader(ArrowDataset(tagger.dataset()), collate_fn=collate, **options)
        return accelerator.prepare(loader)

    with pytest.raises(ValueError, match="would cut flat fields"):
        list(prepared(batch_size=4))
    padded = prepared(fold_collate(), batch_size=4)
    assert [n for batch in padded for n in accelerator.gather_for_metrics(batch["n"])] == [
        *range(11)
    ]
    assert len(list(prepared(batch_size=4, shuffle=True))) == 2

    accelerator.even_batches = False
    lengths = tagger.dataset()["ids"]
    with pytest.raises(ValueError, match="num_replicas=1"):
        list(prepared(batch_sampler=TokenBudgetSampler(lengths, 18)))
    loader = prepared(batch_sampler=TokenBudgetSampler(lengths, 18, num_replicas=1))
    own = [n for batch in loader for n in batch["n"].tolist()]
    assert sorted(n for numbers in of_all_ranks(own) for n in numbers) == [*range(11)]


if __name__ == "__main__":
    lightning_sees_each_sample_once()
    gradients_equal_those_of_one_process()
    accelerate_loses_nothing(Accelerator(cpu=True))
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} agrees", flush=True)
    dist.destroy_process_group()
