"""The names that the examples in docstrings use, and the options of the tests."""

import pytest
import torch

import foldedtensor


def pytest_addoption(parser):
    parser.addoption("--all-models", action="store_true", help="sweep all of transformers' models")


@pytest.fixture(autouse=True, scope="session")
def public_names(doctest_namespace):
    doctest_namespace["torch"] = torch
    doctest_namespace.update({name: getattr(foldedtensor, name) for name in foldedtensor.__all__})
