"""Runs the conversions of `test_limits.py`, each in a process with a memory cap.

It reads one expression per line, and answers each with a line of JSON.
"""

import collections
import dataclasses
import json
import os
import resource
import signal
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

import foldedtensor

CAP = 2 << 30
K, M = 10**3, 10**6


@dataclasses.dataclass
class Sample:
    x: object


def shared(item, *lengths, kind=list):
    for length in lengths:
        item = kind([item] * length)
    return item


def declared(depth, path="x", **options):
    return foldedtensor.fold_collate({path: foldedtensor.Field(tuple("abcd"[:depth]), **options)})


def status(name, process="self"):
    """In bytes."""
    return int(Path(f"/proc/{process}/status").read_text().split(f"{name}:")[1].split()[0]) << 10


NAMES = {
    **vars(foldedtensor),
    **globals(),
    "F": foldedtensor.as_folded_tensor,
    "discovered": foldedtensor.fold_collate(),
    "deque": collections.deque,
    "np": np,
    "pa": pa,
    "one": torch.ones((), dtype=torch.float64),
}


def answer(expression):
    resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + CAP,) * 2)
    signal.alarm(120)
    before, error = status("VmRSS"), None
    try:
        eval(expression, NAMES)
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    return {"error": error, "grown": status("VmHWM") - before}


if __name__ == "__main__":
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            print(json.dumps(answer(line)), flush=True)
            os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            print(json.dumps({"error": f"ended with code {code}", "grown": 0}), flush=True)
