"""Times each operation on each input beside its peers, and lists the worst cases."""

import argparse
import importlib
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import torch

from . import report
from .harness import COPY, OLD, OURS, disagreeing, on_backend, race

SWEEPS = ("load", "collate", "preparing", "layouts", "pooling", "named", "selection", "vectors")
SWEEPS += ("deriving", "raw_text", "records")
MODELS = ("encoders", "attention")
"""The tables that are made for each number of threads. The others use the first."""
TABLES = (*MODELS, "packing", "epoch", "step", "coreference", "overhead", "memory")
TABLES += ("compiled", "counting", "devices")


def sweep(group: str, only: str, thread_counts: list[int]) -> Iterator[report.Row]:
    for operation, label, make in importlib.import_module(f"benchmarks.{group}").cases():
        torch.manual_seed(0)
        if not re.search(only, f"{operation}: {label}") or not (contenders := make()):
            continue
        left_out = disagreeing(contenders, 0.1 if "bfloat16" in label else 2e-3)
        contenders = {name: c for name, c in contenders.items() if name not in left_out}
        if set(contenders) <= {OURS, COPY}:
            raise AssertionError(f"no peer gives our result for {operation} on {label}")
        for threads in thread_counts:
            torch.set_num_threads(threads)
            times = race(contenders)
            ours, copy = times.pop(OURS), times.pop(COPY)
            peer = min(times, key=times.__getitem__)
            measured = ours, peer, times[peer], copy, times.get(OLD)
            yield report.Row(operation, label, threads, *measured, "; ".join(left_out))


def main() -> None:
    groups = SWEEPS + TABLES
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="group", help=f"any of {', '.join(groups)}")
    parser.add_argument("--only", default="", help="a pattern to find in 'operation: input'")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2], help="for torch")
    parser.add_argument("--gaps", type=int, default=20, help="how many cases to list")
    parser.add_argument("--save", type=Path, help="a CSV file for all cases; a chart goes beside")
    parser.add_argument(
        "--backend", default="native", choices=["native", "device"], help="for the sweeps"
    )
    options = parser.parse_args()
    if unknown := set(options.groups) - set(groups):
        parser.error(f"there is no group {unknown.pop()}")

    warnings.filterwarnings("ignore", message=".*(prototype|beta).*")
    print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}")
    chosen = options.groups or groups
    with on_backend(options.backend):
        rows = [r for g in SWEEPS if g in chosen for r in sweep(g, options.only, options.threads)]
    if rows:
        report.print_summary(rows)
        report.print_gaps(rows, options.gaps)
    if options.save:
        from .chart import draw

        report.save(rows, options.save)
        draw(rows, options.save.with_suffix(".svg"))
    for group in [group for group in TABLES if group in chosen]:
        for threads in options.threads if group in MODELS else options.threads[:1]:
            torch.set_num_threads(threads)
            importlib.import_module(f"benchmarks.{group}").main()


if __name__ == "__main__":
    main()
