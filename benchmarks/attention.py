"""`attention` beside torch's ways to attend in uneven rows, and a transformer that stays flat."""

from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from foldedtensor import FoldedTensor, as_folded_tensor, attention

from .harness import in_turns
from .report import print_row

HEADS, WIDTH, LEAVES = 4, 32, 10_000
LENGTHS: dict[str, Callable[[np.random.Generator], int]] = {
    "2 to 12": lambda rng: rng.integers(2, 13),
    "5 to 40": lambda rng: rng.integers(5, 41),
    "log-normal, up to 500": lambda rng: min(1 + int(rng.lognormal(3.5, 1)), 500),
    "100 to 500": lambda rng: rng.integers(100, 501),
}


def _attend(*tensors: Tensor, mask: Tensor | None = None) -> Tensor:
    """On (row, leaf, head, width)."""
    mask = None if mask is None else mask[:, None, None]
    return scaled_dot_product_attention(*[x.transpose(1, 2) for x in tensors], mask).transpose(1, 2)


def in_groups(lengths: Tensor, groups: int) -> Callable[..., Tensor]:
    """Rows sorted by length, in groups with equal shares of the leaves. The indices are ready."""
    starts, order = lengths.cumsum(0) - lengths, lengths.argsort()
    shares = (lengths[order].cumsum(0) - 1) * groups // lengths.sum()
    masks, cells = [], []
    for rows in order.split(shares.unique_consecutive(return_counts=True)[1].tolist()):
        places = torch.arange(lengths[rows].max())
        masks.append(places < lengths[rows, None])
        cells.append((starts[rows, None] + places).where(masks[-1], 0).flatten())
    there, is_leaf = torch.cat(cells), torch.cat([mask.flatten() for mask in masks])
    back = is_leaf.nonzero()[:, 0][there[is_leaf].argsort()]

    def run(*tensors: Tensor) -> Tensor:
        parts = [x.index_select(0, there).split(list(map(len, cells))) for x in tensors]
        results = [
            _attend(*[x.unflatten(0, mask.shape) for x in own], mask=mask).flatten(0, 1)
            for mask, *own in zip(masks, *parts, strict=True)
        ]
        return torch.cat(results).index_select(0, back)

    return run


def ways(lengths: list[int]) -> dict[str, Callable[..., Tensor]]:
    """Each takes and gives flat tensors."""
    offsets, counts = torch.tensor([0, *lengths]).cumsum(0), torch.tensor(lengths)
    bounds = {"min_seqlen": min(lengths), "max_seqlen": max(lengths)}

    def ours(*tensors: Tensor) -> Tensor:
        layout = FoldedTensor(tensors[0], [[len(lengths)], lengths], (1,))
        return attention(*map(layout.with_data, tensors), 0).as_tensor()

    def jagged(*tensors: Tensor) -> Tensor:
        nested = [torch.nested.nested_tensor_from_jagged(x, offsets, **bounds) for x in tensors]
        return _attend(*nested).values()

    def by_row(*tensors: Tensor) -> Tensor:
        rows = zip(*[x[None].split(lengths, 1) for x in tensors], strict=True)
        return torch.cat([_attend(*row) for row in rows], 1)[0]

    grouped = {f"{groups} groups": in_groups(counts, groups) for groups in (4, 8, 16)}
    return {
        "ours": ours,
        "padded": in_groups(counts, 1),
        "jagged": jagged,
        "by row": by_row,
    } | grouped


def kernels(threads: int) -> None:
    print(f"\n### `attention` on {LEAVES:,} leaves, {threads} thread(s), in ms\n")
    print_row(
        ["Lengths", "Work", "Ours", "Padded", "Jagged", "By row", "Groups", "Speed-up"], header=True
    )
    for training in (True, False):
        work, speed_ups = "with backward" if training else "inference", []
        for label, draw in LENGTHS.items():
            rng, lengths = np.random.default_rng(1), []
            while sum(lengths) < LEAVES:
                lengths.append(int(draw(rng)))
            shape = sum(lengths), HEADS, WIDTH
            inputs = [torch.randn(shape, requires_grad=training) for _ in range(3)]
            grad = torch.randn(shape)

            def step(way: Callable[..., Tensor], inputs: Any = inputs, grad: Tensor = grad) -> Any:
                result = way(*inputs)
                return result, torch.autograd.grad(
                    result, inputs, grad
                ) if result.requires_grad else ()

            steps = {name: partial(step, way) for name, way in ways(lengths).items()}
            first, results = in_turns(list(steps.values()), 1)
            for result in results[1:]:
                torch.testing.assert_close(result, results[0], rtol=1e-3, atol=1e-3)
            times = dict(zip(steps, first, strict=True))
            close = [name for name in steps if name == "ours" or times[name] < 3 * min(first[1:])]
            times |= zip(close, in_turns([steps[name] for name in close], 7)[0], strict=True)
            ours, *peers = times.values()
            speed_ups.append(min(peers) / ours)
            print_row([label, work, ours, *peers[:3], min(peers[3:]), f"{speed_ups[-1]:.1f}x"])
        print_row(["Geometric mean", work, *[""] * 5, f"{geometric_mean(speed_ups):.2f}x"])


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        size = HEADS * WIDTH
        self.project = nn.Sequential(nn.LayerNorm(size), nn.Linear(size, 3 * size))
        self.mix = nn.Linear(size, size)
        self.feed = nn.Sequential(
            nn.LayerNorm(size), nn.Linear(size, 4 * size), nn.GELU(), nn.Linear(4 * size, size)
        )

    def forward(self, x: Tensor, attend: Callable[..., Tensor]) -> Tensor:
        inputs = self.project(x).unflatten(-1, (3, HEADS, WIDTH)).unbind(-3)
        x = x + self.mix(attend(*inputs).flatten(-2))
        return x + self.feed(x)


def two_levels(threads: int) -> None:
    """Two layers over the words of each sentence, and two over the sentences of each document."""
    rng, blocks = np.random.default_rng(1), nn.ModuleList(Block() for _ in range(4))
    sizes = [rng.lognormal(2.8, 0.6, rng.integers(2, 23)).astype(int) + 1 for _ in range(32)]
    docs = [[torch.randn(n, HEADS * WIDTH) for n in doc] for doc in sizes]
    flat = as_folded_tensor(docs, ("word",), ("doc", "sent", "word"))
    sentences, words = flat.size("sent"), flat.size("word")
    even = torch.randn(sentences // 32 * 32, round(words / (sentences // 32 * 32)), HEADS * WIDTH)
    rows = flat.refold("sent", "word")
    by_doc = rows.pool("sent").refold("doc", "sent")

    def ours() -> Tensor:
        x = flat
        for dim, layers in (("sent", blocks[:2]), ("doc", blocks[2:])):
            for block in layers:
                x = block(x, partial(attention, dim=dim))
            x = x.pool(dim)
        return x.as_tensor()

    def dense(x: Tensor, masks: tuple[Any, Any]) -> Tensor:
        for mask, layers in zip(masks, (blocks[:2], blocks[2:]), strict=True):
            if x.ndim == 2:
                x = (
                    x.view(32, -1, x.shape[1])
                    if mask is None
                    else x[(mask.flatten().cumsum(0) - 1).view(mask.shape)]
                )
            for block in layers:
                x = block(x, partial(_attend, mask=mask))
            x = x.mean(1) if mask is None else (x * mask[..., None]).sum(1) / mask.sum(1)[:, None]
        return x

    def step(forward: Callable[[], Tensor], training: bool) -> Tensor:
        with torch.set_grad_enabled(training):
            result = forward()
        if training:
            blocks.zero_grad()
            result.square().sum().backward()
        return result.detach()

    print(f"\n### A two-level transformer on {words:,} words, {threads} thread(s), in ms\n")
    print_row(["Work", "Ours", "Even rows", "Padded", "Ours / even", "Speed-up"], header=True)
    padded = partial(dense, rows.as_tensor(), (rows.mask, by_doc.mask))
    for training in (False, True):
        forwards = ours, partial(dense, even, (None, None)), padded
        times, results = in_turns([partial(step, forward, training) for forward in forwards], 4)
        torch.testing.assert_close(results[0], results[2], rtol=1e-3, atol=1e-3)
        # The even rows have nearly, but not exactly, as many words.
        times[1] *= words / even[..., 0].numel()
        ratios = f"{times[0] / times[1]:.2f}", f"{times[2] / times[0]:.1f}x"
        print_row(["training" if training else "inference", *times, *ratios])


def main() -> None:
    torch.manual_seed(0)
    kernels(torch.get_num_threads())
    two_levels(torch.get_num_threads())
