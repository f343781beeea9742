import random

import pytest

from . import arrow, layout, loader
from .choices import Choices


@pytest.mark.parametrize("harness", [loader, arrow, layout])
def test_random_input_agrees_with_plain_python(harness):
    for seed in range(1000):
        harness.check(Choices(random.Random(seed).randbytes(1000)))
