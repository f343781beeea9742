"""The names that the examples in docstrings use."""

import pytest
import torch

import foldedtensor


@pytest.fixture(autouse=True, scope="session")
def public_names(doctest_namespace):
    doctest_namespace["torch"] = torch
    for module in (foldedtensor, foldedtensor.collate):
        doctest_namespace.update({name: getattr(module, name) for name in module.__all__})
