"""Trains a word tagger with DistributedDataParallel on the CPU:

    torchrun --nproc-per-node 2 examples/train_on_ranks.py

The words are those of Python's own manual, spelt in bytes, and the tag says whether a word
is a keyword. Ranks hold different numbers of words, so the loss is scaled by their total.
"""

import argparse
import keyword
from pydoc_data.topics import topics

import torch
import torch.distributed as dist

# Imported later, it would keep the process group's threads alive, and they can abort the exit.
import torch.distributed.nn
from datasets import Dataset
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader

from foldedtensor import Batch, Field, fold_collate
from foldedtensor.collate import ArrowDataset, TokenBudgetSampler

collate = fold_collate(
    {
        "bytes": Field(("line", "word", "byte"), data_dims=("line", "byte")),
        "tags": Field(("line", "word"), data_dims=("word",)),
    }
)


def load_lines() -> Dataset:
    lines = [line.split() for text in topics.values() for line in text.splitlines() if line]
    return Dataset.from_dict(
        {
            "bytes": [[list(word.encode()) for word in line] for line in lines],
            "tags": [[int(keyword.iskeyword(word)) for word in line] for line in lines],
        }
    )


class Tagger(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(256, 32)
        self.head = nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, batch: Batch) -> Tensor:
        """The loss, summed over the words."""
        words = self.embed(batch["bytes"]).pool("word", "sum").refold("word")
        return cross_entropy(self.head(words), batch["tags"], reduction="sum")


def backward(model: DistributedDataParallel, batch: Batch) -> float:
    """Leaves the gradient of the mean loss over all ranks' words, and returns that loss."""
    loss = model(batch)
    totals = torch.tensor([loss.item(), len(batch["tags"])])
    dist.all_reduce(totals)
    words = totals[1].clamp(min=1)
    # DistributedDataParallel divides the sum of the gradients by the number of ranks.
    (loss * dist.get_world_size() / words).backward()
    return (totals[0] / words).item()


def train(epochs: int) -> None:
    torch.manual_seed(0)
    dataset = load_lines()
    sampler = TokenBudgetSampler(dataset["bytes"], max_tokens=2048)
    loader = DataLoader(ArrowDataset(dataset), batch_sampler=sampler, collate_fn=collate)
    model = DistributedDataParallel(Tagger())
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)
    for epoch in range(epochs):
        sampler.set_epoch(epoch)
        total = 0.0
        for batch in loader:
            total += backward(model, batch)
            optimizer.step()
            optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"epoch {epoch}: {len(loader)} steps a rank, loss {total / len(loader):.4f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    train(options.epochs)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
