"""Prints one Markdown table for each group of benchmarks."""

import argparse
import importlib
import warnings

import torch

GROUPS = ("load", "collate", "refold", "pool", "named", "epoch", "overhead", "memory")

parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
parser.add_argument("groups", nargs="*", metavar="group", help=f"any of {', '.join(GROUPS)}")
parser.add_argument("--threads", type=int, default=1, help="for torch, and so for every contender")
options = parser.parse_args()
if unknown := set(options.groups) - set(GROUPS):
    parser.error(f"there is no group {unknown.pop()}")

warnings.filterwarnings("ignore", message=".*(prototype|beta).*")
torch.set_num_threads(options.threads)
print(f"torch {torch.__version__}, {torch.backends.cpu.get_cpu_capability()}, ", end="")
print(f"{options.threads} thread(s); median times in µs")
for group in options.groups or GROUPS:
    torch.manual_seed(0)
    importlib.import_module(f"benchmarks.{group}").main()
