"""accelerate, Lightning and torchdata, in one process."""

import lightning
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from accelerate.state import GradientState
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from foldedtensor import Batch, as_folded_tensor, fold_collate
from foldedtensor.collate import ArrowDataset, TokenBudgetSampler

from . import tagger

QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
}


def budgeted(loader=DataLoader, seed=0, **options):
    dataset = tagger.dataset()
    sampler = TokenBudgetSampler(dataset["ids"], 18, seed=seed)
    return loader(
        ArrowDataset(dataset), batch_sampler=sampler, collate_fn=tagger.collate, **options
    )


def two_epochs():
    sampler, batches = budgeted().batch_sampler, []
    for epoch in range(2):
        sampler.set_epoch(epoch)
        batches += [[tagger.ROWS[at] for at in batch] for batch in sampler]
    return batches


def test_accelerate_trains_like_a_plain_loop():
    accelerator, model = Accelerator(cpu=True), tagger.Tagger()
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    model, optimizer, loader = accelerator.prepare(model, optimizer, budgeted())
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            accelerator.backward(model(**batch)["loss"])
            optimizer.step()
    expected = tagger.trained_by_hand(two_epochs(), 0.1)
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def as_a_dict(rows):
    return {**tagger.collate(rows)}


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("placed", [False, True])
@pytest.mark.parametrize("collate", [tagger.collate, as_a_dict])
def test_accelerate_gathers_flat_fields_whole(collate, placed, workers):
    accelerator, found = Accelerator(cpu=True, device_placement=placed), [[], [], [], []]
    loader = DataLoader(tagger.ROWS, 4, collate_fn=collate, num_workers=workers)
    for batch in accelerator.prepare(loader):
        labels = batch["labels"]
        results = labels, labels.as_tensor(), labels.tolist(), torch.tensor(0.5).repeat(4)
        for rows, result in zip(found, results, strict=True):
            rows += list(accelerator.gather_for_metrics(result))
    assert found == [tagger.LABELS] * 3 + [[0.5] * 11]


@pytest.mark.parametrize(
    "collate",
    [
        lambda rows: fold_collate(data_dims=(1,))(rows).as_tensor(),
        lambda rows: as_folded_tensor(rows, (1,)),
    ],
)
def test_leaves_are_not_taken_for_a_repeated_loss(collate):
    accelerator = Accelerator(cpu=True)
    loader = accelerator.prepare(DataLoader([[1.0]] * 4 + [[1.0] * 4], 4, collate_fn=collate))
    assert [len(accelerator.gather_for_metrics(batch)) for batch in loader] == [4, 4]


@pytest.mark.parametrize("dispatch", [False, True])
def test_a_loader_that_is_not_ours_is_never_touched(dispatch):
    options = DataLoaderConfiguration(dispatch_batches=dispatch)
    loader = Accelerator(cpu=True, dataloader_config=options).prepare(DataLoader(range(5), 4))
    for _ in loader:
        before = loader.remainder
        for workers in (0, 1):
            for batch in DataLoader(tagger.ROWS, 6, collate_fn=tagger.collate, num_workers=workers):
                batch.to("cpu")
        assert loader.remainder is before


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("as_tuples", [False, True])
def test_accelerate_cuts_no_tuple_and_no_bare_tensor(workers, as_tuples):
    rows = [[n] * 3 for n in range(6)]
    collate = fold_collate(full_names=("doc", "word"), data_dims=("word",))
    samples = [(row, 0) for row in rows] if as_tuples else rows

    def gathered(dispatch):
        options = DataLoaderConfiguration(dispatch_batches=dispatch)
        accelerator = Accelerator(cpu=True, dataloader_config=options)
        loader = accelerator.prepare(
            DataLoader(samples, 4, collate_fn=collate, num_workers=workers)
        )
        try:
            batches = [accelerator.gather_for_metrics(batch) for batch in loader]
        finally:
            GradientState._reset_state()
        return torch.cat([batch[0] if as_tuples else batch for batch in batches]).tolist()

    assert gathered(dispatch=False) == [n for row in rows for n in row]
    with pytest.raises(ValueError, match="dispatch_batches=False"):
        gathered(dispatch=True)


class Lit(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.model, self.seen = tagger.Tagger(), []

    def training_step(self, batch):
        assert type(batch) is Batch
        self.seen += batch["n"].tolist()
        return self.model(**batch)["loss"]

    def predict_step(self, batch):
        return batch["labels"].with_data(self.model(**batch)["logits"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


@pytest.mark.filterwarnings("ignore")
def test_lightning_trains_like_a_plain_loop():
    trainer, lit = lightning.Trainer(max_epochs=2, **QUIET), Lit()
    trainer.fit(lit, budgeted())
    expected = tagger.trained_by_hand(two_epochs(), 0.1)
    torch.testing.assert_close(lit.model.state_dict(), expected.state_dict())

    loader = DataLoader(ArrowDataset(tagger.dataset()), 4, collate_fn=tagger.collate)
    docs = [doc for logits in trainer.predict(lit, loader) for doc in logits.to_nested_lists()]
    assert list(map(len, docs)) == [len(row["labels"]) for row in tagger.ROWS]


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


@pytest.mark.filterwarnings("ignore:'set_vital'")
@pytest.mark.parametrize("workers", [0, 2])
def test_the_sampler_resumes(workers):
    def fresh(**options):
        return budgeted(StatefulDataLoader, num_workers=workers, **options)

    loader, states, seen = fresh(), [], []
    loader.batch_sampler.set_epoch(3)
    for batch in loader:
        seen += numbers([batch])
        states.append(loader.state_dict())
    finished = loader.state_dict()
    loader.batch_sampler.set_epoch(4)
    following = numbers(loader)
    assert following != seen

    for done, state in enumerate(states, 1):
        resumed = fresh()
        resumed.load_state_dict(state)
        assert numbers(resumed) == seen[done:]
    resumed = fresh()
    resumed.load_state_dict(finished)
    resumed.batch_sampler.set_epoch(4)
    assert numbers(resumed) == following

    other = fresh(seed=1)
    other.load_state_dict(states[0])
    with pytest.raises(ValueError, match="'seed': 0"):
        list(other)


@pytest.mark.filterwarnings("ignore:'set_vital'")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_stream_resumes(workers):
    def fresh():
        stream = ArrowDataset(tagger.dataset().to_iterable_dataset(num_shards=2))
        return StatefulDataLoader(stream, 2, collate_fn=tagger.collate, num_workers=workers)

    loader, resumed = fresh(), fresh()
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(loader.state_dict())
    assert numbers(resumed) == numbers(fresh())[2:] != []
