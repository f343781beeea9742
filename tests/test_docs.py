"""The manual's code runs and prints what the pages show, and its links lead somewhere."""

import io
import re
import runpy
from contextlib import redirect_stdout
from pathlib import Path

import pytest

import foldedtensor

ROOT = Path(__file__).parents[1]
TEXTS = {
    str(page.relative_to(ROOT)): page.read_text()
    for page in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
}
FENCED = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
EXAMPLE = re.compile(
    r"^```python\n(?P<code>.*?)^```\n(?:\s*^```text\n(?P<output>.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
PAGES = {page: found for page, text in TEXTS.items() if (found := list(EXAMPLE.finditer(text)))}
WITH_DOWNLOADS = [
    page for page, found in PAGES.items() if any("from_pretrained" in x["code"] for x in found)
]
"""These run in `tests/pretrained`."""
SLOW = {"docs/shipping.md"}
"""These compile and export a model."""


def run_page(page):
    """Runs the page's code blocks in order. A text block right after one is what it must print."""
    names = {"__name__": "page"}
    for example in PAGES[page]:
        # The empty lines give a traceback the line numbers of the page.
        line = TEXTS[page].count("\n", 0, example.start("code"))
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile("\n" * line + example["code"], ROOT / page, "exec"), names)
        if example["output"] is not None:
            assert printed.getvalue() == example["output"], f"{page}:{line} prints something else"


def anchors_of(page):
    """The anchors that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, marks=[pytest.mark.slow] if page in SLOW else [])
        for page in PAGES
        if page not in WITH_DOWNLOADS
    ],
)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


def test_the_tutorial_needs_no_download():
    assert "docs/tutorial.md" in PAGES and "docs/tutorial.md" not in WITH_DOWNLOADS


@pytest.mark.parametrize("page", TEXTS)
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", TEXTS[page]))
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose):
        path, _, anchor = link.partition("#")
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), f"{page} links to {link}, which does not exist"
        assert not anchor or anchor in anchors_of(target), f"{page} links to no heading: {link}"


def test_the_readme_lists_every_page():
    assert all(f"]({page})" in TEXTS["README.md"] for page in TEXTS if page.startswith("docs/"))


def test_the_api_reference_is_current_and_whole():
    page = TEXTS["docs/api.md"]
    assert page == runpy.run_path(ROOT / "docs/api.py")["build"](), "run `make docs`"
    for name in foldedtensor.__all__:
        assert f"### `{getattr(foldedtensor, name).__name__}" in page
