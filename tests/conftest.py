import multiprocessing
from collections import Counter

import pytest
import torch
from hypothesis import HealthCheck, settings

from foldedtensor import _C, kernels

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile("quick", settings.get_profile("seeded"), max_examples=15)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=1000)


def pytest_terminal_summary(terminalreporter, config):
    """Counts what became of the models in `tests/models/test_sweep.py`."""
    if config.getoption("--all-models"):
        reports = terminalreporter.stats.get("passed", ())
        outcomes = Counter(value for report in reports for _, value in report.user_properties)
        for outcome, count in outcomes.most_common():
            terminalreporter.line(f"{count:4} models. {outcome}")


def pytest_configure(config):
    # Tests hand lambdas to workers. Python 3.14 no longer forks by default, and cannot pickle them.
    multiprocessing.set_start_method("fork", force=True)
    settings.load_profile(config.getoption("--hypothesis-profile") or "seeded")


@pytest.fixture(params=["native", "device", pytest.param("traced", marks=pytest.mark.slow)])
def backend(request, monkeypatch):
    """Runs a test on the C++ kernels, and then on each backend that is made of torch operations."""
    monkeypatch.setattr(kernels, "ON_CPU", getattr(kernels, request.param))
    return request.param


@pytest.fixture(params=["DEFAULT", "AVX2", "AVX512"])
def vectors(request):
    supported = _C.limit_vectors(request.param) == request.param
    if supported:
        yield request.param
    _C.limit_vectors(torch.backends.cpu.get_cpu_capability())
    if not supported:
        pytest.skip(f"this processor has no {request.param}")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
