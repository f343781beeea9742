"""Checks that contenders agree, times them in turns, and prints tables."""

import gc
import importlib.util
import statistics
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import torch

OURS, OLD, COPY = "ours", "0.4.0", "copy"
SECONDS_PER_CONTENDER = 0.15


@cache
def old_release() -> ModuleType:
    """foldedtensor 0.4.0, imported under another name."""
    path = Path(__file__).parents[1] / "build/peers/foldedtensor/__init__.py"
    if not path.exists():
        sys.exit("foldedtensor 0.4.0 is not installed in build/peers; run `make benchmark`")
    spec = importlib.util.spec_from_file_location("old_foldedtensor", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@dataclass
class Contender:
    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None
    """Makes a new input for each run, untimed, so that no run finds a warm cache."""
    result: Callable[[Any], Any] = lambda output: output
    """Brings the output to the form in which contenders are compared."""


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.as_subclass(torch.Tensor)


def _seconds(contender: Contender, calls: int) -> float:
    inputs = [contender.prepare() for _ in range(calls)]
    run = contender.run
    start = perf_counter()
    for given in inputs:
        run(given)
    return (perf_counter() - start) / calls


def race(contenders: dict[str, Contender]) -> dict[str, float]:
    """Each contender's median time in µs. All but `COPY` must give our result."""
    expected = None
    for name, contender in contenders.items():
        found = _plain(contender.result(contender.run(contender.prepare())))
        if name == OURS:
            expected = found
        elif name != COPY:
            torch.testing.assert_close(
                found, expected, rtol=1e-3, atol=1e-3, msg=lambda text, who=name: f"{who}: {text}"
            )
    del expected, found

    times: dict[str, list[float]] = {name: [] for name in contenders}
    gc.disable()
    for _ in range(3):
        for name, contender in contenders.items():
            calls = max(1, min(50, int(2e-4 / _seconds(contender, 1))))
            stop = perf_counter() + SECONDS_PER_CONTENDER / 3
            times[name].append(_seconds(contender, calls))
            while perf_counter() < stop:
                times[name].append(_seconds(contender, calls))
    gc.enable()
    return {name: statistics.median(seconds) * 1e6 for name, seconds in times.items()}


def print_row(cells: Iterable[Any], header: bool = False) -> None:
    texts = [f"{x:,.{0 if x >= 100 else 1}f}" if isinstance(x, float) else str(x) for x in cells]
    print(f"| {' | '.join(texts)} |", flush=True)
    if header:
        print("|---" * len(texts) + "|")


def table(title: str, cases: Iterable[tuple[str, dict[str, Contender]]]) -> None:
    """A row for each case, with our speed-up over its fastest peer."""
    print(f"\n### {title}\n")
    print_row(["Case", "Ours", "Fastest peer", "Its time", "Speed-up", "Ours / copy"], header=True)
    speed_ups, over_old = [], []
    for label, contenders in cases:
        times = race(contenders)
        ours, copy = times.pop(OURS), times.pop(COPY, None)
        peer = min(times, key=times.__getitem__)
        speed_ups.append(times[peer] / ours)
        if OLD in times:
            over_old.append(times[OLD] / ours)
        against_copy = f"{ours / copy:.2f}" if copy else ""
        print_row([label, ours, peer, times[peer], f"{speed_ups[-1]:.1f}x", against_copy])
    for against, ratios in (("the fastest peer", speed_ups), (OLD, over_old)):
        if ratios:
            mean = statistics.geometric_mean(ratios)
            print(f"\nOver {against}: geometric mean {mean:.1f}x, worst {min(ratios):.1f}x.")
