"""Programs that start processes of their own, which talk over the loopback interface only."""

import os
import re
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def run(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=ROOT,
        env={**os.environ, "PYTHONPATH": str(ROOT), **environment},
        capture_output=True,
        text=True,
        timeout=400,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"
    loopback = socket.if_indextoname(1)
    return run("-m", "torch.distributed.run", *options, *arguments, GLOO_SOCKET_IFNAME=loopback)


def losses(output):
    return [float(loss) for loss in re.findall(r"loss (\S+)", output)]


@pytest.mark.parametrize("program", ["ranks", "sharded"])
def test_two_ranks(program):
    output = torchrun("-m", f"tests.trainers.{program}")
    assert "rank 0 of 2 agrees" in output and "rank 1 of 2 agrees" in output


def test_the_example_for_ranks_learns():
    first, last = losses(torchrun("examples/train_on_ranks.py", "--epochs=2"))
    assert last < first / 2


def test_ray_data():
    # A short path, since Ray puts its sockets there.
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:
        # Without this file, Ray asks cloud metadata servers where it runs, statistics or not.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        # The last setting keeps Ray on the loopback address on every system.
        settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        assert "Ray agrees" in run("-m", "tests.trainers.ray_pipeline", home, HOME=home, **settings)
