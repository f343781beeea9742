"""The examples that need no download learn their tasks."""

import re
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coreference", "rank_passages"])
def test_an_example_of_derived_structure_learns(name):
    script = Path(__file__).parents[1] / f"examples/{name}.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    before, after = map(float, re.findall(r"Held out.* ([\d.]+)%", output))
    assert before < 30 and after > 90
