import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import foldedtensor

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}


@pytest.mark.parametrize("page", PAGES)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(PAGES[page]), page, "exec"), {"__name__": "page"})


def test_the_api_reference_is_current_and_whole():
    page = (ROOT / "docs/api.md").read_text()
    assert page == runpy.run_path(ROOT / "docs/api.py")["build"](), "run `make docs`"
    for name in foldedtensor.__all__:
        assert f"### `{getattr(foldedtensor, name).__name__}" in page


@pytest.mark.parametrize(
    "command",
    [
        "tag_words_and_spans.py --epochs 1",
        "tag_long_documents.py --documents 2",
        "patients_with_attention.py",
    ],
)
def test_an_example_learns(command):
    output = subprocess.check_output(
        [sys.executable, *command.split()], cwd=ROOT / "examples", text=True
    )
    losses = [float(loss) for loss in re.findall(r"Held out.*?loss ([\d.]+)", output)]
    assert losses[-1] < losses[0] / 2
