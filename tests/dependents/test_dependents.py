"""EDS-NLP and EDS-PDF, which were written for foldedtensor 0.4.0, give the same results here."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import foldedtensor

from .train import CASES, STEPS

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = {"0.4.0": ROOT / "build" / "peers", foldedtensor.__version__: ROOT}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """One process for each library, since they have the same import name."""
    found = {}
    for version, folder in FOLDERS.items():
        assert (folder / "foldedtensor").is_dir(), "`make test-dependents` installs 0.4.0"
        output = tmp_path_factory.mktemp("results") / "results.json"
        subprocess.run(
            [sys.executable, Path(__file__).with_name("train.py"), output],
            env=os.environ | {"PYTHONPATH": str(folder), "PYTHONHASHSEED": "0"},
            cwd=output.parent,
            check=True,
            timeout=1200,
        )
        found[version] = json.loads(output.read_text())
        assert found[version]["library"] == library(version)
    return found


def library(version):
    return [version, str(FOLDERS[version] / "foldedtensor" / "__init__.py")]


def of_case(results, version, case):
    result = results[version][case]
    assert "error" not in result, f"with foldedtensor {version}:\n{result['error']}"
    return result


@pytest.mark.parametrize("case", CASES)
def test_training_and_predictions_agree(results, case):
    old, new = [of_case(results, version, case) for version in FOLDERS]
    assert len(new["losses"]) == STEPS and new["losses"][-1] < new["losses"][0]
    assert new["losses"] == pytest.approx(old["losses"], rel=1e-5)
    assert new["gradients"] == pytest.approx(old["gradients"], rel=1e-5)
    assert new["predictions"] == old["predictions"] and any(new["predictions"])


@pytest.mark.parametrize("version", FOLDERS)
def test_batches_cross_between_edsnlps_workers(results, version):
    result = of_case(results, version, "ner-joint")
    assert [doc["annotations"] for doc in result["workers"]] == result["predictions"]
    assert all(doc["library"] == library(version) for doc in result["workers"])
