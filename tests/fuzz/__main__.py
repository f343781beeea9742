"""`python -m tests.fuzz loader [libFuzzer's options]`; `make fuzz` sets up the sanitizers."""

import importlib
import sys

import atheris

# Imported first, so that they get no counters.
import pyarrow  # noqa: F401
import torch  # noqa: F401

from .choices import Choices

name = sys.argv.pop(1)
# The harnesses have counters too, so that each kind of input that they make is kept.
with atheris.instrument_imports(include=["foldedtensor", f"tests.fuzz.{name}"]):
    harness = importlib.import_module(f"tests.fuzz.{name}")

atheris.Setup(sys.argv, lambda data: harness.check(Choices(data)))
atheris.Fuzz()
