"""The examples, and the pages of the manual that download a model."""

import re
import subprocess
import sys

import pytest

from ..test_docs import ROOT, WITH_DOWNLOADS, run_page


def run(command):
    return subprocess.check_output(
        [sys.executable, *command.split()], cwd=ROOT / "examples", text=True
    )


def figures(name, output):
    return [float(figure) for figure in re.findall(rf"[,:] {name} ([\d.]+)", output)]


@pytest.mark.parametrize("page", WITH_DOWNLOADS)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)


@pytest.mark.parametrize(
    ("command", "score", "least"),
    [("tag_entities.py --epochs 1", "F1", 0.5), ("patients_with_attention.py", "accuracy", 90)],
)
def test_an_example_learns(command, score, least):
    output = run(command)
    losses = figures("loss", output)
    assert losses[-1] < losses[0] / 2 and figures(score, output)[-1] > least


def test_questions_get_answers_from_long_contexts():
    output = run("answer_questions.py")
    assert "NameError" in output and "termination" in output
    assert min(map(int, re.findall(r"from (\d+) pieces", output))) > 512


def test_chats_train_in_packs_of_one_length():
    output = run("tune_chat.py --steps 3 --size 160")
    counted = [int(count) for count in re.findall(r"shape \(1, 160\), (\d+) tokens", output)]
    assert len(counted) == 3 and all(0 < count < 80 for count in counted)
    assert all(0 < loss < 6 for loss in figures("loss", output))
    assert re.search(r"What is sorted\?\n +\w", output)
