"""Whole shuffled epochs through a DataLoader, as times per batch."""

import statistics
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice
from time import perf_counter
from typing import Any

import datasets
import numpy as np
import pyarrow as pa
import torch
from torch.utils.data import DataLoader

from foldedtensor import Field, fold_collate
from foldedtensor.collate import ArrowDataset

from .collate import FIELDS, documents, old_collate
from .data import nested
from .harness import OLD, OURS, Contender, agreed_race, old_release
from .memory import resident
from .report import print_row

BATCH_SIZE = 32
NAMES = ("doc", "sent", "token")
Case = tuple[str, dict[str, DataLoader]]


def shuffled(dataset: Any, collate: Callable[[Any], Any], **options: Any) -> DataLoader:
    generator = torch.Generator()
    sampler = torch.utils.data.RandomSampler(dataset, generator=generator)
    return DataLoader(dataset, BATCH_SIZE, sampler=sampler, collate_fn=collate, **options)


def on_disk(table: pa.Table, folder: str) -> datasets.Dataset:
    path = tempfile.mkdtemp(dir=folder)
    datasets.Dataset(table, fingerprint="benchmark").save_to_disk(path)
    return datasets.load_from_disk(path)


class NumpyGather:
    """The fastest way found without an extension: index the flat buffers with NumPy.

    It first copies the column into one chunk, which is not timed.
    """

    def __init__(self, dataset: datasets.Dataset):
        docs = dataset.data.column("ids").combine_chunks()
        self.docs, self.sents = docs.offsets.to_numpy(), docs.values.offsets.to_numpy()
        self.ids = docs.values.values.to_numpy()

    def __len__(self) -> int:
        return len(self.docs) - 1

    def __getitems__(self, rows: list[int]) -> np.ndarray:
        return np.array(rows)

    def collate(self, rows: np.ndarray) -> dict[str, torch.Tensor]:
        bounds = list(zip(self.docs[rows].tolist(), self.docs[rows + 1].tolist(), strict=True))
        sents = self.sents
        ids = np.concatenate([self.ids[sents[begin] : sents[end]] for begin, end in bounds])
        counts = self.docs[rows + 1] - self.docs[rows]
        present = np.arange(counts.max()) < counts[:, None]
        at = (self.docs[rows][:, None] + np.arange(counts.max()))[present]
        lengths = np.zeros(present.shape, np.int32)
        lengths[present] = sents[at + 1] - sents[at]
        mask = np.arange(lengths.max(), dtype=np.int32) < lengths[..., None]
        padded = np.zeros(mask.shape, np.int64)
        padded[mask] = ids
        return {"ids": torch.from_numpy(padded)}


def old_nested(rows: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    data = [row["ids"] for row in rows]
    return {"ids": old_release().as_folded_tensor(data, (0, 1, 2), NAMES, torch.long)}


def nested_table() -> pa.Table:
    ids = nested(1_200_000, [(10, 20), (10, 40)])
    return pa.table({"ids": pa.array(ids, pa.list_(pa.list_(pa.int32())))})


def nested_case(folder: str) -> Case:
    dataset = on_disk(nested_table(), folder)
    gather = NumpyGather(dataset)
    return "Depth 3, 12,000 ids a batch", {
        OURS: shuffled(ArrowDataset(dataset), fold_collate({"ids": NAMES})),
        f"rows + {OLD}": shuffled(dataset, old_nested),
        "Arrow + NumPy": shuffled(gather, gather.collate),
    }


def with_mask(batch: Any) -> Any:
    batch["attention_mask"] = batch["input_ids"].mask.long()
    return batch


def flat_cases(folder: str) -> Iterator[Case]:
    import tokenizers
    import transformers

    vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[PAD]": 0}, "[PAD]"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, pad_token="[PAD]")
    ids = pa.array(nested(400_000, [(20, 230)]), pa.list_(pa.int32()))
    tags = [[token % 9 for token in row] for row in ids.to_pylist()]
    names = ("doc", "token")
    for label, labels, field, peer in (
        ("class", [row[0] for row in tags], names[:1], "DataCollatorWithPadding"),
        ("token", tags, Field(names, pad_value=-100), "DataCollatorForTokenClassification"),
    ):
        dataset = on_disk(pa.table({"input_ids": ids, "labels": labels}), folder)
        collate = fold_collate({"input_ids": names, "labels": field}, transforms=[with_mask])
        yield (
            f"4,000 token ids a batch, {label} labels",
            {
                OURS: shuffled(ArrowDataset(dataset), collate),
                f"rows + {peer}": shuffled(dataset, getattr(transformers, peer)(tokenizer)),
            },
        )


def old_six_fields(samples: list[dict[str, Any]]) -> dict[str, torch.Tensor]:
    fold = old_release().as_folded_tensor
    return {
        **old_collate(samples),
        "weights": fold([sample["weights"] for sample in samples], (2,), dtype=torch.float),
        "label": torch.tensor([sample["label"] for sample in samples]),
    }


def workers_case() -> Case:
    samples = documents(800_000)
    for at, sample in enumerate(samples):
        sample |= {"weights": [[n / 4 for n in row] for row in sample["tags"]], "label": at % 3}
    fields = {**FIELDS, "weights": FIELDS["tags"], "label": ("doc",)}
    options = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
    old_release()  # Before the workers fork, so that both sides know its class.
    return "2 workers, 6 fields, samples in lists", {
        OURS: shuffled(samples, fold_collate(fields), **options),
        OLD: shuffled(samples, old_six_fields, **options),
    }


def time_per_batch(loaders: dict[str, DataLoader]) -> dict[str, float]:
    def contender(loader: DataLoader) -> Contender:
        def run(_: Any) -> DataLoader:
            for _batch in loader:
                pass
            return loader

        def batches(_: Any) -> list[dict[str, Any]]:
            loader.sampler.generator.manual_seed(0)
            return [dict(batch) for batch in loader]

        return Contender(run, result=batches)

    times = agreed_race({name: contender(loader) for name, loader in loaders.items()})
    return {name: time / len(loaders[name]) for name, time in times.items()}


def print_against_peers(folder: str) -> None:
    print("\n### A shuffled epoch through DataLoader, per batch of 32\n")
    print_row(["Case", "Ours", "Peer", "Its time", "Speed-up"], header=True)
    for label, loaders in (nested_case(folder), *flat_cases(folder), workers_case()):
        times = time_per_batch(loaders)
        ours = times.pop(OURS)
        for peer, time in times.items():
            print_row([label, ours, peer, time, f"{time / ours:.1f}x"])


def private_mib() -> float:
    """The process's memory, without the pages of mapped files. Linux only."""
    return resident("RssAnon")


def short_rows(count: int) -> pa.Table:
    offsets = np.r_[0, np.random.default_rng(0).integers(1, 8, count).cumsum()]
    return pa.table({"ids": pa.ListArray.from_arrays(offsets, np.ones(offsets[-1], np.int32))})


def print_scaling(folder: str) -> None:
    print("\n### Larger datasets: µs per batch in the second epoch, and MiB of memory\n")
    print_row(
        ["Dataset", "Rows", "Per batch", "MiB to open", "MiB gained in an epoch"], header=True
    )
    table = nested_table()
    for label, make in (
        ("Depth 3", lambda: table),
        ("Depth 3", lambda: pa.concat_tables([table] * 10)),
        ("Depth 3", lambda: pa.concat_tables([table] * 100)),
        ("1 to 7 ids a row", lambda: short_rows(100_000)),
        ("1 to 7 ids a row", lambda: short_rows(1_000_000)),
        ("1 to 7 ids a row", lambda: short_rows(10_000_000)),
    ):
        stored = on_disk(make(), folder)
        before = private_mib()
        dataset = ArrowDataset(stored)
        opening = private_mib() - before
        loader = shuffled(dataset, fold_collate())
        # The first batch makes torch's sampler list the whole order.
        batches = iter(loader)
        next(batches)
        before = private_mib()
        for _ in islice(batches, len(loader) - 2):
            pass
        gained = private_mib() - before
        del batches

        times, last = [], perf_counter()
        for _ in islice(loader, 20_000):
            times.append(perf_counter() - last)
            last = perf_counter()
        print_row([label, f"{len(dataset):,}", statistics.median(times) * 1e6, opening, gained])


def main() -> None:
    datasets.disable_progress_bars()
    with tempfile.TemporaryDirectory() as folder:
        print_against_peers(folder)
        print_scaling(folder)
