"""Runs the project's scripts as users do."""

import os
import runpy
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[1]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}


def run_script(name, *arguments):
    """In this process, which spares the imports."""
    path = str(ROOT / "experiments" / f"{name}.py")
    with (
        mock.patch.object(sys, "argv", [path, *map(str, arguments)]),
        mock.patch.object(sys, "path", [str(ROOT / "experiments"), *sys.path]),
    ):
        runpy.run_path(path, run_name="__main__")


def torchrun(script, *arguments):
    """Two gloo processes on loopback; returns their standard output."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    done = subprocess.run(
        [*launcher, "--", str(ROOT / script), *map(str, arguments)],
        env=ENVIRONMENT | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout
