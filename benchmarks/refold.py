"""Between the flat and the padded layout."""

from collections.abc import Iterator

import torch
from torch.nn.utils.rnn import pad_sequence

import foldedtensor

from .data import fresh, offsets_of, row_lengths
from .harness import COPY, OLD, OURS, Contender, old_release, table


def both_ways(lengths: torch.Tensor, width: int) -> Iterator[tuple[str, dict[str, Contender]]]:
    flat = torch.randn(int(lengths.sum()), width)
    sizes, offsets = lengths.tolist(), offsets_of(lengths)
    padded, longest = pad_sequence(flat.split(sizes), True), max(sizes)

    def releases(data: torch.Tensor, dims: tuple[str, ...]) -> dict[str, Contender]:
        modules = {OURS: foldedtensor, OLD: old_release()}
        return {
            name: Contender(lambda x: x.refold(dims), fresh(module, data, lengths, data is padded))
            for name, module in modules.items()
        } | {COPY: Contender(lambda _: padded.clone())}

    def jagged() -> torch.Tensor:
        return torch.nested.nested_tensor_from_jagged(flat, offsets, max_seqlen=longest)

    yield (
        "to padded",
        releases(flat, ("row", "leaf"))
        | {
            "pad_sequence": Contender(lambda _: pad_sequence(flat.split(sizes), True)),
            "jagged": Contender(lambda x: x.to_padded_tensor(0), jagged),
        },
    )
    yield (
        "to flat",
        releases(padded, ("leaf",))
        | {
            "mask": Contender(lambda _: padded[torch.arange(longest) < lengths[:, None]]),
        },
    )


def cases() -> Iterator[tuple[str, dict[str, Contender]]]:
    for leaves, bounds in ((500, (5, 40)), (12_000, (5, 40)), (12_000, (1, 3))):
        for width in (1, 64, 384):
            for way, contenders in both_ways(row_lengths(leaves, bounds), width):
                yield f"{leaves:,} x {width}, rows of {bounds[0]}-{bounds[1]}, {way}", contenders


def main() -> None:
    table("Refolding float32 (the copy is a clone of the padded tensor)", cases())
