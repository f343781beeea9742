import re
import runpy
from pathlib import Path

import pytest

import foldedtensor

ROOT = Path(__file__).parents[1]
PAGES = {
    page.name: blocks
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (blocks := re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE))
}
WITH_DOWNLOADS = [page for page, blocks in PAGES.items() if "from_pretrained" in "".join(blocks)]
"""These run in `tests/pretrained`."""


def run_page(page):
    exec(compile("\n".join(PAGES[page]), page, "exec"), {"__name__": "page"})


@pytest.mark.parametrize("page", [page for page in PAGES if page not in WITH_DOWNLOADS])
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_the_api_reference_is_current_and_whole():
    page = (ROOT / "docs/api.md").read_text()
    assert page == runpy.run_path(ROOT / "docs/api.py")["build"](), "run `make docs`"
    for name in foldedtensor.__all__:
        assert f"### `{getattr(foldedtensor, name).__name__}" in page
