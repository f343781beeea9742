"""What keeping the structure adds to a small operation."""

import torch
from torch.nn.functional import linear

import foldedtensor

from .harness import OLD, OURS, Contender, agreed_race, old_release
from .report import print_row

WEIGHT = torch.ones(4, 4)
OPERATIONS = {
    "`x + x`": lambda x: x + x,
    "`x.relu()`": lambda x: x.relu(),
    "`linear(x, weight)`": lambda x: linear(x, WEIGHT),
    "`x.sum(-1)`": lambda x: x.sum(-1),
    "`x.double()`": lambda x: x.double(),
}


def main() -> None:
    print("\n### Time added to a plain tensor's, on shape (2, 3, 4)\n")
    print_row(["Operation", "Plain", "Added by us", "Added by 0.4.0", "Ours / 0.4.0"], header=True)
    plain, lengths = torch.ones(2, 3, 4), [[2], [3, 1]]
    tensors = {
        OURS: foldedtensor.as_folded_tensor(plain, lengths=lengths),
        OLD: old_release().as_folded_tensor(plain, lengths=lengths),
        "plain": plain,
    }
    for label, operation in OPERATIONS.items():
        times = agreed_race(
            {name: Contender(operation, lambda x=x: x) for name, x in tensors.items()}
        )
        ours, old = times[OURS] - times["plain"], times[OLD] - times["plain"]
        print_row([label, times["plain"], ours, old, f"{ours / old:.2f}"])
