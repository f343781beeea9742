"""Checks that contenders agree, and times them in turns."""

import gc
import importlib.util
import math
import statistics
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from time import perf_counter
from types import ModuleType
from typing import Any

import torch

from foldedtensor import kernels

OURS, OLD, COPY = "ours", "0.4.0", "copy"
ROUNDS, SECONDS_PER_TURN = 5, 0.012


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


@contextmanager
def on_backend(name: str) -> Iterator[None]:
    """Runs CPU tensors through this backend of `foldedtensor.kernels`."""
    before, kernels.ON_CPU = kernels.ON_CPU, getattr(kernels, name)
    try:
        yield
    finally:
        kernels.ON_CPU = before


@dataclass
class Contender:
    run: Callable[[Any], Any]
    prepare: Callable[[], Any] = lambda: None
    """Makes a new input for each run, untimed, so that no run finds a warm cache."""
    result: Callable[[Any], Any] = lambda output: output
    """Brings the output to the form in which contenders are compared."""

    def outcome(self) -> Any:
        return _plain(self.result(self.run(self.prepare())))


Contenders = dict[str, Contender]


def copying(size: int) -> Contender:
    """A clone of this many bytes. Above 32 MiB, where each gets new pages, NumPy's is faster."""
    source = torch.ones(size // 4 + 1)
    copy = source.clone if size < 2**25 else source.numpy().copy
    return Contender(lambda _: copy())


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    return value.as_subclass(torch.Tensor) if isinstance(value, torch.Tensor) else value


def _seconds(contender: Contender, calls: int) -> float:
    inputs = [contender.prepare() for _ in range(calls)]
    run = contender.run
    start = perf_counter()
    for given in inputs:
        run(given)
    return (perf_counter() - start) / calls


def disagreeing(contenders: Contenders, tolerance: float = 1e-3) -> list[str]:
    """The peers that refuse the input, or give another result than ours."""
    expected, names = contenders[OURS].outcome(), []
    for name, contender in contenders.items():
        try:
            if name not in (OURS, COPY):
                torch.testing.assert_close(
                    contender.outcome(), expected, rtol=tolerance, atol=tolerance, check_dtype=False
                )
        except (AssertionError, RuntimeError, TypeError, ValueError, IndexError):
            names.append(name)
    return names


def race(contenders: Contenders) -> dict[str, float]:
    """Each contender's median time in µs. Peers far behind the best one drop out early."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    running = dict(contenders)
    gc.disable()
    for _ in range(ROUNDS):
        for name, contender in running.items():
            calls = max(1, min(50, int(2e-4 / _seconds(contender, 1))))
            stop = perf_counter() + SECONDS_PER_TURN
            times[name].append(_seconds(contender, calls))
            while perf_counter() < stop:
                times[name].append(_seconds(contender, calls))
        peers = {name: min(times[name]) for name in running if name not in (OURS, OLD, COPY)}
        for name, seconds in peers.items():
            if seconds > 4 * min(peers.values()):
                del running[name]
    gc.enable()
    return {name: statistics.median(seconds) * 1e6 for name, seconds in times.items()}


def agreed_race(contenders: Contenders) -> dict[str, float]:
    if wrong := disagreeing(contenders):
        raise AssertionError(f"{wrong} do not give our result")
    return race(contenders)


def in_turns(steps: list[Callable[[], Any]], rounds: int) -> tuple[list[float], list[Any]]:
    """For steps that are too long to race: each one's shortest time in ms, and its result."""
    times, results = [math.inf] * len(steps), [None] * len(steps)
    for _ in range(rounds):
        for at, step in enumerate(steps):
            start = perf_counter()
            results[at] = step()
            times[at] = min(times[at], (perf_counter() - start) * 1000)
    return times, results
