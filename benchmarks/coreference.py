"""The head of `examples/coreference.py`, beside the same head on padded tensors."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from examples.coreference import ANTECEDENTS, KEPT_PER_WORD, MAX_WIDTH, CoreferenceHead
from foldedtensor import as_folded_tensor

from .harness import OURS, in_turns
from .memory import in_new_process, peak_of
from .report import print_row

SIZE = 128


def folded(head: CoreferenceHead, words: Any) -> Tensor:
    found = head(words)
    return found["scores"].sum("span").mean() + found["links"].sum(("span", "other")).mean()


def padded(head: CoreferenceHead, words: Any) -> Tensor:
    """Documents are rows of words. Each word starts `MAX_WIDTH` spans, some of them masked."""
    left = words.count("word").align_as(words) - words.positions("word")
    rows, left = words.refold("doc", "word").as_tensor(), left.refold("doc", "word").as_tensor()
    sizes = torch.arange(1, MAX_WIDTH + 1)
    is_span = (sizes <= left[..., None]).flatten(1)

    beyond = torch.nn.functional.pad(rows, (0, 0, 0, MAX_WIDTH - 1))
    inside = beyond.unfold(1, MAX_WIDTH, 1).mT
    scores = (
        head.attention(beyond)
        .unfold(1, MAX_WIDTH, 1)
        .masked_fill(sizes > sizes[:, None], -torch.inf)
    )
    parts = rows[:, :, None], inside, scores.softmax(-1) @ inside, head.widths(sizes)
    states = head.project(torch.cat(torch.broadcast_tensors(*parts), -1).flatten(1, 2)).tanh()
    scores = head.mention(states).view(is_span.shape)

    budgets = ((left > 0).sum(1) * KEPT_PER_WORD).ceil()
    places = torch.arange(int(budgets.max()))
    is_kept = places < budgets[:, None]
    kept = scores.masked_fill(~is_span, -torch.inf).topk(len(places)).indices
    kept = kept.masked_fill(~is_kept, is_span.shape[1] - 1).sort().values
    best, later = scores.gather(1, kept), states.gather(1, kept[..., None].expand(-1, -1, SIZE))

    before = places[:, None] - torch.arange(1, ANTECEDENTS + 1)
    is_link, earlier = is_kept[..., None] & (before >= 0), later[:, before.clamp(min=0)]
    later = later[:, :, None]
    links = head.link(torch.cat([later * earlier, (later - earlier).abs()], -1)).view(is_link.shape)
    links = links + best[..., None] + best[:, before.clamp(min=0)]
    return (scores * is_span).sum(1).mean() + (links * is_link).sum((1, 2)).mean()


FORMS = {OURS: folded, "padded tensors": padded}


def stepper(name: str, documents: int) -> tuple[Callable[[], Tensor], Any]:
    """Documents have a log-normal number of sentences, each of 5 to 40 words."""
    rng = random.Random(0)
    torch.manual_seed(0)
    sentences = [round(rng.lognormvariate(2.3, 0.7)) + 1 for _ in range(documents)]
    lengths = [[documents], sentences, [rng.randint(5, 40) for _ in range(sum(sentences))]]
    head, values = CoreferenceHead(SIZE), torch.randn(sum(lengths[2]), SIZE, requires_grad=True)
    fold = partial(as_folded_tensor, values, ("word",), ("doc", "sent", "word"), lengths=lengths)

    def step() -> Tensor:
        loss = FORMS[name](head, fold())
        loss.backward()
        return loss.detach()

    return step, fold()


def peak(name: str, threads: int) -> float:
    torch.set_num_threads(threads)
    stepper(name, 1)[0]()
    return peak_of(stepper(name, 16)[0])[1]


def main() -> None:
    steps, words = zip(*[stepper(name, 16) for name in FORMS], strict=True)
    times, losses = in_turns(list(steps), 3)
    torch.testing.assert_close(*losses, rtol=1e-3, atol=0)
    padding = 1 - words[0].refold("doc", "word").mask.float().mean()
    print(f"\n### The coreference head on {len(words[0]):,} words, with {padding:.0%} of padding\n")
    print_row(["Head on", "Time in ms", "Peak in MiB"], header=True)
    for name, time in zip(FORMS, times, strict=True):
        print_row([name, time, in_new_process(peak, name, torch.get_num_threads())])
