"""The names that the examples in docstrings use."""

import pytest
import torch

import foldedtensor


@pytest.fixture(autouse=True, scope="session")
def public_names(doctest_namespace):
    doctest_namespace["torch"] = torch
    doctest_namespace.update({name: getattr(foldedtensor, name) for name in foldedtensor.__all__})
