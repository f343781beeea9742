"""What each rank checks under torchrun; `test_processes.py` starts it."""

import runpy
import tempfile
from pathlib import Path

import lightning
import pytest
import torch
import torch.distributed as dist
import torch.distributed.nn  # Before the process group exists, as in the example.
from accelerate import Accelerator
from accelerate.state import GradientState
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from foldedtensor import Batch, fold_collate
from foldedtensor.collate import ArrowDataset, TokenBudgetSampler

from . import tagger
from .test_loops import QUIET, Lit, budgeted
from .test_transformers import trainer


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
    with pytest.raises(ValueError, match="would cut flat fields"):
        list(prepared(lambda rows: {**tagger.collate(rows)}, batch_size=4))
    with pytest.raises(ValueError, match="a flat tensor cannot be gathered"):
        accelerator.gather_for_metrics(next(iter(prepared(batch_size=4, drop_last=True)))["labels"])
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


class Padded(tagger.Tagger):
    def forward(self, ids, labels, n):
        output = super().forward(ids, labels.refold("word"), n)
        return output | {"logits": output["logits"].refold("doc", "word")}


def trainer_evaluates_padded_fields(path):
    collate = fold_collate(tagger.FIELDS | {"labels": ("doc", "word")})
    ours = trainer(path, tagger.ROWS, Padded(), collate)
    output = ours.predict(tagger.ROWS)
    assert [row[row != -100].tolist() for row in output.label_ids] == [
        r["labels"] for r in tagger.ROWS
    ]
    # The second rank has no last batch, and the first fills its own with the first sample.
    batches = tagger.ROWS[:4], tagger.ROWS[4:8], tagger.ROWS[8:] + tagger.ROWS[:1]
    losses = [Padded()(**collate(rows))["loss"].item() for rows in batches]
    assert output.metrics["test_loss"] == pytest.approx(
        (4 * losses[0] + 4 * losses[1] + 3 * losses[2]) / 11
    )

    stream = ArrowDataset(tagger.dataset().to_iterable_dataset())
    ours = trainer(path, stream, Padded(), collate, accelerator_config={"dispatch_batches": False})
    with pytest.raises(ValueError, match="a stream has no length"):
        ours.predict(stream)
    GradientState._reset_state()


def a_returned_batch_has_its_gradients_averaged():
    class Returning(torch.nn.Linear):
        def forward(self, x):
            return Batch(y=super().forward(x))

    model = DistributedDataParallel(Returning(1, 1), static_graph=True)
    for _ in range(3):
        model.zero_grad()
        model(torch.tensor([[2.0 * dist.get_rank()]]))["y"].sum().backward()
        assert model.module.weight.grad.item() == 1


if __name__ == "__main__":
    lightning_sees_each_sample_once()
    gradients_equal_those_of_one_process()
    a_returned_batch_has_its_gradients_averaged()
    with tempfile.TemporaryDirectory() as path:
        trainer_evaluates_padded_fields(path)
    accelerate_loses_nothing(Accelerator(cpu=True))
    print(f"rank {dist.get_rank()} of {dist.get_world_size()} agrees", flush=True)
    dist.destroy_process_group()
